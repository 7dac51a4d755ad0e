"""Memory and CPU of the container and its hosts."""

from contextlib import suppress
from time import time
from typing import Any

#: CPU use is averaged over at least this long.
_SHORTEST_SPAN = 0.5


class Usage:
    def __init__(self) -> None:
        #: For each process: its psutil handle, and the time, CPU seconds and percentage of the last sample.
        self._samples: dict[int, tuple[Any, float, float, float]] = {}

    def of(self, pid: int) -> dict[str, Any]:
        """Resident bytes, and percent of one core since the last look."""
        import psutil

        with suppress(psutil.Error):
            if pid not in self._samples:
                process = psutil.Process(pid)
                self._samples[pid] = process, process.create_time(), 0.0, 0.0
            process, at, seconds, percent = self._samples[pid]
            if (now := time()) - at >= _SHORTEST_SPAN:
                used = sum(process.cpu_times()[:2])
                percent = round(100 * (used - seconds) / (now - at), 1)
                self._samples[pid] = process, now, used, percent
            return {"memory": process.memory_info().rss, "cpu": percent}
        return {"memory": None, "cpu": None}

    def forget(self, pid: int) -> None:
        self._samples.pop(pid, None)
