"""The subprocesses that one run started, and their output."""

import codecs
import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress
from subprocess import Popen, TimeoutExpired
from typing import Any

from ..model.environment import JOB_VARIABLE

_PIPE_HOLDS = 1 << 20


class Children:
    def __init__(self, job: int, write: Callable[[str], None]) -> None:
        self._job, self._write = job, write
        self._processes: list[Popen[Any]] = []
        self._ends: tuple[int, int] | None = None
        self._lock = threading.Lock()
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def add(self, process: Popen[Any]) -> None:
        self._processes = [each for each in self._processes if each.returncode is None] + [process]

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

    def finish(self) -> None:
        """Take what has been written so far. Children that go on write to the plugin's log."""
        if self._ends:
            self._read(self._ends[0])
            os.close(self._ends[1])

    def kill_soon(self) -> None:
        """On a thread of its own where there can be one, since it looks at every process."""
        try:
            threading.Thread(target=self.kill, daemon=True).start()
        except RuntimeError:
            self.kill()

    def kill(self) -> None:
        import psutil

        doomed = set()
        for process in self._processes:
            if process.returncode is None:
                with suppress(psutil.Error):
                    parent = psutil.Process(process.pid)
                    doomed |= {parent, *parent.children(recursive=True)}
        for other in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getpgid(other.pid) == os.getpgrp() and other.environ().get(JOB_VARIABLE) == str(
                    self._job
                ):
                    doomed.add(other)
        for each in doomed:
            with suppress(psutil.Error):
                each.kill()
        for process in self._processes:
            with suppress(TimeoutExpired):
                process.wait(0.1)
