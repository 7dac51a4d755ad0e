"""The default store: one SQLite file."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from math import inf
from typing import Any, NamedTuple

import apsw
import msgspec

from .database import CommitUnknown, Database, Row, StoreAway, StoreError

_TROUBLE = (
    apsw.BusyError, apsw.FullError, apsw.IOError, apsw.CorruptError, apsw.NotADBError, apsw.CantOpenError,
    apsw.ReadOnlyError, apsw.LockedError, apsw.ProtocolError,
)  # fmt: skip
_TYPES = {"KEY": "INTEGER PRIMARY KEY", "INT": "INTEGER", "CLUSTERED": "WITHOUT ROWID", "ROOMY": ""}
_FEW_ROWS, _MOST_ROWS = 16, 256
_PAGE = 4096
#: SQLite starts its write-ahead log over after about 1,000 pages.
_USUAL_WAL = 1024 * _PAGE
#: With less free than this, a disk counts as full.
_LEAST_FREE = 256 << 10
#: The error for each store in which this process has met damage. Such a store is not written to again.
_damage: dict[str, str] = {}
_sync = getattr(os, "fdatasync", os.fsync)


class Column(NamedTuple):
    name: str
    #: In the schema's words, which `each` takes.
    type: str
    is_in_key: bool


class Sqlite(Database):
    shared = False
    clock = "NULL"

    def __init__(self, path: str) -> None:
        self.label = path
        self.types = _TYPES
        self._wal: int | None = None
        self._shrinks_after_commit = False
        if not os.path.exists(path):
            _damage.pop(path, None)
        try:
            if not os.path.exists(path):
                os.close(os.open(path, os.O_CREAT, 0o600))
            elif not os.path.getsize(path) and os.path.exists(wal := f"{path}-wal") and os.path.getsize(wal):
                # SQLite would take it for a new database, and delete the log.
                raise apsw.CorruptError("it is empty, but its write-ahead log is not")
            self._connection = apsw.Connection(path, statementcachesize=500)
        except (OSError, *_TROUBLE) as error:
            raise self._explain(error) from None
        self._wal_path = f"{self._connection.filename}-wal"
        self._connection.set_busy_timeout(250)
        # Without this, a statement with a parameter in its LIMIT would be compiled anew for each call.
        self._connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
        self._execute = self._connection.cursor().execute
        try:
            self._configure()
        except StoreError:
            self.close()
            raise

    def _configure(self) -> None:
        if not self.value("PRAGMA page_count"):
            self.run("PRAGMA auto_vacuum = INCREMENTAL")
        if not (tables := self.tables()) or "lanes" in tables:  # Another program's file is left as it is.
            self.run("PRAGMA journal_mode = WAL")
        self.run(
            "PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;"
            "PRAGMA journal_size_limit = 16777216; PRAGMA cache_size = -8000"
        )

    def run(self, sql: str, *parameters: Any) -> list[Row]:
        if self._gathered:
            if sql.startswith("ROLLBACK TO"):
                self._gathered = None  # They came after the savepoint, whose statement ran the earlier ones.
            self._run_gathered()
        try:
            return self._execute(_translate(sql), parameters).fetchall()
        except _TROUBLE as error:
            raise self._explain(error) from None

    def each(self, columns: str, rows: Sequence[Row], sql: str, *parameters: Any) -> list[Row]:
        if len(rows) == 1:
            return self.run(_with_rows(columns, 1, sql), *rows[0], *parameters)
        found: list[Row] = []
        at = 0
        while left := len(rows) - at:
            # Powers of two keep the prepared statements few. A small round saves more by one statement.
            count = left if left <= _FEW_ROWS else min(1 << (left.bit_length() - 1), _MOST_ROWS)
            values = chain.from_iterable(rows[at : at + count])
            found += self.run(_with_rows(columns, count, sql), *values, *parameters)
            at += count
        return found

    def ids(self, ids: Collection[int]) -> str:
        return msgspec.json.encode(ids).decode()

    def newest_ids(self, key: str) -> str:
        # Given a comparison of pairs, SQLite would not seek by id.
        return f"{key} = r.{key} AND id > r.above AND id < r.below ORDER BY id DESC"

    def begin(self) -> None:
        if self.label in _damage:
            raise StoreError(_damage[self.label])
        self.run("BEGIN IMMEDIATE")

    def begin_reading(self) -> None:
        self.run("BEGIN")

    def commit(self, sync: bool = False, notify: bool = False) -> None:
        self.run("COMMIT")
        if sync:
            self.sync()
        if self._shrinks_after_commit:
            self._shrinks_after_commit = False
            with suppress(StoreError):  # The commit stands, whatever becomes of this.
                self.run("PRAGMA wal_checkpoint(PASSIVE)")

    def sync(self) -> None:
        # This is what `synchronous = FULL` does, but that cannot be set once a transaction has begun.
        # SQLite holds no lock on the WAL file, so a second descriptor on it is safe.
        try:
            if self._wal is None:
                self._wal = os.open(self._wal_path, os.O_RDWR)
            _sync(self._wal)
        except OSError as error:
            raise CommitUnknown(str(self._explain(error))) from None

    def rollback(self) -> None:
        self._gathered = None
        if self._connection.in_transaction:
            self.run("ROLLBACK")

    def tables(self) -> list[str]:
        return self.column("SELECT name FROM sqlite_schema WHERE type = 'table'")

    def reclaim(self) -> bool:
        self.run("PRAGMA incremental_vacuum(1000)")
        has_more = bool(self.value("PRAGMA freelist_count"))
        # The file gives up its freed end only at a checkpoint, which an idle store would never reach.
        self._shrinks_after_commit = not has_more
        return has_more

    def size(self) -> int:
        return int(self.value("PRAGMA page_count") * self.value("PRAGMA page_size"))

    def copy_as_file(self, path: str) -> bool:
        self.run("VACUUM INTO ?", path)
        return True

    def columns(self, table: str) -> list[Column]:
        """Those of the primary key come last, in the key's order."""
        rows = self.run("SELECT name, type, pk FROM pragma_table_info(?) ORDER BY pk", table)
        return [Column(name, "INT" if kind == "INTEGER" else kind, bool(pk)) for name, kind, pk in rows]

    def skip_journal(self) -> None:
        """For a scratch file that is thrown away on any failure: each page is written once, with no undo."""
        self.run("PRAGMA journal_mode = OFF")

    def empty_wal(self) -> None:
        """Move all that the write-ahead log holds into the file itself."""
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    def make_room(self) -> None:
        """Pad the write-ahead log to its usual size, as a sync takes twice as long while the file grows.

        SQLite ignores the zeros that follow its last frame.
        """
        if self._free_bytes() < 10 * _USUAL_WAL:
            return
        with suppress(OSError), open(self._wal_path, "ab", 0) as wal:
            # Padding written in one piece would be cached, and later synced, in units larger than a page.
            for _ in range(wal.tell(), _USUAL_WAL, _PAGE):
                wal.write(bytes(_PAGE))

    def _free_bytes(self) -> float:
        with suppress(OSError):
            if (disk := os.statvfs(self.label)).f_blocks:
                return disk.f_bavail * disk.f_frsize
        return inf

    def shortage(self) -> str | None:
        return str(self._explain(apsw.FullError())) if self._free_bytes() < _LEAST_FREE else None

    def close(self) -> None:
        if self.label in _damage:
            self._connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        self._connection.close(force=True)
        if self._wal is not None:
            os.close(self._wal)
            self._wal = None

    def _explain(self, error: Exception) -> StoreError:
        if isinstance(error, apsw.BusyError):
            return StoreAway(f"The store {self.label} is locked by another program")
        if isinstance(error, apsw.FullError):
            return StoreError(f"The disk that holds the store {self.label} is full")
        if isinstance(error, apsw.CorruptError | apsw.NotADBError):
            _damage[self.label] = (
                f"The store {self.label} is damaged ({error}). Stop the container and move the file aside, "
                "with its -wal file. Then start afresh, or run: tasklets store restore FILE"
            )
            return StoreError(_damage[self.label])
        return StoreError(f"The store {self.label} cannot be used: {error}")


@lru_cache(maxsize=1000)
def _translate(sql: str) -> str:
    # After any error the transaction is rolled back, whole or to a savepoint. OR FAIL tells SQLite that it
    # need keep no journal to undo the one statement.
    sql = re.sub(r"(^|\) )(INSERT|UPDATE) (?!OR )", r"\1\2 OR FAIL ", sql, count=1)
    sql = sql.replace("IN [?]", "IN (SELECT value FROM json_each(?))").replace("UNLESS TAKEN", "")
    return re.sub(r"IN \[(.*?)\]", r"IN (\1)", sql, flags=re.DOTALL)


@lru_cache(maxsize=1000)
def _with_rows(columns: str, count: int, sql: str) -> str:
    names = [column.split()[0] for column in columns.split(",")]
    row = f"({','.join('?' * len(names))})"
    return f"WITH r({','.join(names)}) AS (VALUES {','.join([row] * count)}) {sql}"
