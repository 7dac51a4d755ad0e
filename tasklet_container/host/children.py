"""The processes that one run started: their output, and stopping them."""

from __future__ import annotations

import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress
from subprocess import Popen
from typing import TYPE_CHECKING, Any

from .output import text_decoder

if TYPE_CHECKING:
    from ..system.processes import ProcessTree

_PIPE_HOLDS = 1 << 20


class Children:
    def __init__(self, mark: str, write: Callable[[str], None]) -> None:
        self.mark, self._write = mark, write
        #: The host's own children, by pid. They are found even if they drop the mark, as `env -i` does.
        self._started: dict[int, Popen[Any] | None] = {}
        self._tree: ProcessTree | None = None
        self._ends: tuple[int, int] | None = None
        self._lock = threading.Lock()
        self._decode = text_decoder().decode

    def add(self, pid: int, popen: Popen[Any] | None = None) -> None:
        with self._lock:
            self._started = {old: each for old, each in self._started.items() if _may_live(old, each)}
            self._started[pid] = popen

    def pipe(self) -> int:
        """A descriptor whose output reaches the run's log."""
        with self._lock:
            if self._ends is None:
                self._ends = os.pipe()
                os.set_blocking(self._ends[0], False)
                threading.Thread(target=self._pump, args=self._ends[:1], name="output", daemon=True).start()
            return self._ends[1]

    def _pump(self, source: int) -> None:
        readable = select.poll()
        readable.register(source, select.POLLIN)
        while readable.poll() and self._read(source):
            pass
        os.close(source)

    def _read(self, source: int) -> bool:
        """False at the end of the output."""
        with self._lock, suppress(BlockingIOError):
            data = os.read(source, _PIPE_HOLDS)
            self._write(self._decode(data))
            return bool(data)
        return True

    def close_output(self) -> None:
        """Take what has been written so far. Children that go on write to the plugin's log."""
        if self._ends:
            self._read(self._ends[0])
            os.close(self._ends[1])

    def stop_soon(self, force: bool) -> None:
        """Send SIGTERM or, with `force`, SIGKILL. It reads every process, so it takes a thread if it can."""

        def stop() -> None:
            tree = self._find_tree()
            tree.kill() if force else tree.ask_to_end()

        try:
            threading.Thread(target=stop, name="stopping", daemon=True).start()
        except RuntimeError:
            stop()

    def end(self, grace: float) -> None:
        """For a stopped run whose function has ended. Returns once none of its processes is left."""
        self._find_tree().end(grace)
        for popen in list(self._started.values()):
            if popen:
                popen.poll()  # Reaps it.

    @property
    def were_signalled(self) -> bool:
        return bool(self._tree and self._tree.asked)

    def _find_tree(self) -> ProcessTree:
        from ..system.processes import ProcessTree, read_table

        with self._lock:
            tree = self._tree = self._tree or ProcessTree([self.mark])
            pids = [pid for pid, popen in self._started.items() if _may_live(pid, popen)]
        # The pid of a child that has been reaped may belong to a stranger by now, or to another run.
        entries = read_table().entries
        tree.add_roots(
            pid
            for pid in pids
            if (entry := entries.get(pid)) and entry.parent == os.getpid() and entry.mark is None
        )
        return tree


def _may_live(pid: int, popen: Popen[Any] | None) -> bool:
    if popen:
        return popen.returncode is None
    with suppress(OSError):
        os.kill(pid, 0)
        return True
    return False
