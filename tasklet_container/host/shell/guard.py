"""Ends a host's running commands when the host dies, as it does on `kill -9` of the container.

Commands lead sessions of their own, so the host's end does not reach them. The guard is a shell, which costs
little memory, and waits for a pipe from the host to close. If the host's list of running commands is not
empty by then, the shell runs this module on that list.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import IO

from ...system.files import shared_file
from .launch import start_apart

_SCRIPT = 'read -r _; if [ -s "/dev/fd/$1" ]; then exec "$2" -P -m "$3" "$1"; fi'
#: Each command has a line of this width in the list, so one write adds or removes it.
_LINE_WIDTH = 128


class _Guard:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shell: subprocess.Popen[bytes] | None = None
        self._list: IO[bytes] | None = None
        self._lines_in_use: set[int] = set()

    @contextmanager
    def watching(self, mark: str) -> Iterator[Callable[[int], None]]:
        """Guards the processes with this mark. Gives a function that adds their session, once that exists."""
        with self._lock:
            descriptor = self._ensure_started()
            line = next(number for number in count() if number not in self._lines_in_use)
            self._lines_in_use.add(line)

        def write(text: str) -> None:
            os.pwrite(descriptor, f"{text:{_LINE_WIDTH - 1}}\n".encode(), line * _LINE_WIDTH)

        try:
            write(mark)
            yield lambda session: write(f"{mark} {session}")
        finally:
            write("")
            with self._lock:
                self._lines_in_use.remove(line)
                if not self._lines_in_use:
                    os.ftruncate(descriptor, 0)

    def _ensure_started(self) -> int:
        self._list = self._list or shared_file("commands")
        descriptor = self._list.fileno()
        if self._shell is None or self._shell.poll() is not None:
            self._shell = start_apart(
                ["/bin/sh", "-c", _SCRIPT, "tasklets-guard", str(descriptor), sys.executable, __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[descriptor],
            )
        return descriptor


guard = _Guard()


def _kill_listed(descriptor: int) -> None:
    from ...system.processes import ProcessTree, session_members

    words = os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode().replace("\0", " ").split()
    sessions = {int(word) for word in words if word.isdecimal()}
    marks = [word for word in words if not word.isdecimal()]
    ProcessTree(marks, [member.pid for member in session_members(sessions)]).kill()


if __name__ == "__main__":
    _kill_listed(int(sys.argv[1]))
