"""Clients that wait for a job to finish, for its log to grow, or for a queue to have work."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Any

from ..core.round import Effects, Snapshot
from .tasks import settle

Waiting = dict[Any, set[asyncio.Future[Any]]]


class Watch:
    """A context that gives a future. The future is done once the thing that is watched has happened."""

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


class Watchers:
    def __init__(self, ask_for_round: Callable[[], None]) -> None:
        self._ask_for_round = ask_for_round
        self._finishes: Waiting = {}
        self._changes: Waiting = {}
        self._queues: Waiting = {}
        #: Jobs that may have finished before anyone waited for them.
        self._unchecked: set[int] = set()

    def finish_of(self, job: int, known_unfinished: bool = False) -> Watch:
        """The future gets the finished job, or None where there is no such job."""
        if not known_unfinished:
            self._check(job)
        return Watch(self._finishes, job)

    def change_of(self, job_or_batch: int) -> Watch:
        """Enter it before reading, so that no change falls between the read and the wait."""
        return Watch(self._changes, job_or_batch)

    def work_in(self, queue: str) -> Watch:
        return Watch(self._queues, queue)

    def _check(self, job: int) -> None:
        self._unchecked.add(job)
        self._ask_for_round()

    def add_to(self, snapshot: Snapshot) -> None:
        snapshot.watched = set(self._finishes)
        snapshot.unchecked = self._unchecked | snapshot.watched if snapshot.is_stale else self._unchecked
        self._unchecked = set()

    def wake(self, snapshot: Snapshot, effects: Effects) -> None:
        if effects.done:
            found = {view.id: view for view in effects.outcomes()}
            for job in effects.done:
                if job not in found or found[job].finished_at:
                    _wake(self._finishes, job, found.get(job))
        if self._finishes and effects.finished:  # Some have begun to wait since the snapshot.
            for job in (self._finishes.keys() & effects.finished) - effects.done:
                self._check(job)
        if watched := self._changes.keys():
            for key in watched if snapshot.is_stale else watched & (effects.finished + effects.moved):
                _wake(self._changes, key)
        if self._queues and effects.ready_queues is not None:
            deleted = self._queues.keys() - effects.switches.queues.keys()
            for queue in deleted | effects.ready_queues:
                _wake(self._queues, queue)


def _wake(table: Waiting, key: Hashable, value: object = None) -> None:
    for future in table.get(key, ()):
        settle(future, value)
