"""The store that several nodes can share. Its tables live in the schema `tasklets`."""

import os
import re
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count
from operator import length_hint
from typing import Any, TypeVar

import msgspec
from psycopg.errors import NotNullViolation

from .database import CommitUnknown, Database, NeedsExclusive, Row, StoreError
from .postgres_pipeline import SILENCE
from .postgres_session import LockTimeout, RefusedEarlier, Session
from .postgres_vacuum import keep_vacuumed

T = TypeVar("T")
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
_SHARE_THE_LOCK = f"SELECT pg_advisory_xact_lock_shared({WRITERS_LOCK})"
#: The tables that a concurrent transaction may write to. A write to any other makes it an exclusive one.
_CONCURRENT_TABLES = {
    "jobs", "large_arguments", "runs", "logs", "steps", "tallies", "receipts", "measures", "history",
}  # fmt: skip
# Ends the session of a node that holds the writers' lock, keeps the server waiting, and has sent nothing on
# any connection for a while. A live node renews its lease at least once a second. With
# `track_activities = off` that cannot be seen, and the holder is left to its idle timeout.
# The query gives a row, unless the lock is held by another program.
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
        self.label, self.types = self._session.label, _TYPES
        #: Sent with each notification, so that this node can ignore its own.
        self._name = os.urandom(8).hex()
        self._closed = threading.Event()

    def run(self, sql: str, *parameters: Any) -> list[Row]:
        if sql.startswith("SAVEPOINT"):
            # From here on, a refusal must reach the code that caused it, which can then roll back to here.
            self.require_exclusive()
            self._run_gathered()
            self._defers = False
        return self._perform(sql, parameters)

    def _perform(self, sql: str, parameters: Sequence[Any], extra_time: float = 0) -> list[Row]:
        if self._gathered:
            self._run_gathered()
        table, translated = _table_written_by(sql), _translate(sql, self.is_concurrent)
        if table and table not in _CONCURRENT_TABLES:
            self.require_exclusive()
        if self._defers and table and "RETURNING" not in sql and self._session.has_room:
            return self._session.send(translated, parameters, extra_time)
        return self._execute(translated, parameters, extra_time)

    def _execute(self, sql: str, parameters: Sequence[Any] = (), extra_time: float = 0) -> list[Row]:
        try:
            return self._session.execute(sql, parameters, extra_time)
        except RefusedEarlier:
            self._one_by_one = True
            raise
        except (LockTimeout, NotNullViolation):  # The second is how a statement reports a race.
            self.require_exclusive()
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

    def run_soon(self, sql: str, *parameters: Any) -> list[Row]:
        self._run_gathered()
        return self._session.send(_translate(sql, self.is_concurrent), parameters)

    @property
    def round_trip(self) -> float:
        return self._session.round_trip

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

    def begin_with(self, first_reads: Callable[[], T], is_concurrent: bool = False) -> T:
        try:
            return self._begin_once(first_reads, is_concurrent)
        except LockTimeout:
            # The writers' lock is worth waiting for, and a lock on a table is not. Separate steps tell which.
            self.rollback()
            return super().begin_with(first_reads)

    def _begin_once(self, first_reads: Callable[[], T], is_concurrent: bool = False) -> T:
        self.is_concurrent, self.has_needed_exclusive = is_concurrent, False
        self._session.send("BEGIN")
        self._session.send(_SHARE_THE_LOCK if is_concurrent else _TAKE_THE_LOCK)
        found = first_reads()
        self._defers = not self._one_by_one
        return found

    def draw_ids(self, n: int, at_once: bool = False) -> list[Row]:
        run = self.run if at_once else self.run_soon
        return run("SELECT nextval('job_ids') FROM generate_series(1, ?)", n) if n else []

    def draw_later_ids_above(self, last_id: int) -> None:
        self.run_soon("SELECT setval('job_ids', ?)", last_id)

    def make_id_sequence(self) -> None:
        self.run("CREATE SEQUENCE job_ids MINVALUE 0 START 1")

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
        if notify:
            self._session.send(f"NOTIFY tasklets, '{self._name}'")
        self._defers = self._one_by_one = False
        try:
            self._execute("COMMIT")
        except (RefusedEarlier, LockTimeout, NeedsExclusive):
            raise
        except StoreError as error:
            raise CommitUnknown(str(error)) from None
        self.is_concurrent = False

    def rollback(self) -> None:
        self._defers, self._gathered, self.is_concurrent = False, None, False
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

    def listen(self, on_change: Callable[[], None], on_entry: Callable[[], None]) -> None:
        def keep_listening() -> None:
            session = Session(self._url)
            while not self._closed.is_set():
                try:
                    session.execute("LISTEN tasklets")  # Repeating it after a lull tests the connection.
                    while not self._closed.is_set() and (senders := session.notices(timeout=10)):
                        if set(senders) - {self._name, "inbox"}:
                            on_change()
                        if "inbox" in senders:
                            on_entry()
                except StoreError:
                    self._closed.wait(0.5)
            session.close()

        threading.Thread(target=keep_listening, name="store listener", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._session.close()


@lru_cache(maxsize=1000)
def _table_written_by(sql: str) -> str | None:
    found = re.search(r"(?:^|\) )(?:INSERT INTO|UPDATE|DELETE FROM) (\w+)", sql)
    return found[1] if found else None


@lru_cache(maxsize=1000)
def _translate(sql: str, is_concurrent: bool) -> str:
    sql = sql.replace("UNLESS TAKEN", "FOR UPDATE SKIP LOCKED" if is_concurrent else "")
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
