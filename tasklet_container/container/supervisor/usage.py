"""The memory and CPU use of one process."""

from contextlib import suppress
from time import sleep, time

from ...model.replies import ProcessUsage

#: CPU use is averaged over at least this long.
_SHORTEST_SPAN = 0.5
#: A thread that only waits for the GIL uses far less CPU than this within that span.
_BUSY = 0.025


class Usage:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._sampled_at = self._cpu_seconds = self._percent = 0.0

    def sample(self) -> ProcessUsage:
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


def busy_threads(pid: int) -> set[int]:
    """The native ids of the threads that keep a core busy. This takes a moment."""
    import psutil

    def seconds() -> dict[int, float]:
        return {each.id: each.user_time + each.system_time for each in psutil.Process(pid).threads()}

    with suppress(psutil.Error):
        before = seconds()
        sleep(_SHORTEST_SPAN)
        return {thread for thread, used in seconds().items() if used - before.get(thread, used) > _BUSY}
    return set()
