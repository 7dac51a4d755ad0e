"""The event loop's side of the store: rounds of writes on one thread, and reads on others.

A round commits everything that is pending in one transaction: what hosts have reported, clients'
operations, and the claims that follow from both. All state outside the store stays on the loop.
"""

import asyncio
import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue
from time import monotonic, time
from typing import Any, Protocol, TypeVar

from ..model.errors import ContainerError
from ..store.catalog import Catalog
from ..store.database import Database, StoreError, open_database
from ..store.transaction import Transaction
from ..store.writer import CommitUnknown, LeaseLost, Writer
from .tasks import Alarm, Pulse

T = TypeVar("T")
#: How long a client's write waits for a store that is locked or away.
PATIENCE = 3.0
RETRY_EVERY = 0.2
READERS = 2
_log = logging.getLogger("container")


class Rider(Protocol):
    """Work that goes with every round. `first` and `last` run on the writer's thread, maybe repeatedly."""

    def first(self, tx: Transaction) -> None: ...
    def last(self, tx: Transaction) -> None: ...
    def committed(self, tx: Transaction) -> None: ...
    def failed(self) -> None: ...


class _Write:
    __slots__ = ("deadline", "error", "future", "repeatable", "result", "sync", "work")

    def __init__(
        self, work: Callable[[Transaction], Any], future: asyncio.Future[Any], sync: bool, deadline: float,
        repeatable: bool,
    ) -> None:  # fmt: skip
        self.work, self.future, self.sync, self.deadline, self.repeatable = (
            work,
            future,
            sync,
            deadline,
            repeatable,
        )
        self.result: Any = None
        self.error: Exception | None = None


class _Refused(Exception):
    """One write raised. The round is rolled back and run again without it."""


class Engine:
    def __init__(self, writer: Writer, address: str) -> None:
        self.writer, self.shared, self._address = writer, writer.db.shared, address
        self._loop = asyncio.get_running_loop()
        #: Each makes a rider, given whether the store may have changed behind this node's back.
        self.riders: list[Callable[[bool], Rider]] = []
        self.on_lease_lost: Callable[[], None] = lambda: None
        self.catalog = Catalog()
        self.catalog_changed = Pulse()
        self.trouble: str | None = None
        self.healthy_since = monotonic()
        self._skew = 0.0
        self._epoch = -1
        self._pending: list[_Write] = []
        self._busy = self._wanted = False
        self._outside = True
        self._wake_at = float("inf")
        self._wake = Alarm(self._woken)
        self._rounds: SimpleQueue[tuple[list[_Write], list[Rider], bool] | None] = SimpleQueue()
        self._reads: SimpleQueue[tuple[Callable[[Database], Any], asyncio.Future[Any]] | None] = SimpleQueue()
        self._threads = [_started(self._write_rounds, "store writer")]
        self._reading = 0
        writer.db.listen(lambda: self._call_back(self.look_outside))

    def now(self) -> float:
        """The store's time."""
        return time() + self._skew

    def write(
        self, work: Callable[[Transaction], T], repeatable: bool = False, synced: bool = True
    ) -> asyncio.Future[T]:
        """For clients: on disk before it returns, or a clear error. `work` may run more than once."""
        return self._add(work, synced, monotonic() + PATIENCE, repeatable)

    def insist(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """For the container's own records: not synced, and tried until the store takes it."""
        return self._add(work, False, float("inf"), True)

    def attempt(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Not synced, and given up like a client's write."""
        return self._add(work, False, monotonic() + PATIENCE, True)

    def _add(
        self, work: Callable[[Transaction], T], sync: bool, deadline: float, again: bool
    ) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self._loop.create_future()
        self._pending.append(_Write(work, future, sync, deadline, again))
        self.poke()
        return future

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
        self._rounds.put((writes, [rider(outside) for rider in self.riders], outside))

    def _write_rounds(self) -> None:
        while round_ := self._rounds.get():
            self._call_back(self._finish, *round_[:2], self._transact(*round_))
            del round_
        self.writer.db.close()

    def _transact(self, writes: list[_Write], riders: list[Rider], outside: bool) -> Transaction | Exception:
        def work(tx: Transaction) -> Transaction:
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
                return self.writer.transact(work)
            except _Refused:
                continue
            except Exception as error:
                return error

    def _finish(self, writes: list[_Write], riders: list[Rider], tx: Transaction | Exception) -> None:
        if isinstance(tx, Exception):
            return self._fail(writes, riders, tx)
        if self.trouble:
            _log.info("The store is back")
            self.trouble, self.healthy_since = None, monotonic()
        self.catalog = tx.catalog
        if self.shared:
            self._skew = tx.skew
        try:
            for rider in riders:
                rider.committed(tx)
        finally:
            for write in writes:
                if not write.future.done():
                    write.future.set_exception(write.error) if write.error else write.future.set_result(
                        write.result
                    )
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
        if str(error) != self.trouble:
            _log.error("%s", error, exc_info=None if isinstance(error, ContainerError) else error)
        self.trouble, self._outside = str(error), True
        for rider in riders:
            rider.failed()
        now, kept = monotonic(), []
        for write in writes:
            write.error = None
            if now < write.deadline and (write.repeatable or not isinstance(error, CommitUnknown)):
                kept.append(write)
            elif not write.future.done():
                write.future.set_exception(StoreError(self.trouble))
        self._pending[:0] = kept
        if isinstance(error, LeaseLost):
            self.on_lease_lost()
        self._loop.call_later(RETRY_EVERY, self._start)

    def read(self, work: Callable[[Database], T]) -> asyncio.Future[T]:
        """`work` sees one moment of the store, and delays no write."""
        future: asyncio.Future[T] = self._loop.create_future()
        self._reading += 1
        if len(self._threads) - 1 < min(self._reading, READERS):
            self._threads.append(_started(self._serve_reads, "store reader"))
        self._reads.put((work, future))
        return future

    def _serve_reads(self) -> None:
        db: Database | None = None

        def perform(work: Callable[[Database], Any]) -> Any:
            nonlocal db
            db = db or open_database(self._address)
            try:
                db.begin_reading()
            except StoreError:  # A connection that the server closed while it was idle.
                db.begin_reading()
            try:
                return work(db)
            finally:
                db.rollback()

        while request := self._reads.get():
            try:
                self._call_back(self._read_done, request[1], perform(request[0]), None)
            except Exception as error:
                self._call_back(self._read_done, request[1], None, error)
        if db:
            db.close()

    def _read_done(self, future: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
        self._reading -= 1
        if not future.done():
            future.set_exception(error) if error else future.set_result(result)

    def _call_back(self, callback: Callable[..., None], *args: Any) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(callback, *args)

    def close(self) -> None:
        for _ in self._threads[1:]:
            self._reads.put(None)
        for thread in self._threads[1:]:
            thread.join(1)
        self._rounds.put(None)
        self._threads[0].join(2)


def _started(target: Callable[[], None], name: str) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=True)
    thread.start()
    return thread
