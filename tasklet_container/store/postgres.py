"""The store that several nodes can share. Its tables live in the schema `tasklets`."""

import os
import re
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count
from operator import length_hint
from typing import Any

import msgspec

from .database import CommitUnknown, Database, Row, StoreError
from .postgres_pipeline import SILENCE
from .postgres_session import LockTimeout, RefusedEarlier, Session
from .postgres_vacuum import keep_vacuumed

WRITERS_LOCK = 0x7461736B6C657473  # "tasklets"
# A job's row is written three times. Each write is quicker if the table's page, and the index's, have room.
_TYPES = {
    "KEY": "BIGINT PRIMARY KEY WITH (fillfactor = 30)", "INT": "BIGINT", "REAL": "FLOAT8", "BLOB": "BYTEA",
    "CLUSTERED": "", "ROOMY": "WITH (fillfactor = 45)",
}  # fmt: skip
#: For each type, the SQL that turns a column's parameter, as `_as_arrays` wrote it, back into values.
_UNPACK = {
    "BIGINT": "unnest(CAST(? AS BIGINT[]))",
    "FLOAT8": "unnest(CAST(? AS FLOAT8[]))",
    "BYTEA": "decode(unnest(CAST(? AS TEXT[])), 'base64')",
    "TEXT": "json_array_elements_text(CAST(? AS JSON))",
}
_TAKE_THE_LOCK = f"SELECT pg_advisory_xact_lock({WRITERS_LOCK})"
# Ends the session of a node that holds the writers' lock, keeps the server waiting, and has sent nothing on
# any connection for a while. A live node renews its lease at least once a second. With
# `track_activities = off` that cannot be seen, and the holder is left to its idle timeout.
# The query gives one row, unless the lock is held by another program.
_EVICT_SILENT_HOLDER = f"""
    SELECT CASE WHEN h.wait_event_type = 'Client' AND NOT EXISTS (
        SELECT 1 FROM pg_stat_activity a WHERE a.application_name = h.application_name
        AND (a.state = 'disabled' OR a.state_change > clock_timestamp() - INTERVAL '{SILENCE}s')
    ) THEN pg_terminate_backend(h.pid) END
    FROM (SELECT 1) one LEFT JOIN (pg_locks l JOIN pg_stat_activity h USING (pid))
    ON l.locktype = 'advisory' AND l.granted AND h.datname = current_database()
    AND l.classid = {WRITERS_LOCK >> 32} AND l.objid = {WRITERS_LOCK & 0xFFFFFFFF}
    WHERE h.pid IS NULL OR h.application_name LIKE 'tasklets %'
"""
#: A larger `each` is split into several statements.
_MOST_ROWS, _MOST_BYTES = 20_000, 32 << 20
#: Bytes a second that even a poor network carries.
_SLOWEST = 500_000


