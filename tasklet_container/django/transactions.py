"""Which of Django's transactions a job must follow, and whether it can be a part of one."""

from collections.abc import Callable, Iterator
from contextlib import closing
from math import inf
from time import monotonic
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from .project import UNKNOWN_STORE

#: Tells one database from every other, also from its replicas and from a copy on another server.
_IDENTITY = "SELECT extract(epoch FROM pg_postmaster_start_time()) || current_database()"
#: It reads the catalog, since naming a table that is missing or forbidden would abort the transaction.
_IDENTITY_IF_IT_HAS_AN_INBOX = f"""{_IDENTITY} FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = 'tasklets' AND relname = 'inbox' AND has_schema_privilege(n.oid, 'USAGE')
    AND has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'INSERT')
    AND NOT pg_is_in_recovery()"""
#: The inbox appears when a container first starts, so "no" holds only for this many seconds.
_ASK_AGAIN_AFTER = 30.0
#: By store, alias and database: whether the store is there, and until when that answer holds.
_answers: dict[tuple[str, str, str], tuple[bool, float]] = {}


def open_transactions() -> list[BaseDatabaseWrapper]:
    return [each for each in connections.all(initialized_only=True) if each.in_atomic_block]


def connection_to_join(store: str | None) -> BaseDatabaseWrapper | None:
    """The connection to the store's database, unless the job must also follow another's commit."""
    connection, *others = open_transactions() or [connections[DEFAULT_DB_ALIAS]]
    if store is None or others or connection.vendor != "postgresql":
        return None
    key = store, connection.alias, connection.settings_dict["NAME"]
    holds_store, until = _answers.get(key, (False, -inf))
    if until < monotonic():
        holds_store = _holds_store(connection, store)
        _answers[key] = holds_store, inf if holds_store else monotonic() + _ASK_AGAIN_AFTER
    return connection if holds_store else None


def _holds_store(connection: Any, url: str) -> bool:
    """A database that was restored from another's dump has an inbox too, which no container reads."""
    identity = _first_row(connection, _IDENTITY_IF_IT_HAS_AN_INBOX)
    if identity is None or url == UNKNOWN_STORE:
        return identity is not None
    try:
        with closing(connection.Database.connect(url, connect_timeout=3)) as store:
            return bool(_first_row(store, _IDENTITY) == identity)
    except connection.Database.Error:
        return False


def _first_row(connection: Any, sql: str) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()


class AfterCommit:
    """Calls `action` once every open transaction has been committed, which is at once if there is none."""

    def __init__(self, subject: object, action: Callable[[], None]) -> None:
        self.subject, self._action = subject, action
        transactions = open_transactions()
        self._commits_to_come = len(transactions)
        for connection in transactions:
            connection.on_commit(self)
        if not transactions:
            action()

    def __call__(self) -> None:
        self._commits_to_come -= 1
        if not self._commits_to_come:
            self._action()


def awaiting_commit() -> Iterator[object]:
    """The subject of each `AfterCommit` of this thread that has been neither called nor rolled back."""
    for connection in open_transactions():
        yield from (each[1].subject for each in connection.run_on_commit if isinstance(each[1], AfterCommit))
