"""The event loop's side of the store: it gathers writes into rounds, and runs one round at a time."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, Protocol, TypeVar

from ..core.round import Effects, Snapshot, Write
from ..core.switches import Switches
from ..model.errors import ContainerError
from ..store import receipts
from ..store.database import CommitUnknown, Database, StoreError
from ..store.transaction import Transaction
from ..store.writer import LeaseLost
from .clock import Clock
from .tasks import Alarm, Pulse, settle

T = TypeVar("T")
#: Gets None once a commit is on disk, or else what went wrong.
OnDisk = asyncio.Future[StoreError | None]
#: How long a client's write waits for a store that is locked or away.
PATIENCE = 3.0
RETRY_EVERY = 0.2
_log = logging.getLogger("container")


class PendingWrite(Write, kw_only=True):
    future: asyncio.Future[Any]
    #: When it is given up, if the store is still away.
    deadline: float
    #: Whether it may be tried again after a commit whose outcome is unknown.
    is_repeatable: bool = True
    on_disk: OnDisk | None = None
    is_uncertain: bool = False


class Connections(Protocol):
    """Where the store's work is done: on threads in a container, and at once in a sandbox."""

    is_shared: bool
    label: str

    def commit(
        self,
        snapshot: Snapshot,
        writes: list[PendingWrite],
        arrivals: deque[PendingWrite],
        done: Callable[[Effects | Exception], None],
    ) -> None:
        """Run a round, and call `done` on the event loop. Requests at the front of `arrivals` may join it."""

    def read(self, work: Callable[[Database], T]) -> asyncio.Future[T]: ...
    def renew_lease(self, owner: int) -> asyncio.Future[bool]: ...
    def close(self) -> None: ...


class RoundMaker(Protocol):
    """The rest of the node, as far as a round is concerned."""

    def take_snapshot(self, is_stale: bool, only_submits: bool) -> Snapshot: ...
    def start_jobs_in_hand(self, ended: int) -> float: ...
    def apply(self, snapshot: Snapshot, effects: Effects) -> None: ...
    def take_back(self, snapshot: Snapshot, error: Exception) -> None: ...


