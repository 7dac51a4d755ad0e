"""Backups. Whichever database it came from, a backup is a SQLite store in gzip, whose checksum guards it.

So a backup of an older format is brought up to date by the ordinary migrations.
"""

import gzip
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import accumulate
from tempfile import TemporaryDirectory
from time import strftime, time
from typing import NamedTuple

from ..model.disk import sync_path
from ..model.errors import InvalidInput, Unavailable
from ..model.inbox import FOLDER
from ..model.jobs import Outcome
from . import audit, descriptions, endings, inbox, inbox_files, owners, schema, tokens
from .database import Database, Row, StoreAway, StoreError, open_database
from .sqlite import Column, Sqlite
from .transaction import Transaction
from .writer import Writer

_PAGE_ROWS, _PAGE_BYTES = 2000, 4 << 20
_SQLITE_MARK = b"SQLite format 3\0"
#: A store with no rows in these holds nothing worth keeping: the rest follows from them, or from the plugins.
_PRECIOUS = ("jobs", "kept_values", "controls", "actors", "seen_files", "inbox")
#: For a restore that cannot tell how many jobs were submitted after the backup.
_IDS_SKIPPED = 1_000_000_000


class Restored(NamedTuple):
    jobs: int
    #: Where the store that was replaced can be found.
    kept: str | None
    #: How many `at_most_once` jobs were failed, as they may have run since the backup was made.
    interrupted: int


