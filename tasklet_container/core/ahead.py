"""Claiming a few jobs ahead of the slots that will run them, where the store is across a network.

There a round takes long enough for a slot to stand idle between two quick jobs. With its next jobs in hand, a
node fills a slot at once, and can let several endings gather for one round.
"""

from collections import Counter, deque
from collections.abc import Iterator
from math import ceil, inf

from .assignments import Assignment
from .claiming import Slots
from .runs import Runs
from .tasklets import PoolKey

#: With a shorter round trip than this, in seconds, nothing is claimed ahead.
NEAR = 0.0004
#: In round trips, and at most in seconds: how long a run may take and count as quick.
_QUICK = 100, 0.25
#: The same for how long endings may gather, while the node has jobs in hand.
_PAUSE = 16, 0.05
_MOST_FOR_A_SLOT = 4


class ClaimedAhead:
    """The assignments that wait for a slot, in the order in which they were claimed."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._waiting: dict[PoolKey, deque[Assignment]] = {}
        self.round_trip = 0.0

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def quick(self) -> float:
        """Only runs that take no longer are claimed ahead, or have jobs claimed behind them."""
        return min(_QUICK[0] * self.round_trip, _QUICK[1])

    @property
    def longest_wait(self) -> float:
        return 2 * self.quick

    @property
    def pause(self) -> float:
        return min(_PAUSE[0] * self.round_trip, _PAUSE[1])

    def add_room(self, slots: Slots, now: float) -> None:
        """Ask for enough to last through a pause, and as long again for the round.

        Runs that wait, or are about to go on, need the next free slot for themselves.
        """
        if self.round_trip < NEAR or slots.lent or slots.change_in is not None:
            return
        runs, quick, lasting = self._runs, self.quick, 2 * self.pause
        room = Counter(slots.free)
        for assignment in runs.in_hosts():
            if assignment.pool and now - assignment.given_at < quick:
                each = max(runs.times.seconds.get(loaded.key, inf) for loaded, _ in assignment.lanes.values())
                if (seconds := each * len(assignment.runs)) <= quick:
                    room[assignment.pool] += ceil(lasting / max(seconds, lasting / _MOST_FOR_A_SLOT))
        room.subtract({key: len(waiting) for key, waiting in self._waiting.items()})
        slots.ahead, slots.quick = +room, quick
        slots.free = {**dict.fromkeys(slots.ahead, 0), **slots.free}

    def keeps(self, assignment: Assignment) -> bool:
        """For one that was just accepted. True if its pool had no room for it."""
        if (key := assignment.pool) is None or (pool := self._runs.pools[key]).busy <= pool.size:
            return False
        self._runs.release_slot(assignment)
        self._waiting.setdefault(key, deque()).append(assignment)
        return True

    def take_startable(self, now: float) -> Iterator[Assignment]:
        """Those for which there is a slot now. Each has taken its slot.

        The overdue ones go back first. While the store is away, they may have expired or been cancelled.
        """
        self.give_back(claimed_by=now - self.longest_wait)
        for key, waiting in list(self._waiting.items()):
            pool = self._runs.pools[key]
            while waiting and pool.busy < pool.size:
                self._runs.take_slot(waiting[0], key)
                yield waiting.popleft()
            if not waiting:
                self._waiting.pop(key, None)

    def give_back(self, claimed_by: float = inf) -> None:
        """Another node may have room for them."""
        for key, waiting in list(self._waiting.items()):
            while waiting and waiting[0].given_at <= claimed_by:
                self._runs.give_back(waiting.popleft())
            if not waiting:
                del self._waiting[key]
