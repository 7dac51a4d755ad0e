"""Inserting entries into the table `inbox` of a PostgreSQL store, through any of an application's libraries.

It takes none of the container's locks, so an open transaction holds up no node.
"""

import re
import sys
from inspect import iscoroutinefunction
from time import monotonic
from typing import Any

from ...model.errors import InvalidInput, Unavailable
from ...model.inbox import StoredEntry, check_room
from ..steps import Steps

_WAITING = "SELECT coalesce(sum(length(data)), 0) FROM tasklets.inbox WHERE job <= 0"
_INSERT = (
    "WITH added AS (INSERT INTO tasklets.inbox (id, job, data) VALUES (%(id)s, 0, %(data)s)"
    " ON CONFLICT DO NOTHING) SELECT CAST(pg_current_xact_id() AS TEXT)"
)
_INSERT_AND_NOTIFY = f"{_INSERT} FROM pg_notify('tasklets', 'inbox')"
#: A NOTIFY makes commits take turns, so few carry one. After each, the nodes keep looking for a while.
_NOTIFY_EVERY = 0.1
_UNDEFINED_TABLE = "42P01"


class NoInbox(Unavailable):
    """The database holds no store, or one of an older format."""


class InboxTable:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        #: Bytes that this process may add before it measures the inbox again, which reads all that waits.
        self._allowance = 0
        self._notified_at = -_NOTIFY_EVERY

    def put(self, connection: Any, entry: StoredEntry) -> Steps[str]:
        """Gives the id of the transaction that the entry is a part of."""
        try:
            if self._allowance < len(entry.data):
                used = yield _Query(connection, _WAITING, {})
                check_room(used, len(entry.data), self._limit)
                self._allowance = min(self._limit // 100, self._limit - used)
            self._allowance -= len(entry.data)
            sql = _INSERT
            if monotonic() - self._notified_at >= _NOTIFY_EVERY:
                sql, self._notified_at = _INSERT_AND_NOTIFY, monotonic()
            return str((yield _Query(connection, sql, entry._asdict())))
        except Exception as error:
            # SQLAlchemy and Django raise errors of their own, caused by the driver's.
            for cause in (error, error.__cause__):
                if _UNDEFINED_TABLE in (getattr(cause, "sqlstate", None), getattr(cause, "pgcode", None)):
                    raise NoInbox(
                        "This connection's database has no inbox. Name it as `store:` in tasklets.yaml, "
                        "and start a container once."
                    ) from error
            raise


class _Query:
    """The step of one statement that gives one value."""

    def __init__(self, connection: Any, sql: str, parameters: dict[str, Any]) -> None:
        self._connection, self._parameters = connection, parameters
        self._statement: Any = sql
        self._is_sqlalchemy = hasattr(connection, "scalar")
        if self._is_sqlalchemy:
            self._statement = sys.modules["sqlalchemy"].text(re.sub(r"%\((\w+)\)s", r":\1", sql))
        elif not hasattr(connection, "cursor") or getattr(connection, "vendor", "postgresql") != "postgresql":
            raise InvalidInput(
                "connection must be a PostgreSQL connection of psycopg or Django, or a session or "
                f"connection of SQLAlchemy, got {type(connection).__module__}.{type(connection).__name__}"
            )
        self._is_async = iscoroutinefunction(getattr(connection, "execute", None))

    def block(self) -> Any:
        if self._is_async:
            raise InvalidInput("This connection is asynchronous; use `await handle.aenqueue(...)`")
        if self._is_sqlalchemy:
            return self._connection.scalar(self._statement, self._parameters)
        with self._connection.cursor() as cursor:
            cursor.execute(self._statement, self._parameters)
            return _only_value(cursor.fetchone())

    async def wait(self) -> Any:
        if not self._is_async:
            raise InvalidInput("This connection would block the event loop; use `enqueue`, or an async one")
        if self._is_sqlalchemy:
            return await self._connection.scalar(self._statement, self._parameters)
        cursor = await self._connection.execute(self._statement, self._parameters)
        return _only_value(await cursor.fetchone())


def _only_value(row: Any) -> Any:
    """An application may have asked psycopg for its rows as dicts."""
    [value] = row.values() if isinstance(row, dict) else row
    return value
