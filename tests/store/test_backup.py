import gzip
import json
import os
import stat
import time
import tracemalloc
from contextlib import closing

import pytest

from tasklet_container import InvalidInput
from tasklet_container.model.tasklets import QueueBinding, Tasklet
from tasklet_container.store import backup, descriptions, owners, schema
from tasklet_container.store.catalog import Lane
from tasklet_container.store.database import open_database
from tests.store.conftest import Store
from tests.store.full_store import KEPT, assert_whole, fill

SAMPLE = KEPT / "format-1.db.gz"


def run_store(rig, *words, code=0):
    done = rig.run("tasklets", "store", *words)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def contents(address):
    with closing(open_database(str(address))) as db:
        return {table: sorted(db.run(f"SELECT * FROM {table}"), key=repr) for table in schema.TABLES}


def test_a_running_store_moves_to_postgres_whole(make_rig, postgres, tmp_path):
    source, target = make_rig(), make_rig(url := postgres.new_database())
    fill(source)
    run_store(source, "backup", file := tmp_path / "jobs.backup")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert f"pid {source.process.pid}" in run_store(source, "restore", file, "--force", code=12)
    run_store(target, "restore", file)
    assert_whole(target)
    refusal = run_store(make_rig(url), "restore", file, "--force", code=12)
    assert f":{target.process.pid}. Stop every node" in refusal and "hunter2" not in refusal


