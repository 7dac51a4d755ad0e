"""A store with some of everything, and the check that it is all there.

When a format is released, keep a store of it for each database with: python -m tests.store.full_store
"""

import gzip
import re
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from tasklet_container.store import schema
from tasklet_container.store.database import open_database
from tests.support.postgres import PostgresServer, find_binaries
from tests.support.rig import Rig, until

KEPT = Path(__file__).parent / "stores"
PLUGIN = """
    @tasklet
    def echo(value, monitor):
        monitor.log("echoing")
        monitor.values["last"] = value
        return value

    @tasklet(retries=1, backoff=0, rate="9/h")
    def fail():
        raise ValueError("no")

    @tasklet
    def hold(monitor):
        monitor.begin("Holding", 2)
        monitor.sleep("1h" if monitor.attempt == 1 else 0)

    @run_every("20ms", times=1)
    @run_every("36500d")
    def tick(): ...

    @tasklet
    def paused(): ...
"""
ODD = {"text": "naïve \u0000 'quoted' 🙂", "float": 0.1 + 0.2, "big": 2**60}


def fill(rig):
    """Leaves the container running, with a job in hand."""
    rig.plugin("demo", PLUGIN)
    container = rig.start()
    echo, paused = container.tasklet("echo"), container.tasklet("paused")
    echo.submit_many([(1,), (2,)]).wait(30)
    echo.options(unique="passed on").submit(0).wait(30)
    echo.options(unique="large").submit("x" * 40_000).wait(30)
    echo.options(unique="succeeded").submit(ODD).wait(30)
    container.tasklet("fail").options(unique="failed").submit().wait(30)
    echo.options(unique="cancelled", delay="1h").submit(0).cancel()
    echo.options(unique="delayed", delay="36500d").submit(0)
    running = container.tasklet("hold").options(unique="running", lock="one").submit()
    paused.options(unique="blocked", lock="one", after=running).submit()
    container.queue("outside", create=True).add({"to": "a"}, topic="t", name="first", unique="entry")
    paused.options(unique="passed on", delay="36500d").submit()
    container.actor("keeper", plugin="demo", create=True, values={"rows": 7})
    paused.suspend()
    paused.schedule("20ms")
    until(lambda: paused.info().schedules[0]["skipped"] and running.refresh().progress)
    until(lambda: container.jobs(tasklet="tick", states="succeeded"))
    container.request("metrics")  # This saves them, and the chart's history.
    return container


def assert_whole(rig):
    """Start a container on the store that `fill` left, and find everything."""
    rig.plugin("demo", PLUGIN)
    rig.settings("keep: {succeeded: 36500d, failed: 36500d}")
    container = rig.start()
    succeeded, failed, cancelled, delayed, running, blocked = (
        container.job(unique=key)
        for key in ("succeeded", "failed", "cancelled", "delayed", "running", "blocked")
    )
    assert (succeeded.result(), succeeded.log()) == (ODD, "echoing\n")
    assert (failed.error.message, [run.outcome for run in failed.runs()]) == ("no", ["failed"] * 2)
    assert (cancelled.state, delayed.state) == ("cancelled", "queued")
    assert list(container.job(unique="large").arguments.values()) == ["x" * 40_000]
    blocked.result(30)
    assert [run.outcome for run in running.runs()] == ["interrupted", "succeeded"]
    [batch] = container.request("batches")
    assert container.batch(batch["id"]).results() == [1, 2]
    echo, outside = container.tasklet("echo"), container.queue("outside")
    assert echo.options(unique="delayed").submit(1) == delayed
    assert echo.options(unique="succeeded", unique_for="36500d").submit(1) == succeeded
    assert container.tasklet("paused").options(unique="passed on").submit().duplicate
    assert outside.add({"to": "b"}, topic="t", unique="entry").duplicate
    [counted] = (each for each in container.request("metrics")["tasklets"] if each["tasklet"] == "demo.fail")
    assert counted["outcomes"] == {"failed": 2}
    with outside.claim(topic="t", timeout=30) as job:
        assert (job.payload, job.name) == ({"to": "a"}, "first")
    assert container.actor("keeper").values["rows"] == 7
    assert container.request("values", plugin="demo") == {"last": ODD}
    paused = container.tasklet("paused").info()
    assert (paused.suspended, paused.schedule_source) == (True, "command") and paused.schedules[0]["skipped"]
    assert sorted(each["fired"] for each in container.tasklet("tick").info().schedules) == [0, 1]
    assert len(container.jobs(tasklet="tick")) == 1
    assert echo.submit(0).id > job.id


def _fill_and_scrub(folder, url):
    """What names this machine is of no use elsewhere."""
    fill(rig := Rig(folder, url))
    rig.close()
    with closing(open_database(url or f"{folder}/.tasklets/store.db")) as db:
        for table in ("jobs", "runs"):
            db.run(f"UPDATE {table} SET run_by = 'node:1' WHERE run_by IS NOT NULL")
        db.run("UPDATE owners SET name = 'node:1', lease = 0")
        db.run("DELETE FROM tasklets WHERE profile = 'system'")
        texts = (("tasklets", "description"), ("jobs", "report"), ("runs", "report"), ("logs", "data"))
        for table, column in texts:
            for text in set(db.column(f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL")):
                scrubbed = re.sub(rb"/[\w./-]*/(?=profiles/|tasklet_container/)", b"", text)
                db.run(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", scrubbed, text)
        db.run("VACUUM")


def keep():
    name = KEPT / f"format-{schema.version()}"
    with tempfile.TemporaryDirectory() as folder:
        _fill_and_scrub(folder, None)
        name.with_suffix(".db.gz").write_bytes(gzip.compress(Path(folder, ".tasklets/store.db").read_bytes()))
    with tempfile.TemporaryDirectory() as folder, closing(PostgresServer()) as server:
        _fill_and_scrub(folder, url := server.new_database())
        dump = subprocess.check_output([f"{find_binaries()}/pg_dump", "--inserts", "--no-owner", url])
        # Comments, settings and psql's own commands depend on the server's version.
        statements = re.sub(rb"(?m)^(--|SET |\\).*\n", b"", dump)
        name.with_suffix(".sql.gz").write_bytes(gzip.compress(statements))


if __name__ == "__main__":
    keep()
