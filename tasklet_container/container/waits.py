"""Clients that wait for a job to finish, for its log to grow, or for a queue to have work."""

import asyncio
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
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
        engine.riders.append(lambda outside: _Look(self, outside))

    def finish(self, job: int, known_unfinished: bool = False) -> Any:
        """A context whose future gets the finished job, or None where there is no such job."""
        if not known_unfinished:
            self.check(job)
        return _waiting(self.finishes, job)

    def check(self, job: int) -> None:
        self.unchecked.add(job)
        self._engine.poke()

    def change(self, job_or_batch: int) -> Any:
        """Enter it before reading, so that no change falls between the read and the wait."""
        return _waiting(self.changes, job_or_batch)

    def work_in(self, queue: str) -> Any:
        return _waiting(self.queues, queue)


@contextmanager
def _waiting(table: Waiting, key: Hashable) -> Iterator[asyncio.Future[Any]]:
    future = asyncio.get_running_loop().create_future()
    table.setdefault(key, set()).add(future)
    try:
        yield future
    finally:
        table[key].discard(future)
        if not table[key]:
            del table[key]


def _wake(table: Waiting, key: Hashable, value: object = None) -> None:
    for future in table.get(key, ()):
        settle(future, value)


class _Look:
    """Reads finished jobs in the transaction that finishes them, which spares their waiters a read."""

    def __init__(self, waits: Waits, outside: bool) -> None:
        self._waits, self._outside = waits, outside
        self._watched = set(waits.finishes)
        self._unchecked, waits.unchecked = (
            waits.unchecked | self._watched if outside else waits.unchecked,
            set(),
        )
        self._found: dict[int, JobView | None] = {}

    def first(self, tx: Transaction) -> None:
        pass

    def last(self, tx: Transaction) -> None:
        done = self._watched.intersection(tx.finished) if self._watched else set()
        if self._unchecked:
            done |= self._unchecked - views.unfinished(tx.db, self._unchecked)
        self._found = dict.fromkeys(done)
        if done:
            self._found.update((view.id, view) for view in views.outcomes(tx.db, done, tx.now))

    def committed(self, tx: Transaction) -> None:
        waits = self._waits
        for job, view in self._found.items():
            if view is None or view.finished_at:
                _wake(waits.finishes, job, view)
        if waits.finishes:
            for job in (waits.finishes.keys() & tx.finished) - self._found.keys():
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
