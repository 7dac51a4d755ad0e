"""The memory and CPU use of one process."""

from contextlib import suppress
from time import time
from typing import Any

#: CPU use is averaged over at least this long.
_SHORTEST_SPAN = 0.5


class Usage:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._sampled_at = self._cpu_seconds = self._percent = 0.0

    def sample(self) -> dict[str, Any]:
        """Resident bytes, and percent of one core since the last sample."""
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(self._pid)
            if (span := time() - (self._sampled_at or process.create_time())) >= _SHORTEST_SPAN:
                used = sum(process.cpu_times()[:2])
                self._percent = round(100 * (used - self._cpu_seconds) / span, 1)
                self._sampled_at, self._cpu_seconds = time(), used
            return {"memory": process.memory_info().rss, "cpu": self._percent}
        return {"memory": None, "cpu": None}
