"""One process's way into the inbox."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from contextlib import closing, nullcontext, suppress
from functools import cached_property
from time import monotonic
from typing import Any

from ...config.container import ContainerSettings, Limits, load_container_settings
from ...model.encoding import encode
from ...model.errors import ContainerError, LoadError, Unavailable
from ...model.inbox import InboxFull, StoredEntry
from ...model.postgres import SYNCED_COMMITS, TIMEOUTS
from ...system.watchdog import Watchdog
from ..endpoint import Endpoint
from ..steps import ResultOf, Steps, block_on
from .files import InboxFiles
from .table import InboxTable, NoInbox

#: After trouble with the database, entries go to the files for this long, so that few callers meet it.
_AVOID_DATABASE_FOR = 5.0
_MOST_AT_ONCE = 100
#: A connection that is silent for this long, and a second more for each megabyte, is given up.
_ANSWERS_WITHIN = 10.0


class Inbox:
    """With a PostgreSQL store it writes to the table, where any node can find the entries.

    A node also reads the files in its own home, so they serve while the table cannot be reached.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._idle_connections: list[Any] = []
        self._as_user = {"asked_by": endpoint.user()}
        self._avoid_database_until = 0.0
        self._unwritten: deque[tuple[StoredEntry, Future[None]]] = deque()
        self._writer: Executor | None = None
        self._making_writer = threading.Lock()

    @cached_property
    def _settings(self) -> ContainerSettings:
        try:
            return load_container_settings(self._endpoint.home)
        except LoadError:  # As a rule, it refers to a variable that only the container has.
            if not self._has_node():
                raise
            return ContainerSettings()

    @cached_property
    def _files(self) -> InboxFiles:
        return InboxFiles(self._endpoint.home, self._settings.limits.inbox)

    @cached_property
    def _table(self) -> InboxTable:
        try:
            return InboxTable(self._settings.limits.inbox)
        except ContainerError:  # With a connection of its own, an application needs no home.
            return InboxTable(Limits().inbox)

    def _has_node(self) -> bool:
        return os.path.exists(self._endpoint.home.lock)

    def add(self, id: str, parameters: dict[str, Any], connection: Any) -> Steps[str | None]:
        """Gives the id of the application's transaction, if the entry is a part of one."""
        try:
            caller = self._endpoint.caller()
        except Unavailable:
            caller = None
        parameters |= {"caller": caller, "asked_by": f"job {caller}"} if caller else self._as_user
        entry = StoredEntry(id, encode(parameters, "the request"))
        if connection is not None:
            return (yield from self._table.put(connection, entry))
        yield _Put(self, entry)
        return None

    def put(self, entries: Sequence[StoredEntry]) -> None:
        """Returns once they are durable. One that gets into both the table and a file makes one job."""
        if (url := self._settings.store) and monotonic() >= self._avoid_database_until:
            try:
                return self._put_in_table(url, entries)
            except InboxFull:
                raise
            except Unavailable as error:
                if not (self._has_node() or isinstance(error, NoInbox)):
                    raise
                self._avoid_database_until = monotonic() + _AVOID_DATABASE_FOR
        return self._files.put(entries)

    def _put_in_table(self, url: str, entries: Sequence[StoredEntry]) -> None:
        try:
            import psycopg
        except ImportError:
            raise Unavailable("A PostgreSQL store needs the postgres extra of tasklet-container") from None
        while True:
            connection = None
            with suppress(IndexError):
                connection = self._idle_connections.pop()
            was_idle = connection is not None
            try:
                if connection is None:
                    options: dict[str, Any] = TIMEOUTS | psycopg.conninfo.conninfo_to_dict(url)
                    connection = psycopg.connect(**options, autocommit=True)
                    connection.execute(SYNCED_COMMITS)
                self._insert(connection, entries)
            except BaseException as error:
                if connection:
                    connection.close()
                if not isinstance(error, psycopg.Error):
                    raise
                if not was_idle:  # The server may just have closed an idle connection.
                    # The library's message may quote a part of the password.
                    raise Unavailable(f"The store cannot be reached ({type(error).__name__})") from None
            else:
                return self._idle_connections.append(connection)

    def _insert(self, connection: Any, entries: Sequence[StoredEntry]) -> None:
        with closing(Watchdog(connection.fileno(), is_lost=lambda: True)) as watchdog:
            watchdog.due = monotonic() + _ANSWERS_WITHIN + sum(len(entry.data) for entry in entries) / 1e6
            with connection.transaction() if len(entries) > 1 else nullcontext():
                for entry in entries:
                    block_on(self._table.put(connection, entry))

    def put_soon(self, entry: StoredEntry) -> Future[None]:
        """Never blocks. One thread writes for all callers, and those that come together share a sync."""
        with self._making_writer:
            if self._writer is None:
                # This import fails once the main thread has ended, when `enqueue` must still work.
                from concurrent.futures import ThreadPoolExecutor

                self._writer = ThreadPoolExecutor(1, "tasklet inbox")
        written: Future[None] = Future()
        self._unwritten.append((entry, written))
        self._writer.submit(self._put_unwritten)
        return written

    def _put_unwritten(self) -> None:
        taken = [self._unwritten.popleft() for _ in range(min(len(self._unwritten), _MOST_AT_ONCE))]
        wanted = {written: entry for entry, written in taken if written.set_running_or_notify_cancel()}
        try:
            if wanted:
                self.put(list(wanted.values()))
        except Exception as error:
            for written in wanted:
                written.set_exception(error)
        else:
            for written in wanted:
                written.set_result(None)

    def close(self) -> None:
        if self._writer:
            self._writer.shutdown(wait=False)
        while self._idle_connections:
            self._idle_connections.pop().close()


class _Put:
    """The step of writing one entry."""

    def __init__(self, inbox: Inbox, entry: StoredEntry) -> None:
        self._inbox, self._entry = inbox, entry

    def block(self) -> None:
        self._inbox.put([self._entry])

    async def wait(self) -> None:
        await ResultOf(self._inbox.put_soon(self._entry)).wait()
