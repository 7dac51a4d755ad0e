import gzip
from contextlib import closing
from pathlib import Path
from time import time

import psycopg
import pytest

from tasklet_container.store import backup, schema
from tasklet_container.store.database import StoreError, open_database
from tasklet_container.store.writer import Writer
from tests.store.full_store import KEPT, assert_whole

#: The released ones, each written by the release itself.
FORMATS = sorted(int(path.name.split(".")[0].removeprefix("format-")) for path in KEPT.glob("*.db.gz"))


def unpack(version, address):
    """Put a kept store at a SQLite path or a PostgreSQL URL, just as it was written."""
    if address.startswith("postgresql://"):
        with psycopg.connect(address) as connection:
            connection.execute(gzip.decompress((KEPT / f"format-{version}.sql.gz").read_bytes()))
    else:
        Path(address).parent.mkdir(exist_ok=True)
        Path(address).write_bytes(gzip.decompress((KEPT / f"format-{version}.db.gz").read_bytes()))
    return address


def layout(db):
    """Columns in order, since some statements rely on it, and indexes."""
    if db.shared:
        return db.run(
            "SELECT table_name || '.' || column_name || ' ' || data_type || ' ' || is_nullable"
            " || coalesce(column_default, '') FROM information_schema.columns WHERE table_schema = 'tasklets'"
            " ORDER BY table_name, ordinal_position"
        ) + db.run("SELECT indexdef FROM pg_indexes WHERE schemaname = 'tasklets' ORDER BY 1")
    tables = sorted(db.run("SELECT name, wr FROM pragma_table_list WHERE schema = 'main'"))
    columns = [(table, db.run("SELECT * FROM pragma_table_info(?)", table[0])) for table in tables]
    return columns + db.run("SELECT name, sql FROM sqlite_schema WHERE type = 'index' ORDER BY name")


def prepared_layout(address):
    with closing(open_database(address)) as db:
        schema.prepare(db)
        return layout(db), db.value("SELECT version FROM meta")


@pytest.mark.parametrize("version", FORMATS)
def test_a_store_of_each_format_opens_whole(rig, version):
    address = unpack(version, rig.store or f"{rig.home}/.tasklets/store.db")
    with closing(open_database(address)) as db:
        runs_charted = db.value("SELECT sum(n) FROM history")
        schema.prepare(db)
        assert db.value("SELECT sum(n) FROM history") == runs_charted > 0
    assert_whole(rig)


@pytest.mark.parametrize("version", FORMATS)
def test_a_backup_of_each_format_restores_whole(rig, version):
    done = rig.run("tasklets", "store", "restore", KEPT / f"format-{version}.db.gz")
    assert done.returncode == 0, done.stderr
    assert_whole(rig)


@pytest.mark.parametrize("version", FORMATS)
def test_migrations_equal_the_fresh_schema(new_address, version):
    """If this fails, TABLES or INDEXES has changed without the same change in MIGRATIONS."""
    assert prepared_layout(unpack(version, new_address("old"))) == prepared_layout(new_address("new"))


def test_a_store_whose_tables_are_all_published_upgrades_and_takes_writes(postgres):
    with closing(open_database(unpack(1, postgres.new_database()))) as db:
        db.run("CREATE PUBLICATION p FOR ALL TABLES")
        schema.prepare(db)
        assert Writer(db, time, 10).transact(lambda tx: tx.serials())
        for table in db.tables():
            db.run(f"DELETE FROM {table}")  # PostgreSQL refuses this for a table with no primary key.


@pytest.fixture
def new_address(store_url, request, tmp_path):
    if store_url:
        return lambda name: request.getfixturevalue("postgres").new_database()
    return lambda name: str(tmp_path / name)


def test_a_migration_is_applied_whole_to_stores_and_to_backups(new_address, tmp_path, monkeypatch):
    old, restored, fresh = map(new_address, ("old", "restored", "fresh"))
    kept, newer = str(KEPT / "format-1.db.gz"), str(tmp_path / "newer.backup")
    jobs = backup.restore(kept, old, str(tmp_path), force=False).jobs
    before, steps = prepared_layout(old), schema.MIGRATIONS
    step = ("ALTER TABLE history ADD COLUMN note BLOB", "CREATE INDEX history_by_note ON history (note)")

    monkeypatch.setattr(schema, "MIGRATIONS", [*steps, (*step, "SELECT no_such_column FROM meta")])
    with pytest.raises(Exception, match="no_such_column"):
        prepared_layout(old)
    monkeypatch.undo()
    assert prepared_layout(old) == before

    monkeypatch.setattr(schema, "MIGRATIONS", [*steps, step])
    monkeypatch.setitem(
        schema.TABLES, "history", schema.TABLES["history"].replace("PRIMARY", "note BLOB, PRIMARY")
    )
    monkeypatch.setattr(schema, "INDEXES", (*schema.INDEXES, "INDEX history_by_note ON history (note)"))
    assert backup.restore(kept, restored, str(tmp_path), force=False).jobs == jobs
    assert prepared_layout(old) == prepared_layout(restored) == prepared_layout(fresh) != before
    with closing(open_database(old)) as db:
        assert backup.write(db, newer) == jobs

    monkeypatch.undo()
    refusal = f"has format {schema.version() + 1}, and this program reads up to {schema.version()}. Upgrade"
    with pytest.raises(StoreError, match=refusal):
        prepared_layout(old)
    with pytest.raises(ValueError, match=f"newer.backup {refusal}"):
        backup.restore(newer, new_address("other"), str(tmp_path), force=True)
