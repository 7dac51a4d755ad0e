import asyncio
import json
import logging
import random
import time
from contextlib import closing

import apsw

from tasklet_container.container import logbook
from tasklet_container.store.database import open_database
from tasklet_container.store.listing import merged
from tests.support.rig import until

PLUGIN = """
@tasklet
def noisy(size: int = 0, **more):
    print("x" * size)
    return size

@tasklet(retries=1, backoff="1ms")
def fail(monitor: Monitor):
    print("attempt", monitor.attempt)
    raise ValueError("boom")

@tasklet
def once():
    pass
"""


def start(rig, keep):
    rig.settings(f"keep: {keep}")
    rig.plugin("work", PLUGIN)
    return rig.start()


def prune(container):
    return container.tasklet("housekeeping.prune", profile="system").call()["pruned"]


def kept(container, **filters):
    return sorted(job.id for job in container.jobs(profile="default", limit=None, **filters))


def test_the_store_and_its_wal_settle_under_thousands_of_noisy_runs(local_rig):
    container = start(local_rig, "{bytes: 1MB}")
    only_run = container.tasklet("once").submit().wait()
    queued = container.tasklet("noisy").options(delay="1h").submit()
    state = local_rig.home / ".tasklets"

    def shrinks():
        prune(container)
        return (state / "store.db").stat().st_size < 2_000_000

    for _ in range(2):
        container.tasklet("noisy").submit_many([{"size": 10_000}] * 900).wait()
        until(shrinks)  # A reader that is under way puts it off until the next prune.
        assert (state / "store.db-wal").stat().st_size <= 16 << 20
        last = max(
            container.jobs(tasklet="noisy", states="succeeded", limit=900), key=lambda job: job.finished_at
        )
        assert len(last.log()) > 10_000
    assert (only_run.refresh().state, queued.refresh().state) == ("succeeded", "queued")
    assert container.request("metrics")["tasklets"], "the totals outlive the jobs"


def test_the_archive_has_every_pruned_job_whole_and_a_failure_to_write_it_deletes_nothing(rig):
    container = start(rig, "{jobs: 0, archive: history}")
    large = container.tasklet("noisy").submit(5, text="y" * 50_000, password="hunter2-pw").wait()
    failed = container.tasklet("fail").submit().wait()
    for _ in range(20):
        container.tasklet("noisy").call()
    container.tasklet("fail").submit().wait()
    before, obstacle = kept(container), rig.write("history", "")
    refused = container.tasklet("housekeeping.prune", profile="system").submit().wait()
    assert f"keep.archive ({obstacle}) cannot be written" in refused.error["message"]
    assert kept(container) == before

    obstacle.unlink()
    prune(container)
    [file] = (rig.home / "history").iterdir()
    lines = map(json.loads, file.read_text().splitlines())
    archived = {job["id"]: job for job in lines if job["profile"] == "default"}
    assert sorted([*archived, *kept(container)]) == before and len(archived) == 21
    assert archived[large.id]["arguments"]["more"] == {"text": "y" * 50_000, "password": "********"}
    assert [run["log"][:9] for run in archived[failed.id]["runs"]] == ["attempt 1", "attempt 2"]
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_flood_of_jobs_is_pruned_without_waiting_for_the_schedule(local_rig):
    container = start(local_rig, "{jobs: 100}")
    queue = container.queue("flood", create=True)
    for _ in range(13):
        queue.add_many([0] * 100)
    container.request("cancel", queue="flood")

    def is_pruned():
        container.tasklet("once").call()  # Only a busy container looks.
        return queue.counts.cancelled <= 100

    until(is_pruned)
    assert container.jobs(profile="system")[0].asked_by == "keep.jobs"


def test_old_history_is_folded_into_hours_and_keeps_its_totals(rig):
    container = start(rig, "{}")
    first = (int(time.time()) // 3600 - 48) * 60
    with closing(open_database(rig.store or str(rig.home / ".tasklets/store.db"))) as db:
        db.begin()
        for minute in (first - 50_000, first, first + 1, first + 59, first + 61):
            db.run("INSERT INTO history VALUES (?, 'default', 'failed', 2)", minute)
        db.commit()
        prune(container)
        rows = db.run("SELECT minute, n FROM history WHERE profile = 'default' ORDER BY minute")
    assert rows == [(first, 6), (first + 60, 2)]


def test_restarts_do_not_put_off_the_prune(local_rig):
    container = start(local_rig, "{}")
    until(lambda: container.request("info", profile="system", tasklet="prune")["schedules"])
    local_rig.stop()
    store = apsw.Connection(str(local_rig.home / ".tasklets/store.db"))
    store.execute("UPDATE cursors SET anchor = anchor - 601, latest = latest - 601")
    store.close()
    local_rig.start()
    until(lambda: container.jobs(profile="system", states="succeeded"))


def test_the_containers_log_rotates_and_keeps_a_bounded_number_of_files(tmp_path, monkeypatch):
    monkeypatch.setattr(logbook, "FILE_SIZE", 2000)

    async def write():
        book = logbook.Logbook()
        book.open(str(tmp_path / "container.log"), echo=False)
        for number in range(300):
            book.emit(logging.makeLogRecord({"msg": f"line {number}", "levelname": "INFO", "levelno": 20}))
        until(lambda: any("line 299" in _read(file) for file in tmp_path.iterdir()))
        book.close()

    asyncio.run(write())
    assert len(sizes := [file.stat().st_size for file in tmp_path.iterdir()]) == 4 and max(sizes) <= 2000


def _read(file):
    try:
        return file.read_text()
    except FileNotFoundError:  # It was being rotated.
        return ""


def test_merging_parts_finds_the_very_newest_however_uneven_they_are():
    chance = random.Random(6)
    for _ in range(200):
        parts, limit = [[] for _ in range(chance.randint(1, 30))], chance.randint(1, 200)
        weights = [chance.random() ** 6 for _ in parts]
        ids = sorted(range(chance.randrange(600)), reverse=True)
        for job in ids:
            chance.choices(parts, weights)[0].append(job)

        def read(some, each, parts=parts):
            return [(job, part) for (part,) in some for job in parts[part][:each]]

        assert merged(read, [(part,) for part in range(len(parts))], limit) == ids[:limit]
