"""Runs that wait for other jobs. Each gives up its pool slot, but keeps a thread."""

from collections import Counter
from collections.abc import Collection

from ...store.catalog import TaskletKey

#: A tasklet with this many waiting runs starts no more, so that the free slots go to what they wait for.
CROWD = 100
#: While nothing at all is working, a crowded tasklet may still start a job this often: what a wait needs
#: is known only so far, and the rest could be among its jobs.
TRICKLE_EVERY = 1.0


class Wait:
    def __init__(self, caller: int, key: TaskletKey, endless: bool) -> None:
        self.caller, self.key = caller, key
        #: It has no timeout.
        self.endless = endless
        #: The jobs and batches that must finish first, and the tasklets that must start a job for that.
        self.jobs: Collection[int] = ()
        self.needs: Collection[TaskletKey] = ()


class Waiters:
    def __init__(self) -> None:
        self.waits: set[Wait] = set()
        self._trickled_at = 0.0

    def allowances(self, idle: bool, now: float) -> dict[TaskletKey, int]:
        """How many jobs each crowded tasklet may start."""
        if len(self.waits) < CROWD:
            return {}
        runs = Counter(key for key, _ in {(wait.key, wait.caller) for wait in self.waits})
        needed = {key for wait in self.waits for key in wait.needs}
        trickles = idle and now - self._trickled_at >= TRICKLE_EVERY
        if trickles or not idle:
            self._trickled_at = now
        return {key: int(trickles) for key, n in runs.items() if n >= CROWD and key not in needed}
