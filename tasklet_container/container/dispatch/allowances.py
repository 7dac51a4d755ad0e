"""How many of a tasklet's jobs may start now: concurrency, rate, and hand runs against scheduled ones."""

from math import inf

from ...store import claims
from ...store.catalog import Lane, TaskletKey
from ...store.transaction import Transaction
from .takers import Taker
from .waiters import TRICKLE_EVERY

UNLIMITED = 1 << 30


class Allowances:
    """Made for one transaction, whose own claims it counts too."""

    def __init__(self, tx: Transaction, crowded: dict[TaskletKey, int]) -> None:
        self._tx, self._crowded = tx, crowded
        self._running: dict[int, int] | None = None
        #: The store's time at which something held back here may go.
        self.again_at = inf

    def _running_in(self, lane: int) -> int:
        if self._running is None:
            self._running = claims.running_by_lane(self._tx)
        return self._running.get(lane, 0)

    def allowance(self, taker: Taker, lane_id: int) -> int:
        tx, tasklet, allowed = self._tx, taker.tasklet, UNLIMITED
        siblings = tx.catalog.by_tasklet.get(taker.key, ())
        if len(siblings) > 1 and self._would_overlap(taker, lane_id):
            return 0
        if tasklet.concurrency:
            allowed = tasklet.concurrency - sum(map(self._running_in, siblings))
        if tasklet.rate:
            allowed = min(allowed, self._starts_left(taker, tasklet.rate))
        if taker.key in self._crowded and tx.catalog.lanes[lane_id].origin in ("demand", "queue"):
            allowed = min(allowed, self._crowded[taker.key])
            self.again_at = min(self.again_at, tx.now + TRICKLE_EVERY)
        return max(allowed, 0)

    def _starts_left(self, taker: Taker, rate: tuple[int, float]) -> int:
        left, frees_at = claims.starts_left(self._tx, "/".join(taker.key), rate)
        if left <= 0:
            self.again_at = min(self.again_at, frees_at)
        return left

    def _would_overlap(self, taker: Taker, lane_id: int) -> bool:
        """Runs by hand may overlap each other, but not a scheduled one.

        Where both kinds wait, the scheduled job goes first, unless one has just run: so they take turns.
        """
        tx = self._tx
        by_hand = tx.catalog.lane_ids.get(Lane(*taker.key, "demand"))
        scheduled = tx.catalog.lane_ids.get(Lane(*taker.key, "schedule"))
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

    def claimed(self, taker: Taker, lane: int, n: int) -> None:
        if self._running is not None:
            self._running[lane] = self._running.get(lane, 0) + n
        if rate := taker.tasklet.rate:
            claims.record_starts(self._tx, "/".join(taker.key), rate, n)
            self._starts_left(taker, rate)  # These runs may outlast the window, and cause no round in time.
