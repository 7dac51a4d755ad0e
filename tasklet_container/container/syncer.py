"""Puts commits on disk while later rounds go on."""

import asyncio
from itertools import chain
from queue import SimpleQueue
from threading import Thread

from ..store.database import Database, StoreError, open_database
from .tasks import call_back, settle, started

#: Gets None once the commit is on disk, or what went wrong.
OnDisk = asyncio.Future[StoreError | None]


class Syncer:
    """For the writer's thread. With a connection of its own, a disk's error also reaches the writer's."""

    def __init__(self, address: str) -> None:
        self._address, self._loop = address, asyncio.get_running_loop()
        self._asked: SimpleQueue[list[OnDisk] | None] = SimpleQueue()
        self._thread: Thread | None = None

    def ask(self, waiting: list[OnDisk]) -> None:
        """For all that has been committed so far."""
        self._thread = self._thread or started(self._serve, "store sync")
        self._asked.put(waiting)

    def _serve(self) -> None:
        db: Database | None = None
        asked: list[list[OnDisk] | None] = []
        while None not in asked:
            asked = [self._asked.get() for _ in range(self._asked.qsize() or 1)]
            trouble = None
            try:
                (db := db or open_database(self._address)).sync()
            except StoreError as error:
                trouble = error
            for future in chain.from_iterable(filter(None, asked)):
                call_back(self._loop, settle, future, trouble)
        if db:
            db.close()

    def close(self) -> None:
        if self._thread:
            self._asked.put(None)
            self._thread.join()
