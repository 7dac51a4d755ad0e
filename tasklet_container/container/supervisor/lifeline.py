"""Child processes whose groups end when the container does."""

from __future__ import annotations

import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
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
        if sys.platform == "linux":
            fcntl.fcntl(reading, fcntl.F_SETOWN, -process.pid)
            fcntl.fcntl(reading, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(reading, fcntl.F_SETFL, os.O_ASYNC)
    return process, line
