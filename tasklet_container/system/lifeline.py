"""Process groups that end when the process that started them does."""

from __future__ import annotations

import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def start_tied(
    command: Sequence[str], passed: Sequence[int] = (), **options: Any
) -> tuple[subprocess.Popen[bytes], FileIO]:
    """Start a process in a group of its own. Also returns a pipe that must be kept open and never written.

    The child holds the pipe's other end. When ours closes, as it does however this process dies, Linux
    itself kills the group, which takes no help from the child and so works while a C call holds its GIL.
    """
    reading, writing = os.pipe()
    with open(reading, "rb", 0):
        line = FileIO(writing, "w")
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=[*passed, reading], start_new_session=True, **options
        )
        tie_group_to(reading, process.pid)
    return process, line


def tie_group_to(reading: int, group: int) -> None:
    """Have Linux kill the group when the other end of this pipe closes. If it has closed, that is now."""
    if sys.platform == "linux":
        fcntl.fcntl(reading, fcntl.F_SETOWN, -group)
        fcntl.fcntl(reading, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reading, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        with suppress(BlockingIOError):
            os.read(reading, 1)
            os.killpg(group, signal.SIGKILL)
