"""Child processes whose groups end when the container does."""

import asyncio
import fcntl
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any


def start_tied(
    command: Sequence[str], passed: Sequence[int] = (), **options: Any
) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
    """Start a process in a group of its own. Also returns a pipe that must be kept open and never written.

    The child holds the pipe's other end. When ours closes, as it does however this process dies, Linux
    itself kills the group, which takes no help from the child and so works while a C call holds its GIL.
    """
    reading, writing = os.pipe()
    with open(reading, "rb", 0):
        line = open(writing, "wb", 0)  # noqa: SIM115
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=[*passed, reading], start_new_session=True, **options
        )
        if sys.platform == "linux":
            fcntl.fcntl(reading, fcntl.F_SETOWN, -process.pid)
            fcntl.fcntl(reading, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(reading, fcntl.F_SETFL, os.O_ASYNC)
    return process, line


def on_exit(process: subprocess.Popen[bytes]) -> asyncio.Future[int]:
    """Its exit, not the end of its output, tells of its death: a forked child holds the output open."""
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[int] = loop.create_future()

    def wait() -> None:
        code = process.wait()
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(ended.set_result, code)

    threading.Thread(target=wait, name=f"child {process.pid}", daemon=True).start()
    return ended
