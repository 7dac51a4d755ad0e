"""Puts commits on disk while later rounds go on."""

import asyncio
from queue import SimpleQueue

from ..store.database import Database, StoreError, open_database
from .tasks import call_back, settle, started

#: Gets None once the commit is on disk, or what went wrong.
OnDisk = asyncio.Future[StoreError | None]


class Syncer:
    """It has a connection of its own, so that an error of the disk is also reported to the writer's."""

    def __init__(self, address: str) -> None:
        self._address, self._loop = address, asyncio.get_running_loop()
        self._db: Database | None = None
        self._asked: SimpleQueue[list[OnDisk] | None] = SimpleQueue()
        self._thread = started(self._serve, "store sync")

    def ask(self, waiting: list[OnDisk]) -> None:
        """For all that has been committed so far. All who ask during one sync share the next."""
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
