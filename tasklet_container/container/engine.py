"""The event loop's side of the store: rounds of writes on one thread, and reads on others.

A round commits everything that is pending in one transaction: what hosts have reported, clients'
operations, and the claims that follow from both. All state outside the store stays on the loop.
"""

import asyncio
import logging
from collections.abc import Callable
from itertools import takewhile
from math import inf
from operator import attrgetter
from queue import SimpleQueue
from time import monotonic, time
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from ..model.errors import ContainerError
from ..store import receipts
from ..store.catalog import Catalog
from ..store.database import CommitUnknown, Database, StoreError
from ..store.transaction import Transaction
from ..store.writer import LeaseLost, Writer
from .store_threads import StoreThreads
from .syncer import OnDisk, Syncer
from .tasks import Alarm, Pulse, call_back, settle, started

T = TypeVar("T")
#: How long a client's write waits for a store that is locked or away.
PATIENCE = 3.0
RETRY_EVERY = 0.2
READERS = 2
_LARGE_ROUND = 200
_log = logging.getLogger("container")


class Rider(Protocol):
    """Work that goes with every round. `first` and `last` run on the writer's thread, maybe repeatedly."""

    def first(self, tx: Transaction) -> None: ...
    def last(self, tx: Transaction) -> None: ...
    def committed(self, tx: Transaction) -> None: ...
    def failed(self) -> None: ...


class _Write(Struct):
    work: Callable[[Transaction], Any]
    future: asyncio.Future[Any]
    deadline: float
    sync: bool = False
    repeatable: bool = True
    request: receipts.Request | None = None
    on_disk: OnDisk | None = None
    result: Any = None
    error: Exception | None = None
    is_uncertain: bool = False


class _Refused(Exception):
    """One write raised. The round is rolled back and run again without it."""


def _requests_of(writes: list[_Write]) -> set[receipts.Request]:
    return {write.request for write in writes if write.request}