def test_every_row_comes_back_from_postgres_in_bounded_memory(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(backup, "_PAGE_BYTES", 256 << 10)
    state, url = str(tmp_path), postgres.new_database()
    first, last = f"{state}/first.db", f"{state}/last.db"
    backup.restore(str(SAMPLE), first, state, False)
    with closing(open_database(first)) as db:
        chunks = [(900, 1, at, b"%d" % at) for at in range(2500)] + [
            (901, 1, at, bytes(1 << 17)) for at in range(96)
        ]
        db.each("a INT, b INT, c INT, d BLOB", chunks, "INSERT INTO logs SELECT * FROM r")
        db.run("INSERT INTO seen_files VALUES ('/default/demo.take', x'ff', 1, 2)")
        backup.write(db, f"{state}/out")
    tracemalloc.start()
    backup.restore(f"{state}/out", url, state, False)
    with closing(open_database(url)) as db:
        assert db.column("SELECT watcher FROM seen_files") == [f"{os.uname().nodename}/default/demo.take"]
        backup.write(db, f"{state}/back")
    backup.restore(f"{state}/back", last, state, False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 << 20
    assert contents(last) == contents(first)
    assert sorted(os.listdir(state)) == ["back", "first.db", "last.db", "out"]


def test_a_backup_holds_one_moment_of_a_store_that_is_being_written(postgres, tmp_path, monkeypatch):
    backup.restore(str(SAMPLE), url := postgres.new_database(), str(tmp_path), False)
    before, pages = contents(url), backup._pages
    with closing(open_database(url)) as db, closing(open_database(url)) as writer:

        def written_meanwhile(source, table, layout):
            yield from pages(source, table, layout)
            writer.run("DELETE FROM logs")

        monkeypatch.setattr(backup, "_pages", written_meanwhile)
        backup.write(db, f"{tmp_path}/out")
    backup.restore(f"{tmp_path}/out", f"{tmp_path}/copy.db", str(tmp_path), False)
    assert contents(tmp_path / "copy.db") == before != contents(url)


def test_a_store_with_data_is_replaced_only_by_force_and_then_kept(store_url, tmp_path, monkeypatch):
    address, state = store_url or f"{tmp_path}/store.db", str(tmp_path)
    backup.restore(str(SAMPLE), address, state, False)
    with closing(open_database(address)) as db:
        db.run("INSERT INTO queues VALUES ('precious', 0)")
    before = contents(address)
    with pytest.raises(InvalidInput, match=r"holds data \(\d+ jobs\). With --force"):
        backup.restore(str(SAMPLE), address, state, False)
    whole = SAMPLE.read_bytes()
    flipped = whole[:-8] + bytes([whole[-8] ^ 1]) + whole[-7:]
    for bad in (
        b"",
        b"text",
        gzip.compress(b"text"),
        whole[:-50],
        flipped,
        gzip.compress(b"SQLite format 3\0?"),
    ):
        (tmp_path / "bad").write_bytes(bad)
        with pytest.raises(InvalidInput, match=r"bad is (not a whole backup|damaged)"):
            backup.restore(f"{state}/bad", address, state, True)
    if store_url:
        pages = backup._pages

        def cut_off(db, table, layout):
            if table == "cursors" and not db.shared:
                raise KeyboardInterrupt
            return pages(db, table, layout)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(backup, "_pages", cut_off)
            backup.restore(str(SAMPLE), address, state, True)
    assert contents(address) == before
    kept = backup.restore(str(SAMPLE), address, state, True).kept
    assert ("precious", 0) not in contents(address)["queues"]
    backup.restore(kept, address, state, True)
    assert contents(address) == before


def test_a_damaged_store_is_neither_backed_up_nor_destroyed(local_rig):
    assert "no container has run" in run_store(local_rig, "backup", "out", code=16)
    local_rig.write(".tasklets/store.db", damaged := "not a database" * 100)
    assert "is damaged" in run_store(local_rig, "backup", "out", code=12)
    assert not list(local_rig.home.glob("*out*")) + list(local_rig.home.glob(".backup*"))
    assert "--force" in run_store(local_rig, "restore", SAMPLE, code=12)
    answer = json.loads(run_store(local_rig, "restore", SAMPLE, "--force", "--json"))
    assert local_rig.read(answer["kept"]) == damaged
    assert len(contents(local_rig.home / ".tasklets/store.db")["jobs"]) == answer["jobs"] > 0
    assert "already exists" in run_store(local_rig, "backup", "tasklets.yaml", code=16)


def test_a_restore_repeats_no_at_most_once_job_that_a_later_start_may_have_run(store, tmp_path):
    store.now = time.time()
    node = store.write(owners.add, "node", "n", 1)
    job = store.submit("pay")
    store.write(
        lambda tx: descriptions.save(tx, "default", "demo", [Tasklet("demo.pay", "demo", at_most_once=True)])
    )
    store.write(owners.release, node, "it stopped")
    backup.write(store.db, f"{tmp_path}/stopped")
    store.write(owners.release, store.write(owners.add, "node", "n", 1), "it stopped")
    store.close()
    assert backup.restore(f"{tmp_path}/stopped", store.address, str(tmp_path), True).interrupted == 1
    with closing(Store(store.address)) as copy:
        assert (copy.job(job).state, copy.submit()) == ("failed", job + 1)


def test_a_restore_gives_out_no_id_again_and_repeats_no_at_most_once_job(store, tmp_path):
    def restored(name, into=None):
        address = into or f"{tmp_path}/{name}.db"
        return backup.restore(f"{tmp_path}/{name}", address, str(tmp_path), True).interrupted, Store(address)

    store.now = time.time()
    pay = Tasklet("demo.pay", "demo", at_most_once=True, queues=(QueueBinding("bills"),))
    store.write(descriptions.save, "default", "demo", [pay])
    jobs = [store.submit("pay"), store.submit(Lane("", "", "queue", "bills", "gas"))]
    jobs += [store.submit("pay", delay=86400), store.submit()]
    backup.write(store.db, f"{tmp_path}/stopped")
    node = store.write(owners.add, "node", "n", 1)
    backup.write(store.db, f"{tmp_path}/running")
    store.write(owners.release, node, "it stopped")
    later = store.submit()
    store.close()

    for name, into, failed, next_id in (
        ("stopped", None, 0, later),
        ("stopped", store.address, 2, later + 1),
        ("running", None, 2, later + 1_000_000_000),
    ):
        interrupted, copy = restored(name, into)
        with closing(copy):
            assert [copy.job(job).state for job in jobs] == ["failed"] * failed + ["queued"] * (4 - failed)
            assert (interrupted, copy.submit()) == (failed, next_id)