class StoreDriver:
    """Every write waits here for the next round. The work that is passed in may run more than once."""

    #: Set once the node's other parts, which need this one, have been made.
    rounds: RoundMaker

    def __init__(self, connections: Connections, clock: Clock) -> None:
        self.connections, self.is_shared, self.clock = connections, connections.is_shared, clock
        self._loop = asyncio.get_running_loop()
        #: This node's present life as an owner of claims. Zero until a round has begun one.
        self.owner = 0
        self.switches = Switches()
        self.switches_changed = Pulse()
        #: Fires after a round that finished a job or left one waiting.
        self.had_news = Pulse()
        #: Why the store cannot be used at the moment.
        self.trouble: str | None = None
        self._has_new_measures = False
        self._failing_since: float | None = None
        self._round_began: float | None = None
        self._longest_round = 0.0
        self._skew = 0.0
        self._arrivals: deque[PendingWrite] = deque()
        self._is_busy = self._is_wanted = False
        self._is_stale = True
        #: Whether a round is wanted for more than submits: now, or when the alarm rings.
        self._has_urgent_news = self._is_put_off = False
        self._put_off = Alarm(self.ask_for_round)
        self._wake_at = inf
        self._wake = Alarm(self._woken)

    def now(self) -> float:
        """The store's time."""
        return self.clock.wall() + self._skew

    def read(self, work: Callable[[Database], T]) -> asyncio.Future[T]:
        """`work` sees one moment of the store, and delays no write."""
        return self.connections.read(work)

    def write_synced(
        self,
        work: Callable[[Transaction], T],
        is_repeatable: bool = False,
        must_sync: bool = True,
        request: receipts.Request | None = None,
        on_disk: OnDisk | None = None,
        is_plain_submit: bool = False,
    ) -> asyncio.Future[T]:
        """For clients: the write is on disk before the future is done, or there is a clear error.

        A caller that need not wait for the sync turns `must_sync` off, and may hear of it through `on_disk`.
        """
        future, deadline = self._loop.create_future(), self.clock.monotonic() + PATIENCE
        return self._add(
            PendingWrite(
                work, must_sync, request, future=future, deadline=deadline, is_repeatable=is_repeatable,
                on_disk=on_disk, may_be_concurrent=is_plain_submit, is_plain_submit=is_plain_submit,
            )
        )  # fmt: skip

    def write_until_stored(
        self, work: Callable[[Transaction], T], may_be_concurrent: bool = False
    ) -> asyncio.Future[T]:
        """For the container's own records: not synced, and tried until the store takes it."""
        future = self._loop.create_future()
        return self._add(PendingWrite(work, may_be_concurrent=may_be_concurrent, future=future, deadline=inf))

    def try_write(
        self, work: Callable[[Transaction], T], may_be_concurrent: bool = False
    ) -> asyncio.Future[T]:
        """Not synced, and given up once the store has been away for as long as a client would wait."""
        future = self._loop.create_future()
        deadline = (self._failing_since or self.clock.monotonic()) + PATIENCE
        return self._add(
            PendingWrite(work, may_be_concurrent=may_be_concurrent, future=future, deadline=deadline)
        )

    def catch_up(self) -> asyncio.Future[None]:
        """Wait for a round, which stores what was on its way and brings the switches up to date."""
        return self.try_write(lambda tx: None, may_be_concurrent=True)

    def save_measures(self) -> asyncio.Future[None] | None:
        """Store the counts of runs that the writer has gathered. None where there are none."""
        if not self._has_new_measures or self.trouble:
            return None
        self._has_new_measures = False
        return self.write_until_stored(Transaction.save_measures, may_be_concurrent=True)

    def _add(self, write: PendingWrite) -> asyncio.Future[Any]:
        self._arrivals.append(write)
        self._has_urgent_news |= not write.is_plain_submit
        self._want_round()
        return write.future

    def ask_for_round(self) -> None:
        """The round starts once the loop has read all that has arrived."""
        self._has_urgent_news = True
        self._want_round()

    def ask_for_round_unless_busy(self, ended: int = 0) -> None:
        """If jobs that were claimed ahead can take the `ended` runs' slots, they do, and the round waits."""
        if not (pause := self.rounds.start_jobs_in_hand(ended)):
            self.ask_for_round()
        elif not self._is_put_off:
            self._is_put_off = True
            self._put_off.set(pause)

    def _want_round(self) -> None:
        self._is_wanted = True
        if not self._is_busy:
            self._is_busy = True
            self._loop.call_soon(self._start_round)

    def look_again(self) -> None:
        """Another node may have written to the store."""
        self._is_stale = True
        if not self._is_put_off:
            self.ask_for_round_unless_busy()

    def _start_round(self) -> None:
        writes = [write for write in self._arrivals if not write.future.cancelled()]
        self._arrivals.clear()
        # News that can wait would cost the submits several round trips.
        only_submits = self._is_put_off and not (self._has_urgent_news or self.trouble)
        is_stale = self._is_stale and not only_submits
        if not only_submits:
            self._is_stale = self._is_put_off = False
            self._put_off.set(None)
        self._round_began = self.clock.monotonic()
        self._is_wanted = self._has_urgent_news = False
        snapshot = self.rounds.take_snapshot(is_stale, only_submits)
        self.connections.commit(snapshot, writes, self._arrivals, partial(self._end_round, snapshot, writes))

    def _end_round(
        self, snapshot: Snapshot, writes: list[PendingWrite], effects: Effects | Exception
    ) -> None:
        self._longest_round, self._round_began = max(self._longest_round, self.round_age), None
        if isinstance(effects, Exception):
            self._fail_round(snapshot, writes, effects)
            return
        if self.trouble:
            self.trouble, self._failing_since = effects.shortage, None
            if not self.trouble:
                _log.info("The store is back")
        self.owner, self._skew = effects.owner, effects.skew
        self._has_new_measures |= effects.has_new_measures
        if effects.finished or effects.ready_queues:
            self.had_news.fire()
        if effects.switches.epoch != self.switches.epoch:
            self.switches = effects.switches
            self.switches_changed.fire()
        try:
            self.rounds.apply(snapshot, effects)
        finally:
            self._is_busy = False
            # Submits need only their replies, which can go out while the next round waits for the disk.
            # After other writes, the next snapshot must show what their tasks go on to do.
            if self._is_wanted and all(write.is_plain_submit and write.must_sync for write in writes):
                self._want_round()
            for write in writes:
                if not write.error:
                    settle(write.future, write.result)
                elif not write.future.done():
                    write.future.set_exception(write.error)
            if effects.next_wake != self._wake_at:
                self._wake_at = effects.next_wake
                self.set_alarm()
            if self._is_wanted:
                self._want_round()

    def _fail_round(self, snapshot: Snapshot, writes: list[PendingWrite], error: Exception) -> None:
        if str(error) != self.trouble and not isinstance(error, LeaseLost):
            _log.error("%s", error, exc_info=None if isinstance(error, ContainerError) else error)
        now = self.clock.monotonic()
        self.trouble, self._is_stale, self._failing_since = str(error), True, self._failing_since or now
        if isinstance(error, LeaseLost):
            self.owner = 0
        for write in writes:
            write.is_uncertain |= isinstance(error, CommitUnknown) and write.error is None
            write.error = None
        waiting, self._arrivals = [*writes, *self._arrivals], deque()
        for write in waiting:
            if now < write.deadline and (write.is_repeatable or not write.is_uncertain):
                self._arrivals.append(write)
            elif not write.future.done():
                doubt = ". The request may or may not have taken effect." if write.is_uncertain else ""
                write.future.set_exception(StoreError(self.trouble + doubt))
        self.rounds.take_back(snapshot, error)
        self._loop.call_later(RETRY_EVERY, self._start_round)

    def set_alarm(self) -> None:
        """Ask for a round when the next delayed job is due. Call it again if the clock may have stepped."""
        self._wake.set(self._wake_at - self.now())

    def _woken(self) -> None:
        self._wake_at = -1.0  # No round gives this, so the next one sets the alarm again.
        self.ask_for_round()

    @property
    def round_age(self) -> float:
        """How long the round that is under way has taken so far."""
        return 0.0 if self._round_began is None else self.clock.monotonic() - self._round_began

    def take_longest_round(self) -> float:
        """The longest that a round has taken since the last call."""
        longest, self._longest_round = max(self._longest_round, self.round_age), 0.0
        return longest
