"""The real store, in a throwaway SQLite file that is used at once, and never synced."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from ..container.store_driver import PendingWrite
from ..core.round import Effects, Snapshot, commit_round
from ..store import schema
from ..store.database import Database
from ..store.sqlite import Sqlite
from ..store.writer import Writer
from .clock import done_with

T = TypeVar("T")


class ThrowawayFile(Sqlite):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.run("PRAGMA synchronous = OFF")
        schema.prepare(self)

    def sync(self) -> None:
        pass


class InlineConnections:
    """In place of a container's store threads."""

    is_shared = False

    def __init__(self, writer: Writer) -> None:
        self._writer, self.label = writer, writer.db.label

    def commit(
        self,
        snapshot: Snapshot,
        writes: list[PendingWrite],
        arrivals: deque[PendingWrite],
        done: Callable[[Effects | Exception], None],
    ) -> None:
        effects = commit_round(self._writer, snapshot, writes)
        for write in writes:
            if write.on_disk:
                write.on_disk.set_result(None)
        done(effects)

    def read(self, work: Callable[[Database], T]) -> asyncio.Future[T]:
        return done_with(lambda: work(self._writer.db))

    def renew_lease(self, owner: int) -> asyncio.Future[bool]:
        return done_with(lambda: True)

    def close(self) -> None:
        """The file stays open for the sandbox's next start."""
