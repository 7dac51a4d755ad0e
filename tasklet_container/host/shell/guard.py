"""Ends a host's running commands when the host dies, as it does on `kill -9` of the container.

Commands lead sessions of their own, so the host's end does not reach them. The guard is a shell, which costs
little memory, and waits for a pipe from the host to close. If the host's list of running commands is not
empty by then, the shell runs this module on that list.
"""

from __future__ import annotations

import mmap
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...system.files import shared_file
from .launch import start_apart

#: Every mark has a colon.
_SCRIPT = 'read -r _; grep -q : "/dev/fd/$1" && exec "$2" -P -m "$3" "$1"'
#: Each run has a line of this width in the list: its session's id, then its mark.
_LINE_WIDTH = 64
#: A host has fewer threads than this.
_MOST_RUNS = 1 << 13


class _Guard:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shell: subprocess.Popen[bytes] | None = None
        self._file = shared_file("commands")
        self._file.truncate(size := _MOST_RUNS * _LINE_WIDTH)
        self._list = mmap.mmap(self._file.fileno(), size)
        self._free_lines = list(reversed(range(0, size, _LINE_WIDTH)))

    @contextmanager
    def watching(self, mark: str) -> Iterator[Callable[[int], None]]:
        """Guards the processes with this mark. Gives a function that adds their session, once that exists."""
        self._ensure_started()
        start = self._free_lines.pop()

        def write(text: str) -> None:
            self._list[start : start + _LINE_WIDTH] = f"{text:{_LINE_WIDTH - 1}}\n".encode()

        try:
            write(f"{'':8} {mark}")
            yield lambda session: write(f"{session:<8} {mark}")
        finally:
            write("")
            self._free_lines.append(start)

    def _ensure_started(self) -> None:
        if self._shell and self._shell.poll() is None:
            return
        with self._lock:
            if self._shell is None or self._shell.poll() is not None:
                descriptor = self._file.fileno()
                self._shell = start_apart(
                    ["/bin/sh", "-c", _SCRIPT, "tasklets-guard", str(descriptor), sys.executable, __name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[descriptor],
                    env=os.environ | {"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
                )


_guards: dict[int, _Guard] = {}


def own_guard() -> _Guard:
    """A forked process gets a list of its own, or its end would kill the commands of its siblings."""
    pid = os.getpid()
    return _guards.get(pid) or _guards.setdefault(pid, _Guard())


def _kill_listed(descriptor: int) -> None:
    from ...system.processes import ProcessTree, session_members

    words = os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode().replace("\0", " ").split()
    sessions = {int(word) for word in words if word.isdecimal()}
    marks = [word for word in words if not word.isdecimal()]
    ProcessTree(marks, [member.pid for member in session_members(sessions)]).kill()


if __name__ == "__main__":
    _kill_listed(int(sys.argv[1]))
