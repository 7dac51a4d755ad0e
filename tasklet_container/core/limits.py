"""How many of a tasklet's jobs may start now: concurrency, rate, and hand runs against scheduled ones."""

from collections.abc import Mapping
from math import inf

from ..store import claims
from ..store.catalog import Lane, TaskletKey
from ..store.transaction import Transaction
from .tasklets import LoadedTasklet, LoadedTasklets

UNLIMITED = 1 << 30
#: How soon a round looks again at a tasklet that is held back by its crowd of waiting runs.
_CROWDED_AGAIN = 1.0


class Limits:
    """Made for one transaction, whose own claims it counts too."""

    def __init__(self, tx: Transaction, tasklets: LoadedTasklets, crowded: Mapping[TaskletKey, int]) -> None:
        self._tx, self._tasklets, self._crowded = tx, tasklets, dict(crowded)
        #: How many more starts each tasklet's rate allows, as last worked out.
        self._rate_left: dict[LoadedTasklet, int] = {}
        self._running: dict[int, int] | None = None
        #: The store's time at which a job that was held back here may go.
        self.again_at = inf

    def _running_in(self, lane: int) -> int:
        if self._running is None:
            self._running = claims.running_by_lane(self._tx)
        return self._running.get(lane, 0)

    def allowance(self, loaded: LoadedTasklet, lane_id: int) -> int:
        """How many jobs of the lane the tasklet may start."""
        tx, tasklet, allowed = self._tx, loaded.tasklet, UNLIMITED
        own_lanes = tx.catalog.by_tasklet.get(loaded.key, ())
        if len(own_lanes) > 1 and self._would_overlap(loaded, lane_id):
            return 0
        if tasklet.concurrency:
            allowed = tasklet.concurrency - sum(map(self._running_in, own_lanes))
        if tasklet.rate:
            allowed = min(allowed, self._starts_left(loaded, tasklet.rate))
        if loaded.key in self._crowded and tx.catalog.lanes[lane_id].origin in ("demand", "queue"):
            allowed = min(allowed, self._crowded[loaded.key])
            self.again_at = min(self.again_at, tx.now + _CROWDED_AGAIN)
        return max(allowed, 0)

    def _starts_left(self, loaded: LoadedTasklet, rate: tuple[int, float]) -> int:
        left, frees_at = claims.starts_left(self._tx, loaded.rate_key, rate)
        self._rate_left[loaded] = left
        if left <= 0:
            self.again_at = min(self.again_at, frees_at)
        return left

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
        if self._running_in(other):
            return True
        if other not in tx.memory.ready or not claims.peek(tx, [other], 1):
            return False
        hand_goes_first = any(runs.lane == scheduled for runs in tx.runs)
        if hand_goes_first:
            self.again_at = tx.now
        return hand_goes_first == (lane_id == scheduled)

    def spend(self, allowed: dict[LoadedTasklet, int], loaded: LoadedTasklet, n: int) -> None:
        """Take jobs that are about to be claimed off their tasklet's allowance, and off its rate group's."""
        allowed[loaded] -= n
        for member in allowed if loaded.tasklet.rate_group else ():
            if member.rate_key == loaded.rate_key:
                left = self._rate_left[member] = self._rate_left[member] - n
                allowed[member] = max(min(allowed[member], left), 0)
                if left <= 0 and member is not loaded:
                    self.again_at = self._tx.now  # The next round works out when this member may go on.

    def count_claimed(self, loaded: LoadedTasklet, lane: int, n: int) -> None:
        if self._running is not None:
            self._running[lane] = self._running.get(lane, 0) + n
        if loaded.key in self._crowded:
            self._crowded[loaded.key] -= n
        if rate := loaded.tasklet.rate:
            claims.record_starts(
                self._tx, loaded.rate_key, self._tasklets.longest_periods[loaded.rate_key], n
            )
            # This sets `again_at`. The runs may outlast the rate's window, and so cause no round in time.
            self._starts_left(loaded, rate)


def count_late_start(tx: Transaction, loaded: LoadedTasklet, rate: tuple[int, float], waited: float) -> float:
    """A job that waited for its host after its claim counts against its rate again, from when it starts.

    Returns how long it must wait first, which it may only if its claim has left the rate's window.
    """
    left, frees_at = claims.starts_left(tx, loaded.rate_key, rate)
    if left <= 0 and waited > rate[1]:
        return frees_at - tx.now
    claims.record_starts(tx, loaded.rate_key, inf, 1)  # The next claim forgets the old ones.
    return 0