class Postgres(Database):
    shared = True
    clock = "CAST(extract(epoch FROM clock_timestamp()) AS FLOAT8)"

    def __init__(self, url: str) -> None:
        self._url, self._session = url, Session(url)
        #: Whether statements that give no rows wait for the next one that does, which saves round trips.
        #: It is true only within a write transaction.
        self._defers = False
        #: Turns deferring off until the next commit, so that a refused value is blamed on the right write.
        self._one_by_one = False
        #: A query that travels with the commit: its text, its parameters, and the list for its rows.
        self._with_commit: tuple[str, Sequence[Any], list[Row]] | None = None
        self.label, self.types = self._session.label, _TYPES
        #: Sent with each notification, so that this node can ignore its own.
        self._name = os.urandom(8).hex()
        self._closed = threading.Event()

    def run(self, sql: str, *parameters: Any) -> list[Row]:
        if sql.startswith("SAVEPOINT"):
            # From here on, a refusal must reach the code that caused it, which can then roll back to here.
            self._run_gathered()
            self._defers = False
        return self._perform(sql, parameters)

    def _perform(self, sql: str, parameters: Sequence[Any], extra_time: float = 0) -> list[Row]:
        if self._gathered:
            self._run_gathered()
        if self._defers and not _gives_rows(sql) and self._session.has_room:
            self._session.send(_translate(sql), parameters, extra_time)
            return []
        return self._execute(_translate(sql), parameters, extra_time)

    def _execute(self, sql: str, parameters: Sequence[Any] = (), extra_time: float = 0) -> list[Row]:
        try:
            return self._session.execute(sql, parameters, extra_time)
        except RefusedEarlier:
            self._one_by_one = True
            raise

    def each(self, columns: str, rows: Sequence[Row], sql: str, *parameters: Any) -> list[Row]:
        if not rows:
            return []
        if len(rows) == 1:
            size = sum(map(length_hint, rows[0]))
            return self._perform(_with_row(columns, sql), (*rows[0], *parameters), size / _SLOWEST)
        arrays = _as_arrays(columns, rows) if len(rows) <= _MOST_ROWS else None
        if arrays is None or (size := sum(map(len, arrays))) > _MOST_BYTES:
            halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            return [row for half in halves for row in self.each(columns, half, sql, *parameters)]
        return self._perform(_with_rows(columns, sql), (*arrays, *parameters), size / _SLOWEST)

    def gather(self, columns: str, rows: list[Row], sql: str, *parameters: Any) -> None:
        super().gather(columns, rows, sql, *parameters)
        if not self._defers:
            self._run_gathered()

    def run_by_commit(self, sql: str, *parameters: Any) -> list[Row]:
        if self._with_commit:
            return self.run(sql, *parameters)
        self._with_commit = _translate(sql), parameters, (rows := list[Row]())
        return rows

    def ids(self, ids: Collection[int]) -> str:
        return _array(ids)

    def newest_ids(self, key: str) -> str:
        # Given `key = ...`, PostgreSQL may walk the primary key through every job, for the sake of its order.
        between = f"({key}, id) > (r.{key}, r.above) AND ({key}, id) < (r.{key}, r.below)"
        return f"{between} ORDER BY {key} DESC, id DESC"

    def begin(self) -> None:
        """Waits for as long as the lock is with a node that is at work."""
        while True:
            try:
                self._begin_once(lambda: self.run("SELECT 1"))
                return
            except LockTimeout:
                self.rollback()
                if not self._execute(_EVICT_SILENT_HOLDER):
                    raise

    def begin_with(self, columns: str, rows: Sequence[Row], sql: str, *parameters: Any) -> list[Row]:
        try:
            return self._begin_once(lambda: self.each(columns, rows, sql, *parameters))
        except LockTimeout:
            # The writers' lock is worth waiting for, and a lock on a table is not. Separate steps tell which.
            self.rollback()
            return super().begin_with(columns, rows, sql, *parameters)

    def _begin_once(self, first_query: Callable[[], list[Row]]) -> list[Row]:
        self._session.send("BEGIN")
        self._session.send(_TAKE_THE_LOCK)
        rows = first_query()
        self._defers = not self._one_by_one
        return rows

    def begin_reading(self) -> None:
        begin, was_open = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", self._session.is_open
        try:
            self._execute(begin)
        except StoreError:
            if not was_open:
                raise
            self._execute(begin)  # The server had closed the connection while it was idle.

    def commit(self, sync: bool = False, notify: bool = False) -> None:
        self._run_gathered()
        wanted: list[Row] | None = None
        if self._with_commit:
            (sql, parameters, wanted), self._with_commit = self._with_commit, None
            self._session.send(sql, parameters)
        if notify:
            self._session.send(f"NOTIFY tasklets, '{self._name}'")
        self._defers = self._one_by_one = False
        try:
            rows = self._execute("COMMIT")
            if wanted is not None:
                wanted.extend(rows)
        except (RefusedEarlier, LockTimeout):
            raise
        except StoreError as error:
            raise CommitUnknown(str(error)) from None

    def rollback(self) -> None:
        self._defers, self._gathered, self._with_commit = False, None, None
        self._session.drop_unsent()
        if self._session.in_transaction:
            with suppress(StoreError):  # The end of the connection rolls back too.
                self._execute("ROLLBACK")

    def tables(self) -> list[str]:
        if not self.run("SELECT 1 FROM pg_namespace WHERE nspname = 'tasklets'"):
            self.run("CREATE SCHEMA tasklets")
        return self.column("SELECT CAST(tablename AS TEXT) FROM pg_tables WHERE schemaname = 'tasklets'")

    def reclaim(self) -> bool:
        return False  # A vacuum makes the space free for reuse.

    def is_under_way(self, transaction: str) -> bool:
        status = self.value("SELECT pg_xact_status(CAST(CAST(? AS TEXT) AS XID8))", transaction)
        return bool(status == "in progress")

    def size(self) -> int:
        return int(
            self.value(
                "SELECT sum(pg_total_relation_size(oid)) FROM pg_class"
                " WHERE relkind = 'r' AND relnamespace = CAST('tasklets' AS regnamespace)"
            )
        )

    def look_after(self) -> None:
        threading.Thread(
            target=keep_vacuumed, args=(self._url, self._closed), name="vacuum", daemon=True
        ).start()

    def listen(self, on_change: Callable[[], None]) -> None:
        def keep_listening() -> None:
            session = Session(self._url)
            while not self._closed.is_set():
                try:
                    session.execute("LISTEN tasklets")  # Repeating it after a lull tests the connection.
                    while not self._closed.is_set() and (senders := session.notices(timeout=10)):
                        if set(senders) != {self._name}:
                            on_change()
                except StoreError:
                    self._closed.wait(0.5)
            session.close()

        threading.Thread(target=keep_listening, name="store listener", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._session.close()


@lru_cache(maxsize=1000)
def _gives_rows(sql: str) -> bool:
    return "RETURNING" in sql or not re.search(r"(^|\) )(INSERT|UPDATE|DELETE) ", sql)


@lru_cache(maxsize=1000)
def _translate(sql: str) -> str:
    sql = re.sub(r"IN \[(SELECT.*?)\]", r"= ANY(ARRAY(\1))", sql, flags=re.DOTALL)
    sql = sql.replace("IN [?]", "= ANY(CAST(? AS BIGINT[]))")
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


@lru_cache(maxsize=1000)
def _parsed(columns: str) -> list[tuple[str, str]]:
    """Each column's name, and its type in PostgreSQL's words."""
    return [(name, _TYPES.get(kind, kind)) for name, kind in map(str.split, columns.split(","))]


@lru_cache(maxsize=1000)
def _with_row(columns: str, sql: str) -> str:
    fields = ", ".join(f"CAST(? AS {kind}) AS {name}" for name, kind in _parsed(columns))
    return f"WITH r AS (SELECT {fields}) {sql}"


@lru_cache(maxsize=1000)
def _with_rows(columns: str, sql: str) -> str:
    fields = ", ".join(f"{_UNPACK[kind]} AS {name}" for name, kind in _parsed(columns))
    return f"WITH r AS (SELECT {fields}) {sql}"


def _as_arrays(columns: str, rows: Sequence[Row]) -> list[str]:
    return [
        msgspec.json.encode(values).decode() if kind == "TEXT" else _array(values)
        for (_, kind), values in zip(_parsed(columns), zip(*rows, strict=True), strict=True)
    ]


def _array(values: Collection[Any]) -> str:
    """For numbers, NULL and base64, PostgreSQL writes an array as JSON does, but in curly brackets."""
    return f"{{{msgspec.json.encode(values).decode()[1:-1]}}}"
