"""Clients that wait for a job to finish, for its log to grow, or for a queue to have work."""

import asyncio
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from ..model.jobs import JobView
from ..store import views
from ..store.transaction import Transaction
from .engine import Engine
from .tasks import settle

Waiting = dict[Any, set[asyncio.Future[Any]]]


class Waits:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.finishes: Waiting = {}
        self.changes: Waiting = {}
        self.queues: Waiting = {}
        #: Jobs that may have finished before anyone waited for them.
        self.unchecked: set[int] = set()
        engine.riders.append(partial(_Look, self))

    def finish(self, job: int, known_unfinished: bool = False) -> "_Wait":
        """A context whose future gets the finished job, or None where there is no such job."""
        if not known_unfinished:
            self.check(job)
        return _Wait(self.finishes, job)

    def check(self, job: int) -> None:
        self.unchecked.add(job)
        self._engine.poke()

    def change(self, job_or_batch: int) -> "_Wait":
        """Enter it before reading, so that no change falls between the read and the wait."""
        return _Wait(self.changes, job_or_batch)

    def work_in(self, queue: str) -> "_Wait":
        return _Wait(self.queues, queue)


class _Wait:
    def __init__(self, table: Waiting, key: Hashable) -> None:
        self._table, self._key = table, key
        self._future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def __enter__(self) -> asyncio.Future[Any]:
        self._table.setdefault(self._key, set()).add(self._future)
        return self._future

    def __exit__(self, *_: object) -> None:
        (futures := self._table[self._key]).discard(self._future)
        if not futures:
            del self._table[self._key]


def _wake(table: Waiting, key: Hashable, value: object = None) -> None:
    for future in table.get(key, ()):
        settle(future, value)


class _Look:
    """Reads finished jobs in the transaction that finishes them, which spares their waiters a read."""

    def __init__(self, waits: Waits, outside: bool) -> None:
        self._waits, self._outside = waits, outside
        self._watched, self._unchecked = set(waits.finishes), waits.unchecked
        waits.unchecked = set()
        if outside:
            self._unchecked |= self._watched
        self._done: set[int] = set()
        self._views: Callable[[], list[JobView]] = list

    def first(self, tx: Transaction) -> None:
        pass

    def last(self, tx: Transaction) -> None:
        self._done = self._watched.intersection(tx.finished if self._watched else ())
        if self._unchecked:
            self._done |= self._unchecked - views.unfinished(tx.db, self._unchecked)
        self._views = views.outcomes_by_commit(tx.db, self._done) if self._done else list

    def committed(self, tx: Transaction) -> None:
        waits = self._waits
        if self._done:
            found = {view.id: view for view in self._views()}
            for job in self._done:
                if job not in found or found[job].finished_at:
                    _wake(waits.finishes, job, found.get(job))
        if waits.finishes and tx.finished:
            for job in (waits.finishes.keys() & tx.finished) - self._done:
                waits.check(job)
        if waits.changes:
            for key in waits.changes if self._outside else waits.changes.keys() & (tx.finished + tx.moved):
                _wake(waits.changes, key)
        if waits.queues and (tx.newsworthy or self._outside):
            deleted = waits.queues.keys() - tx.catalog.queues.keys()
            for queue in deleted | {tx.catalog.lanes[lane].queue for lane in tx.memory.ready}:
                _wake(waits.queues, queue)

    def failed(self) -> None:
        self._waits.unchecked |= self._unchecked