class Engine:
    def __init__(self, writer: Writer, address: str) -> None:
        self.writer, self.shared, self.address = writer, writer.db.shared, address
        self._loop = asyncio.get_running_loop()
        #: Each may make a rider, given whether the store may have changed behind this node's back.
        self.riders: list[Callable[[bool], Rider | None]] = []
        self.on_lease_lost: Callable[[], None] = lambda: None
        self.catalog = Catalog()
        self.catalog_changed = Pulse()
        self.trouble: str | None = None
        self._failing_since: float | None = None
        self._round_began: float | None = None
        self._longest_round = 0.0
        self._skew = 0.0
        self._epoch = -1
        self._pending: list[_Write] = []
        self._busy = self._wanted = False
        self._outside = True
        self._wake_at = inf
        self._wake = Alarm(self._woken)
        self._rounds: SimpleQueue[tuple[list[_Write], list[Rider], bool] | None] = SimpleQueue()
        self._syncer = Syncer(address)
        self._thread = started(self._write_rounds, "store writer")
        self._readers = StoreThreads(address, READERS, "store reader")
        writer.db.look_after()
        writer.db.listen(lambda: call_back(self._loop, self.look_outside))

    @property
    def round_age(self) -> float:
        """How long the round that is under way has taken so far."""
        return monotonic() - began if (began := self._round_began) else 0.0

    def take_longest_round(self) -> float:
        """The longest that a round has taken since the last call."""
        longest, self._longest_round = max(self._longest_round, self.round_age), 0.0
        return longest

    def now(self) -> float:
        """The store's time."""
        return time() + self._skew

    def write(
        self,
        work: Callable[[Transaction], T],
        repeatable: bool = False,
        synced: bool = True,
        request: receipts.Request | None = None,
        on_disk: OnDisk | None = None,
    ) -> asyncio.Future[T]:
        """For clients: on disk before it returns, or a clear error. `work` may run more than once.

        `request` is the one whose receipt it will look for. A write that is not `synced` may ask to be
        synced while its caller goes on, by giving `on_disk`.
        """
        future = self._loop.create_future()
        return self._add(_Write(work, future, monotonic() + PATIENCE, synced, repeatable, request, on_disk))

    def insist(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """For the container's own records: not synced, and tried until the store takes it."""
        return self._add(_Write(work, self._loop.create_future(), inf))

    def attempt(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Not synced, and given up once the store has been away for as long as a client would wait."""
        deadline = (self._failing_since or monotonic()) + PATIENCE
        return self._add(_Write(work, self._loop.create_future(), deadline))

    def _add(self, write: _Write) -> asyncio.Future[Any]:
        self._pending.append(write)
        self.poke()
        return write.future

    def poke(self) -> None:
        """Ask for a round. It starts once the loop has read all that has arrived."""
        self._wanted = True
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._start)

    def look_outside(self) -> None:
        self._outside = True
        self.poke()

    def _start(self) -> None:
        writes = [write for write in self._pending if not write.future.cancelled()]
        outside, self._pending, self._wanted, self._outside = self._outside, [], False, False
        self._round_began = monotonic()
        self._rounds.put((writes, [rider for make in self.riders if (rider := make(outside))], outside))

    def _take_latecomers(self) -> list[_Write]:
        """On the writer's thread: requests that came while this round waited for other nodes' rounds.

        The container's own writes stay behind, as they may count on news that only the next round brings.
        """
        late = list(takewhile(attrgetter("request"), self._pending[:]))
        del self._pending[: len(late)]
        return [write for write in late if not write.future.cancelled()]

    def _write_rounds(self) -> None:
        while round_ := self._rounds.get():
            self._write_round(*round_)
            del round_
        self._syncer.close()
        self.writer.db.close()

    def _write_round(self, writes: list[_Write], riders: list[Rider], outside: bool) -> None:
        tx = self._transact(writes, riders, outside)
        call_back(self._loop, self._finish, writes, riders, tx)
        if isinstance(tx, Exception):
            return
        waiting = [write.on_disk for write in writes if write.on_disk]
        if tx.sync or self.shared:
            for on_disk in waiting:
                call_back(self._loop, settle, on_disk, None)
        elif waiting or len(tx.finished) > _LARGE_ROUND:  # The next checkpoint would wait for a large one.
            self._syncer.ask(waiting)

    def _transact(self, writes: list[_Write], riders: list[Rider], outside: bool) -> Transaction | Exception:
        def work(tx: Transaction) -> Transaction:
            if tx.has_company and (late := self._take_latecomers()):
                writes.extend(late)
                receipts.look_up(tx, _requests_of(late))
            for rider in riders:
                rider.first(tx)
            for write in writes:
                if write.error is None:
                    try:
                        write.result = write.work(tx)
                    except StoreError:
                        raise
                    except Exception as error:
                        write.error = error
                        raise _Refused from None
                    tx.sync |= write.sync
            for rider in riders:
                rider.last(tx)
            return tx

        self.writer.memory.stale |= outside
        while True:
            try:
                return self.writer.transact(work, _requests_of(writes))
            except _Refused:
                continue
            except Exception as error:
                return error

    def _finish(self, writes: list[_Write], riders: list[Rider], tx: Transaction | Exception) -> None:
        self._longest_round, self._round_began = max(self._longest_round, self.round_age), None
        if isinstance(tx, Exception):
            return self._fail(writes, riders, tx)
        if self.trouble:
            self.trouble, self._failing_since = self.writer.db.shortage(), None
            if not self.trouble:
                _log.info("The store is back")
        self.catalog = tx.catalog
        if self.shared:
            self._skew = tx.skew
        try:
            for rider in riders:
                rider.committed(tx)
        finally:
            for write in writes:
                if not write.error:
                    settle(write.future, write.result)
                elif not write.future.done():
                    write.future.set_exception(write.error)
            if tx.catalog.epoch != self._epoch:
                self._epoch = tx.catalog.epoch
                self.catalog_changed.fire()
            if tx.memory.next_wake != self._wake_at:
                self._wake_at = tx.memory.next_wake
                self.set_alarm()
            self._busy = False
            if self._wanted:
                self.poke()
        return None

    def set_alarm(self) -> None:
        self._wake.set(self._wake_at - self.now())

    def _woken(self) -> None:
        self._wake_at = -1.0
        self.poke()

    def _fail(self, writes: list[_Write], riders: list[Rider], error: Exception) -> None:
        if str(error) != self.trouble and not isinstance(error, LeaseLost):
            _log.error("%s", error, exc_info=None if isinstance(error, ContainerError) else error)
        self.trouble, self._outside = str(error), True
        for rider in riders:
            rider.failed()
        now, kept = monotonic(), []
        self._failing_since = self._failing_since or now
        for write in writes:
            write.is_uncertain |= isinstance(error, CommitUnknown) and write.error is None
            write.error = None
        for write in writes + self._pending:
            if now < write.deadline and (write.repeatable or not write.is_uncertain):
                kept.append(write)
            elif not write.future.done():
                doubt = ". The request may or may not have taken effect." * write.is_uncertain
                write.future.set_exception(StoreError(self.trouble + doubt))
        self._pending = kept
        if isinstance(error, LeaseLost):
            self.on_lease_lost()
        self._loop.call_later(RETRY_EVERY, self._start)

    def read(self, work: Callable[[Database], T]) -> asyncio.Future[T]:
        """`work` sees one moment of the store, and delays no write."""

        def perform(db: Database) -> T:
            db.begin_reading()
            try:
                return work(db)
            finally:
                db.rollback()

        return self._readers.run(perform)

    def close(self) -> None:
        self._readers.close()
        self._rounds.put(None)
        self._thread.join(2)
