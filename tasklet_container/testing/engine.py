"""The real store, in a throwaway SQLite file that is written at once and on the fake clock."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..store import schema
from ..store.catalog import Catalog
from ..store.database import Database, open_database
from ..store.transaction import Transaction
from ..store.writer import Writer
from .clock import Clock

T = TypeVar("T")


class Engine:
    """Stands for the container's engine, and for a client's connection, in the eyes of commands."""

    shared = False
    user = "test"

    def __init__(self, path: str, clock: Clock) -> None:
        self.clock, self.db = clock, open_database(path)
        self.db.run("PRAGMA synchronous = OFF")
        schema.prepare(self.db)
        self.writer = Writer(self.db, self.now, 0)
        self.is_open = False
        self._lock = threading.RLock()
        # Commands need a loop, and their caller's thread may be inside another.
        self._loop, self._thread = asyncio.new_event_loop(), ThreadPoolExecutor(1, "sandbox commands")

    def reopen(self, most_queued: int) -> None:
        """Forget all that a restart would."""
        self.writer, self.is_open = Writer(self.db, self.now, most_queued), True

    def now(self) -> float:
        return self.clock.wall

    @property
    def catalog(self) -> Catalog:
        return self.writer.memory.catalog

    def transact(self, work: Callable[[Transaction], T]) -> T:
        def unsynced(tx: Transaction) -> T:
            result = work(tx)
            tx.sync = False
            return result

        with self._lock:
            try:
                return self.writer.transact(unsynced)
            except Exception:
                self.writer.transact(lambda tx: None)  # The writer has dropped its catalog.
                raise

    async def write(
        self,
        work: Callable[[Transaction], T],
        repeatable: bool = False,
        synced: bool = True,
        request: object = None,
        on_disk: asyncio.Future[None] | None = None,
    ) -> T:
        if on_disk:
            on_disk.set_result(None)
        return self.transact(work)

    async def read(self, work: Callable[[Database], T]) -> T:
        with self._lock:
            return work(self.db)

    def elsewhere(self, work: Callable[[], T]) -> T:
        """On a thread that is inside no event loop."""
        return self._thread.submit(work).result()

    def complete(self, command: Callable[[], Awaitable[T]]) -> T:
        return self.elsewhere(lambda: self._loop.run_until_complete(command()))

    def close(self) -> None:
        self.elsewhere(lambda: self._loop.run_until_complete(self._loop.shutdown_default_executor()))
        self._thread.shutdown()
        self._loop.close()
        self.db.close()
