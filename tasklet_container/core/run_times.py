"""How long each tasklet's runs take, which decides how many of its jobs travel to a host together."""

from collections.abc import Mapping

from ..store.catalog import TaskletKey
from .tasklets import LoadedTasklet

#: One slot of a pool is given about this many seconds of work at once, where jobs are short.
ASSIGNMENT_SECONDS = 0.004
MOST_AT_ONCE = 512
#: What a host spends on each job, beside the tasklet's own time.
_OVERHEAD = 5e-6
#: A batch that is lost with its container counts as started, so each takes only a small part of a rate.
_BATCHES_IN_A_WINDOW = 100


def batch_size(loaded: LoadedTasklet, estimates: Mapping[TaskletKey, float]) -> int:
    """How many of the tasklet's jobs one assignment may hold."""
    tasklet, seconds = loaded.tasklet, estimates.get(loaded.key)
    if seconds is None or tasklet.isolated or tasklet.is_flow or tasklet.at_most_once:
        return 1
    most = min(MOST_AT_ONCE, tasklet.rate[0] // _BATCHES_IN_A_WINDOW) if tasklet.rate else MOST_AT_ONCE
    return max(1, min(most, int(ASSIGNMENT_SECONDS / (seconds + _OVERHEAD))))


class RunTimes:
    def __init__(self, in_batches: bool = True) -> None:
        """Without `in_batches`, there are no estimates, and so every job travels alone."""
        self._in_batches = in_batches
        #: A moving average for each tasklet that has run.
        self.seconds: dict[TaskletKey, float] = {}
        self._presumed_short: dict[TaskletKey, float] = {}
        self._estimates: Mapping[TaskletKey, float] | None = None

    def estimates(self) -> Mapping[TaskletKey, float]:
        """A copy that never changes, so that a round may read it."""
        if self._estimates is None:
            self._estimates = self._presumed_short | self.seconds if self._in_batches else {}
        return self._estimates

    def measure(self, key: TaskletKey, seconds: float) -> None:
        """The average follows a slower run sooner than a quicker one."""
        known = self.seconds.get(key, seconds)
        self.seconds[key] = known + (seconds - known) * (0.5 if seconds > known else 0.25)
        self._estimates = None

    def is_taking(self, key: TaskletKey, seconds: float) -> None:
        """One of the tasklet's runs has lasted this long, and goes on."""
        self.seconds[key] = max(self.seconds.get(key, 0), seconds)
        self._estimates = None

    def presume_short(self, key: TaskletKey) -> None:
        """Count it as short until it is measured. If that is wrong, the jobs behind it come back once."""
        if key not in self.seconds:
            self._presumed_short[key], self._estimates = 0.0, None

    def stop_presuming(self, key: TaskletKey) -> None:
        if self._presumed_short.pop(key, None) is not None:
            self._estimates = None
