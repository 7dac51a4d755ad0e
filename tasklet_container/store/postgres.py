"""The store that several nodes can share. Its tables live in the schema `tasklets`."""

import os
import re
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count
from typing import Any

import msgspec
import psycopg

from ..model.errors import InvalidInput
from ..model.secrets import mask_text
from .database import Database, Row, StoreError

_WRITER_LOCK = 0x7461736B6C657473  # "tasklets"
_TYPES = {"KEY": "BIGINT PRIMARY KEY", "INT": "BIGINT", "REAL": "FLOAT8", "BLOB": "BYTEA", "CLUSTERED": ""}
_TROUBLE = (psycopg.OperationalError, psycopg.InterfaceError, psycopg.InternalError)
# Every query here is meant to walk an index, whatever the statistics of a queue say at the moment.
# The timeouts free the writers' lock from a frozen node, and this node from a stuck server.
_SESSION = """
    SET search_path = tasklets; SET synchronous_commit = off; SET jit = off; SET enable_seqscan = off;
    SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET plan_cache_mode = force_generic_plan; SET lock_timeout = '1s'; SET max_parallel_workers_per_gather = 0
"""
_BEGIN = f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '2s'; SELECT pg_advisory_xact_lock({_WRITER_LOCK})"
_NETWORK: dict[str, Any] = {
    "connect_timeout": 3, "tcp_user_timeout": 5000, "keepalives_idle": 3, "keepalives_interval": 1,
    "application_name": "tasklets", "client_encoding": "UTF8",
}  # fmt: skip


class Postgres(Database):
    shared = True
    clock = "CAST(extract(epoch FROM clock_timestamp()) AS FLOAT8)"

    def __init__(self, url: str) -> None:
        self.label = mask_text(url)
        self.types = _TYPES
        self._url = url
        self._name = os.urandom(8).hex()
        self._cursor: psycopg.RawCursor[Row] | None = None
        self._closed = threading.Event()

    def _connect(self) -> psycopg.Connection[Row]:
        try:
            options: dict[str, Any] = _NETWORK | psycopg.conninfo.conninfo_to_dict(self._url)
        except psycopg.ProgrammingError:
            # The library's message may quote the password.
            raise StoreError("store: is not a PostgreSQL URL; percent-encode odd characters in it") from None
        return psycopg.connect(**options, autocommit=True, prepare_threshold=1)

    def _execute(self, sql: str, parameters: Sequence[Any] | None = None) -> list[Row]:
        try:
            if self._cursor is None:
                self._cursor = psycopg.RawCursor(self._connect())
                self._cursor.execute(_SESSION, prepare=False)
            plain = parameters is None
            cursor = self._cursor.execute(sql, parameters, prepare=False if plain else None, binary=not plain)
            return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []
        except psycopg.DataError as error:
            raise InvalidInput(f"The store cannot hold that value: {str(error).splitlines()[0]}") from None
        except (*_TROUBLE, psycopg.errors.InsufficientPrivilege) as error:
            self._disconnect()
            cause = mask_text(str(error).splitlines()[0])
            raise StoreError(f"The store {self.label} cannot be used: {cause}") from None

    def run(self, sql: str, *parameters: Any) -> list[Row]:
        return self._execute(_translate(sql), parameters)

    def each(self, columns: str, rows: Sequence[Row], sql: str, *parameters: Any) -> list[Row]:
        if not rows:
            return []
        # One JSON text is far quicker to build than an array for each column.
        return self.run(_with_rows(columns, sql), msgspec.json.encode(rows).decode(), *parameters)

    def ids(self, ids: Collection[int]) -> str:
        return f"{{{msgspec.json.encode(ids).decode()[1:-1]}}}"

    def begin(self) -> None:
        self._execute(_BEGIN)

    def begin_reading(self) -> None:
        self._execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def commit(self, sync: bool = False, notify: bool = False) -> None:
        self._execute(
            ("SET LOCAL synchronous_commit = on;" if sync else "")
            + (f"NOTIFY tasklets, '{self._name}';" if notify else "")
            + "COMMIT"
        )

    def rollback(self) -> None:
        if self._cursor is not None:
            self._execute("ROLLBACK")

    def tables(self) -> list[str]:
        if not self.run("SELECT 1 FROM pg_namespace WHERE nspname = 'tasklets'"):
            self.run("CREATE SCHEMA tasklets")
        return self.column("SELECT CAST(tablename AS TEXT) FROM pg_tables WHERE schemaname = 'tasklets'")

    def reclaim(self) -> bool:
        return False  # Autovacuum does it.

    def size(self) -> int:
        return int(
            self.value(
                "SELECT sum(pg_total_relation_size(oid)) FROM pg_class"
                " WHERE relkind = 'r' AND relnamespace = CAST('tasklets' AS regnamespace)"
            )
        )

    def listen(self, on_change: Callable[[], None]) -> None:
        def keep_listening() -> None:
            while not self._closed.is_set():
                with suppress(*_TROUBLE), self._connect() as connection:
                    connection.execute("LISTEN tasklets")
                    on_change()
                    for notice in connection.notifies():
                        if self._closed.is_set():
                            return
                        if notice.payload != self._name:
                            on_change()
                self._closed.wait(0.5)

        threading.Thread(target=keep_listening, name="store listener", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._disconnect()

    def _disconnect(self) -> None:
        if self._cursor is not None:
            self._cursor.connection.close()
            self._cursor = None


@lru_cache(maxsize=1000)
def _translate(sql: str) -> str:
    sql = re.sub(r"IN \[(SELECT.*?)\]", r"= ANY(ARRAY(\1))", sql, flags=re.DOTALL)
    sql = sql.replace("IN [?]", "= ANY(CAST(? AS BIGINT[]))")
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


@lru_cache(maxsize=1000)
def _with_rows(columns: str, sql: str) -> str:
    names, fields = [], []
    for index, column in enumerate(columns.split(",")):
        name, kind = column.split()
        names.append(name)
        field = f"e->>{index}"
        fields.append(
            f"decode({field}, 'base64')" if kind == "BLOB" else f"CAST({field} AS {_TYPES.get(kind, kind)})"
        )
    source = f"SELECT {', '.join(fields)} FROM jsonb_array_elements(CAST(? AS JSONB)) e"
    return f"WITH r({', '.join(names)}) AS MATERIALIZED ({source}) {sql}"
