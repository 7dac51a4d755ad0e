"""How many of a tasklet's jobs may start now: concurrency, rate, and hand runs against scheduled ones."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import inf

from ..store import claims, rates
from ..store.catalog import Lane, Origin, TaskletKey
from ..store.transaction import Transaction
from .assignments import Assignment
from .tasklets import LoadedTasklet, LoadedTasklets

UNLIMITED = 1 << 30
#: How soon a round looks again at a tasklet that is held back by its crowd of waiting runs.
_CROWDED_AGAIN = 1.0


class Limits:
    """Made for one transaction, whose own claims it counts too.

    An assignment runs one job at a time, so `concurrency` counts this node's assignments. Of other nodes it
    counts the claimed jobs, which are never fewer than their assignments.
    """

    def __init__(
        self,
        tx: Transaction,
        tasklets: LoadedTasklets,
        crowded: Mapping[TaskletKey, int],
        in_line: Mapping[tuple[int, TaskletKey], int],
    ) -> None:
        self._tx, self._tasklets, self._crowded, self._in_line = tx, tasklets, dict(crowded), in_line
        #: What each tasklet's rate allowed before this round's claims, and when it will allow more.
        self._windows: dict[LoadedTasklet, tuple[int, float]] = {}
        #: This round's claims under each `rate_key`.
        self._starts: dict[str, int] = defaultdict(int)
        self._assignments_left: dict[LoadedTasklet, int] = {}
        self._running: dict[int, int] | None = None
        #: The store's time at which a job that was held back here may go.
        self.again_at = inf

    def _running_by_lane(self) -> dict[int, int]:
        if self._running is None:
            self._running = claims.running_by_lane(self._tx)
        return self._running

    def may_start(self, loaded: LoadedTasklet, lane_id: int) -> bool:
        if len(self._tx.catalog.by_tasklet.get(loaded.key, ())) > 1 and self._would_overlap(loaded, lane_id):
            return False
        return bool(
            self.assignments_left(loaded) and self.jobs_left(loaded, self._tx.catalog.lanes[lane_id].origin)
        )

    def assignments_left(self, loaded: LoadedTasklet) -> int:
        """How many more slots the tasklet's concurrency lets it take."""
        if not (limit := loaded.tasklet.concurrency):
            return UNLIMITED
        if loaded not in self._assignments_left:
            lanes = self._tx.catalog.lanes
            claimed = sum(n for lane, n in self._running_by_lane().items() if lanes[lane][:2] == loaded.key)
            in_line = self._in_line.get((self._tx.owner, loaded.key), 0)
            self._assignments_left[loaded] = max(limit - claimed + in_line, 0)
        return self._assignments_left[loaded]

    def jobs_left(self, loaded: LoadedTasklet, origin: Origin) -> int:
        """How many more such jobs the tasklet's rate, and its crowd of waiting runs, let it start."""
        tx, allowed = self._tx, UNLIMITED
        if rate := loaded.tasklet.rate:
            if loaded not in self._windows:
                self._windows[loaded] = rates.starts_left(tx, loaded.rate_key, rate)
            allowed = self._windows[loaded][0] - self._starts.get(loaded.rate_key, 0)
        if loaded.key in self._crowded and origin in ("demand", "queue"):
            allowed = min(allowed, self._crowded[loaded.key])
            self.again_at = min(self.again_at, tx.now + _CROWDED_AGAIN)
        return max(allowed, 0)

    def _would_overlap(self, loaded: LoadedTasklet, lane_id: int) -> bool:
        """Runs by hand may overlap each other, but not a scheduled one.

        Where both kinds wait, the scheduled job goes first, unless one has just run: so they take turns.
        """
        tx = self._tx
        by_hand = tx.catalog.lane_ids.get(Lane(*loaded.key, "demand"))
        scheduled = tx.catalog.lane_ids.get(Lane(*loaded.key, "schedule"))
        if by_hand is None or scheduled is None or lane_id not in (by_hand, scheduled):
            return False
        other = scheduled if lane_id == by_hand else by_hand
        if self._running_by_lane().get(other):
            return True
        if other not in tx.memory.ready or not claims.peek(tx, [other], 1):
            return False
        hand_goes_first = any(runs.lane == scheduled for runs in tx.runs)
        if hand_goes_first:
            self.again_at = tx.now
        return hand_goes_first == (lane_id == scheduled)

    def spend(self, loaded: LoadedTasklet, jobs: int, slots: int) -> None:
        """Count jobs that are about to be claimed, and the slots that they take."""
        if loaded.tasklet.concurrency:
            self._assignments_left[loaded] -= slots
        if loaded.tasklet.rate:
            self._starts[loaded.rate_key] += jobs
        if loaded.key in self._crowded:
            self._crowded[loaded.key] -= jobs

    def count_claimed(self, lane: int, n: int) -> None:
        if self._running is not None:
            self._running[lane] = self._running.get(lane, 0) + n

    def record_starts(self, assignments: Iterable[Assignment]) -> None:
        """Call it last. A job that travels alone starts now, and a batch only reserves its starts."""
        for loaded, (left, frees_at) in self._windows.items():
            if left <= self._starts.get(loaded.rate_key, 0):
                self.again_at = min(self.again_at, frees_at)
        for each in assignments if self._starts else ():
            if (batched := each.limited_batch) and batched.tasklet.rate:
                each.reservation = rates.reserve(self._tx, batched.rate_key, len(each.runs))
                self._starts[batched.rate_key] -= len(each.runs)
        for key, n in self._starts.items():
            rates.record_starts(self._tx, key, n)
            rates.forget_older(self._tx, key, self._tasklets.longest_periods[key])


def count_late_start(tx: Transaction, loaded: LoadedTasklet, rate: tuple[int, float], waited: float) -> float:
    """A job that waited for its host after its claim counts against its rate again, from when it starts.

    Returns how long it must wait first, which it may only if its claim has left the rate's window.
    """
    left, frees_at = rates.starts_left(tx, loaded.rate_key, rate)
    if left <= 0 and waited > rate[1]:
        return frees_at - tx.now
    rates.record_starts(tx, loaded.rate_key, 1)
    return 0
