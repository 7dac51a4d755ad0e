"""The threads that use the store. Each has a connection of its own, and reads no state of the event loop."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ..core.round import Effects, Snapshot, commit_round
from ..store import owners
from ..store.database import Database, StoreError, open_database
from ..store.writer import Writer
from .store_driver import OnDisk, PendingWrite
from .tasks import call_back, settle, started

T = TypeVar("T")
READERS = 2
#: A round that finishes more jobs is synced even if nobody asks, or the next checkpoint would wait for it.
_LARGE_ROUND = 200


class StoreThreads:
    def __init__(self, writer: Writer, address: str) -> None:
        self._writer, self._loop = writer, asyncio.get_running_loop()
        self.is_shared, self.label = writer.db.shared, writer.db.label
        self._rounds: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._syncer = _Syncer(address)
        self._readers = _ThreadPool(address, READERS, "store reader")
        # The lease is renewed apart from the writer, so that no long transaction on any node costs it.
        self._renewer = _ThreadPool(address, 1, "lease")
        self._thread = started(self._write_rounds, "store writer")
        writer.db.look_after()

    def listen(self, on_change: Callable[[], None], on_entry: Callable[[], None]) -> None:
        """As `Database.listen`, but it calls back on the event loop."""
        self._writer.db.listen(*(partial(call_back, self._loop, each) for each in (on_change, on_entry)))

    def commit(
        self,
        snapshot: Snapshot,
        writes: list[PendingWrite],
        arrivals: deque[PendingWrite],
        done: Callable[[Effects | Exception], None],
    ) -> None:
        def write_round() -> None:
            try:
                effects = commit_round(self._writer, snapshot, writes, arrivals)
            except Exception as error:
                call_back(self._loop, done, error)
                return
            if snapshot.answer_early and not effects.cancels:
                snapshot.answer_early(effects.saved_steps)
            call_back(self._loop, done, effects)
            waiting = [write.on_disk for write in writes if write.on_disk]
            if effects.is_synced:
                for on_disk in waiting:
                    call_back(self._loop, settle, on_disk, None)
            elif waiting or len(effects.finished) > _LARGE_ROUND:
                self._syncer.ask(waiting)

        self._rounds.put(write_round)

    def _write_rounds(self) -> None:
        while write_round := self._rounds.get():
            write_round()
            del write_round  # An idle thread holds on to no job's values.
        self._syncer.close()
        self._writer.db.close()

    def read(self, work: Callable[[Database], T]) -> asyncio.Future[T]:
        def read_one_moment(db: Database) -> T:
            db.begin_reading()
            try:
                return work(db)
            finally:
                db.rollback()

        return self._readers.run(read_one_moment)

    def renew_lease(self, owner: int) -> asyncio.Future[bool]:
        return self._renewer.run(lambda db: owners.renew_node(db, owner))

    def close(self) -> None:
        self._renewer.close()
        self._readers.close()
        self._rounds.put(None)
        self._thread.join(2)


class _ThreadPool:
    """Up to `most` threads, each started when it is first needed."""

    def __init__(self, address: str, most: int, name: str) -> None:
        self._address, self._most, self._name = address, most, name
        self._loop = asyncio.get_running_loop()
        self._requests: SimpleQueue[tuple[Callable[[Database], Any], asyncio.Future[Any]] | None] = (
            SimpleQueue()
        )
        self._threads: list[threading.Thread] = []
        self._unanswered = 0

    def run(self, work: Callable[[Database], T]) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self._loop.create_future()
        self._unanswered += 1
        if len(self._threads) < min(self._unanswered, self._most):
            self._threads.append(started(self._serve, self._name))
        self._requests.put((work, future))
        return future

    def _serve(self) -> None:
        db: Database | None = None
        while request := self._requests.get():
            work, future = request
            try:
                db = db or open_database(self._address)
                call_back(self._loop, self._answer, future, None if future.cancelled() else work(db), None)
            except Exception as error:
                call_back(self._loop, self._answer, future, None, error)
            del request, work, future  # An idle thread holds on to no result.
        if db:
            db.close()

    def _answer(self, future: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
        self._unanswered -= 1
        if not future.done():
            future.set_exception(error) if error else future.set_result(result)

    def close(self) -> None:
        for _ in self._threads:
            self._requests.put(None)
        for thread in self._threads:
            thread.join(0.5)


class _Syncer:
    """Puts commits on disk while later rounds go on.

    It has a connection of its own, so that an error of the disk is also reported to the writer's.
    """

    def __init__(self, address: str) -> None:
        self._address, self._loop = address, asyncio.get_running_loop()
        self._db: Database | None = None
        self._asked: SimpleQueue[list[OnDisk] | None] = SimpleQueue()
        self._thread = started(self._serve, "store sync")

    def ask(self, waiting: list[OnDisk]) -> None:
        """Sync all that has been committed so far. All who ask during one sync share the next."""
        self._asked.put(waiting)

    def _serve(self) -> None:
        while (waiting := self._asked.get()) is not None:
            for _ in range(self._asked.qsize()):
                if (more := self._asked.get()) is None:
                    self._asked.put(None)
                waiting += more or ()
            trouble = self._sync()
            for future in waiting:
                call_back(self._loop, settle, future, trouble)
        if self._db:
            self._db.close()

    def _sync(self) -> StoreError | None:
        try:
            self._db = self._db or open_database(self._address)
            self._db.sync()
        except StoreError as error:
            return error
        return None

    def close(self) -> None:
        self._asked.put(None)
        self._thread.join()