def write(db: Database, path: str, inbox_folder: str | None = None) -> int:
    """Back up one moment of the store, with the entries in the inbox's files. Returns its count of jobs."""
    folder = os.path.dirname(os.path.abspath(path))
    with TemporaryDirectory(prefix=".backup-", dir=folder) as scratch:
        plain, packed = os.path.join(scratch, "store.db"), os.path.join(scratch, "store.gz")
        # The files are copied first, as a container removes each one once it is in the store.
        has_files = inbox_folder and inbox_files.copy(inbox_folder, scratch)
        _snapshot(db, plain)
        with closing(Sqlite(plain)) as copy:
            if has_files:
                schema.prepare(copy)
                _add_entries(copy, scratch)
            jobs = _jobs(copy)
        with (
            open(plain, "rb") as source,
            open(os.open(packed, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file,
            gzip.GzipFile("store.db", "wb", 1, file) as target,
        ):
            shutil.copyfileobj(source, target)
        _put_in_place(packed, path)
    return jobs


def _add_entries(db: Database, inbox_folder: str) -> None:
    db.begin()
    while inbox_files.collect(db, inbox_folder).has_more:
        pass
    db.commit()


def _snapshot(db: Database, path: str) -> None:
    if not (tables := db.tables()):
        raise InvalidInput(f"The store {db.label} is empty: no container has used it yet")
    found = schema.stored_version(db, tables)
    if db.copy_as_file(path):
        return
    if found < schema.version():
        raise StoreError(
            f"The store {db.label} has the older format {found}. Back it up with the version of "
            "tasklet-container that wrote it, or start a container once to upgrade it."
        )
    with closing(Sqlite(path)) as copy:
        schema.prepare(copy)
        copy.skip_journal()
        db.begin_reading()
        try:
            copy.begin()
            _copy(db, copy, copy.columns)
            copy.commit()
        finally:
            db.rollback()


def _copy(
    source: Database,
    target: Database,
    columns_of: Callable[[str], list[Column]],
    tables: Iterable[str] = schema.TABLES,
) -> None:
    """Replace every row of the target with the source's."""
    for table in tables:
        columns = columns_of(table)
        declared = ", ".join(f"{column.name} {column.type}" for column in columns)
        names = ", ".join(column.name for column in columns)
        target.run(f"DELETE FROM {table}")
        for rows in _pages(source, table, columns):
            target.each(declared, rows, f"INSERT INTO {table} ({names}) SELECT * FROM r")


def _pages(db: Database, table: str, columns: list[Column]) -> Iterator[list[Row]]:
    """A table's rows in the order of its key, which comes last in each row."""
    names = ", ".join(column.name for column in columns)
    if not (keys := [column.name for column in columns if column.is_in_key]):
        yield db.run(f"SELECT {names} FROM {table}")
        return
    blobs = [column.name for column in columns if column.type == "BLOB"]
    size = " + ".join(["0", *(f"coalesce(octet_length({name}), 0)" for name in blobs)])
    key, last = ", ".join(keys), Row()
    while True:
        after = f"WHERE ({key}) > ({', '.join('?' * len(keys))})" if last else ""
        page = f"FROM {table} {after} ORDER BY {key} LIMIT ?"
        if not (sizes := db.column(f"SELECT {size} {page}", *last, _PAGE_ROWS)):
            return
        count = max(sum(total <= _PAGE_BYTES for total in accumulate(sizes)), 1)
        yield (rows := db.run(f"SELECT {names} {page}", *last, count))
        last = rows[-1][-len(keys) :]


def restore(path: str, address: str, state: str, force: bool, entry: audit.Entry | None = None) -> Restored:
    """The caller holds the home's lock. `state` is its state folder, where a replaced store is kept.

    `entry` goes into the restored store's audit trail.
    """
    with TemporaryDirectory(prefix="restore-", dir=state) as scratch:
        plain = os.path.join(scratch, "store.db")
        _unpack(path, plain)
        keep = os.path.join(state, f"replaced-{strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")
        with closing(_opened(path, plain)) as staged:
            jobs = _jobs(staged)
            # The replaced store may have read further in the files, so their entries are in doubt too.
            _add_entries(staged, os.path.join(state, FOLDER))
            interrupted = _allow_for_lost_work(staged, *_counters_of_replaced(address))
            _keep_later_access(staged, address)
            if entry:
                audit.record_apart(staged, entry)
            if not os.path.isabs(address):
                _fit_to_new_store(staged, shared=True)
                with closing(open_database(address)) as db:
                    return Restored(jobs, _replace_rows(staged, db, keep, force), interrupted)
            _fit_to_new_store(staged, shared=False)
        return Restored(jobs, _replace_file(plain, address, keep, force), interrupted)


def _unpack(path: str, plain: str) -> None:
    try:
        with gzip.open(path) as source, open(os.open(plain, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as target:
            if source.read(len(_SQLITE_MARK)) != _SQLITE_MARK:
                raise gzip.BadGzipFile("it holds no store")
            target.write(_SQLITE_MARK)
            shutil.copyfileobj(source, target)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInput(
            f"{path} is not a whole backup made by `tasklets store backup` ({error})"
        ) from None


def _opened(path: str, plain: str) -> Sqlite:
    db = None
    try:
        db = Sqlite(plain)
        schema.stored_version(db, db.tables())
        schema.prepare(db)
    except StoreError as error:
        if db:
            db.close()
        raise InvalidInput(str(error).replace(plain, f"in {path}")) from None
    return db


def _counters_of_replaced(address: str) -> tuple[int, int]:
    """Its last job id and its serial. Zero where there is no store yet, or none that can be read."""
    if os.path.isabs(address) and not os.path.exists(address):
        return 0, 0
    with suppress(StoreError), closing(open_database(address)) as db:
        schema.stored_version(db, db.tables())
        [(pinned, highest, serial)] = db.run("SELECT last_id, (SELECT max(id) FROM jobs), serial FROM meta")
        return max(pinned, highest or 0), serial
    return 0, 0


def _keep_later_access(staged: Sqlite, address: str) -> None:
    """Going back in one store's history must not revive a revoked token, nor erase who did what since.

    The certificate tells that the store which is replaced is a later state of the backup's.
    """
    if os.path.isabs(address) and not os.path.exists(address):
        return
    staged.begin()
    try:
        with suppress(StoreError), closing(open_database(address)) as replaced:
            if (certificate := tokens.certificate(staged)) and certificate == tokens.certificate(replaced):
                _copy(replaced, staged, staged.columns, ("tokens", "audit"))
                staged.commit()
    finally:
        staged.rollback()


def _allow_for_lost_work(staged: Database, last_id_since: int, serial_since: int) -> int:
    """Work may have gone on after the backup was made, and its callers still hold their jobs' ids.

    Returns how many queued jobs were failed, as they may have run since and must not run twice.
    """

    def work(tx: Transaction) -> int:
        was_in_use = bool(owners.nodes(tx.db, tx.now))
        # Each start of a container raises the serial, and may have run jobs without adding any.
        has_gone_on = last_id_since > tx.last_id or serial_since > tx.db.value("SELECT serial FROM meta")
        if not (was_in_use or has_gone_on):  # As in a move to the other database.
            return 0
        tx.last_id = max(tx.last_id, last_id_since) + (_IDS_SKIPPED if last_id_since < tx.last_id else 0)
        tx.pin_last_id()
        # A signal or a child's end can wake a flow long before its time is up.
        waiting = tx.db.column(
            f"SELECT id FROM jobs WHERE state <= {schema.BLOCKED} AND lane IN [?]"
            " AND (coalesce(wake_at, 0) <= ? OR EXISTS (SELECT 1 FROM steps s WHERE s.job = jobs.id"
            " AND s.state = 'waiting' AND s.kind <> 'sleep'))",
            tx.db.ids(_lanes_run_at_most_once(tx)), tx.now,
        )  # fmt: skip
        endings.cancel_queued(tx, dict.fromkeys(waiting, inbox.MAY_HAVE_RUN), Outcome.INTERRUPTED)
        inbox.mark_as_maybe_run(tx.db)
        return len(waiting)

    return Writer(staged, time, 0).transact(work)


def _lanes_run_at_most_once(tx: Transaction) -> list[int]:
    careful = {key: tasklet for key, tasklet in descriptions.load(tx.db).items() if tasklet.at_most_once}
    read = {(binding.queue, binding.topic) for tasklet in careful.values() for binding in tasklet.queues}
    return [
        lane_id
        for lane_id, lane in tx.catalog.lanes.items()
        if (lane.profile, lane.tasklet) in careful or read & {(lane.queue, None), (lane.queue, lane.topic)}
    ]


def _fit_to_new_store(staged: Database, shared: bool) -> None:
    """Release the claims in a backup, whose owners are not coming back, and rename its file triggers."""

    def work(tx: Transaction) -> None:
        for owner in tx.db.column("SELECT id FROM owners"):
            owners.release(tx, owner, "the store was restored from a backup")
        # Only a shared store records on which machine a trigger's files were seen.
        here = f"{os.uname().nodename}/"
        old, new = ("/", here) if shared else (here, "/")
        renaming = new, len(old) + 1, len(old), old
        # Where a file is recorded under both names, the record that is renamed wins.
        tx.db.run(
            "DELETE FROM seen_files WHERE (watcher, path) IN"
            " (SELECT ? || substr(watcher, ?), path FROM seen_files WHERE substr(watcher, 1, ?) = ?)",
            *renaming,
        )
        tx.db.run(
            "UPDATE seen_files SET watcher = ? || substr(watcher, ?) WHERE substr(watcher, 1, ?) = ?",
            *renaming,
        )

    Writer(staged, time, 0).transact(work)


def _replace_rows(staged: Sqlite, db: Database, keep: str, force: bool) -> str | None:
    if db.tables():
        _refuse_if_in_use(db)
    kept = _keep_copy(db, keep, force)
    schema.prepare(db)
    db.begin()
    try:
        _refuse_if_in_use(db)  # Again under the lock, without which no node can join.
        _copy(staged, db, staged.columns)
        db.commit(sync=True)
    finally:
        db.rollback()
    return kept


def _refuse_if_in_use(db: Database) -> None:
    schema.stored_version(db, db.tables())
    if live := [
        node["name"] for node in owners.nodes(db, db.value(f"SELECT {db.clock}")) if not node["silent"]
    ]:
        raise Unavailable(
            f"The store {db.label} is in use by {', '.join(live)}. Stop every node first; "
            "one that was killed counts until its lease is over."
        )


def _keep_copy(db: Database, keep: str, force: bool) -> str | None:
    if not (tables := db.tables()):
        return None
    schema.stored_version(db, tables)
    if not any(db.run(f"SELECT 1 FROM {table} LIMIT 1") for table in _PRECIOUS if table in tables):
        return None
    if not force:
        raise InvalidInput(
            f"The store {db.label} holds data ({_jobs(db):,} jobs). With --force it is replaced, "
            "and a backup of it is kept."
        )
    write(db, f"{keep}.backup")
    return f"{keep}.backup"


def _replace_file(plain: str, store: str, keep: str, force: bool) -> str | None:
    kept = None
    try:
        if os.path.exists(store):
            with closing(Sqlite(store)) as db:
                kept = _keep_copy(db, keep, force)
                db.empty_wal()
    except StoreAway:
        raise
    except StoreError as error:
        if not force:
            raise StoreError(f"{error}\nWith --force it is moved aside, and the backup restored.") from None
        os.rename(store, kept := f"{keep}.db")
    # A log that is left behind would be replayed into the new file.
    for suffix in ("-wal", "-shm"):
        with suppress(FileNotFoundError):
            if suffix == "-wal" and os.path.getsize(store + suffix):
                os.rename(store + suffix, f"{keep}.db{suffix}")
            else:
                os.remove(store + suffix)
    _put_in_place(plain, store)
    return kept


def _put_in_place(file: str, path: str) -> None:
    sync_path(file)
    os.replace(file, path)
    sync_path(os.path.dirname(os.path.abspath(path)))


def _jobs(db: Database) -> int:
    return int(db.value("SELECT count(*) FROM jobs"))
