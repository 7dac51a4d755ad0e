import os
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.host.support import (
    call,
    is_serving,
    load_error,
    marked,
    marks,
    outcomes,
    plugin,
    release,
    submit,
    waits_for,
)
from tests.support.rig import is_gone, until

WORK = """
    @run_on_stop
    def save():
        mark("saved")

    @tasklet
    def work(gate: str, monitor):
        if monitor.attempt == 1:
            mark("begun")
            hold(gate)
            mark("ended")
"""


def test_a_stop_waits_for_runs_up_to_its_limit_and_then_runs_stop_tasklets(bare_rig):
    rig = bare_rig
    rig.settings("limits: {stop: 4s}")
    rig.profile("pools: {on_demand: 2}")
    plugin(rig, WORK)
    rig.start()
    short, endless, queued = submit(rig, "work", "gate"), submit(rig, "work", "never"), submit(rig, "pid")
    marked(rig, "begun", 2)
    [host] = rig.hosts()
    rig.process.terminate()
    waits_for(queued, "the container to start again")
    release(rig)
    assert rig.process.wait(30) == 0 and is_gone(host)
    assert marks(rig) == ["begun", "begun", "ended", "saved"]
    rig.start()
    assert outcomes(short) == ["succeeded"] and outcomes(endless) == ["interrupted", "succeeded"]
    assert queued.result(30) != host


def test_a_forced_stop_cuts_a_graceful_one_short(bare_rig):
    rig = bare_rig
    rig.settings("limits: {stop: 1h}")
    plugin(rig, WORK)
    rig.start()
    job = submit(rig, "work", "never")
    marked(rig, "begun")
    rig.process.terminate()
    until(lambda: rig.client.status().stopping)
    rig.client.request("stop", force=True)
    assert rig.process.wait(30) == 0 and marks(rig) == ["begun"]
    rig.start()
    assert outcomes(job) == ["interrupted", "succeeded"]


def test_a_stop_tasklet_that_never_ends_is_cut_off_and_holds_up_no_other(bare_rig):
    rig = bare_rig
    rig.settings("limits: {stop: 1s}")
    plugin(rig, WORK + "\n    @run_on_stop\n    def stuck():\n        time.sleep(3600)")
    rig.start()
    call(rig, "pid")
    rig.stop()
    assert marks(rig) == ["saved"]
    [job] = rig.start().jobs(tasklet="stuck")
    assert job.error.outcome == "hung" and "limits.stop" in job.error.message and "sleep(3600)" in job.log()


def test_stop_tasklets_run_while_the_store_is_locked(bare_rig):
    rig = bare_rig
    rig.settings("limits: {stop: 1s}")
    plugin(rig, WORK)
    rig.start()
    call(rig, "pid")
    [store] = (rig.home / ".tasklets").glob("*-wal")
    with closing(sqlite3.connect(str(store).removesuffix("-wal"), timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        [host] = rig.hosts()
        rig.process.terminate()
        until(lambda: is_gone(host))
        assert marks(rig) == ["saved"]
    assert rig.process.wait(30) == 0


def test_jobs_wait_for_start_up_tasklets_which_run_side_by_side(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        @run_on_start
        def first():
            mark("first")
            hold()

        @run_on_start
        async def second():
            mark("second")

        @run_on_start
        @run_every("1h")
        def early():
            mark("early")
            hold("never")
        """,
    )
    rig.start()
    job = submit(rig, "pid")
    waits_for(job, "start-up tasklet demo.first to end (work that never ends belongs in a @service)")
    assert sorted(marks(rig)) == ["first", "second"] and "@service" in rig.plugin_status("demo")["note"]
    release(rig)
    marked(rig, "early")
    assert job.result(30) == call(rig, "pid")


@pytest.mark.parametrize("failure", ["raise OSError('no database')", "os._exit(1)"])
def test_a_failed_start_up_is_tried_again(bare_rig, failure):
    rig = bare_rig
    plugin(rig, f"@run_on_start\ndef connect():\n    if not Path('gate').exists():\n        {failure}")
    rig.start()
    job = submit(rig, "pid")
    error = load_error(rig)
    assert "start-up tasklet demo.connect failed" in error["cause"] and error["line"]
    waits_for(job, "failed to load")
    release(rig)
    assert job.result(30)
    until(lambda: is_serving(rig))


def test_a_host_that_cannot_come_back_says_why_until_it_can(bare_rig):
    rig = bare_rig
    plugin(rig, "@run_on_start\ndef connect():\n    assert not Path('down').exists(), 'no database'")
    rig.start()
    host = call(rig, "pid")
    release(rig, "down")
    os.kill(host, signal.SIGKILL)
    assert "no database" in load_error(rig)["cause"]
    (rig.home / "down").unlink()
    assert call(rig, "pid") != host and is_serving(rig)


def test_the_stores_password_is_masked_in_runs_logs(make_rig, postgres):
    rig = make_rig(postgres.new_database().replace("hunter2-password", "${PG}"))
    rig.env["PG"] = "hunter2-password"
    plugin(rig, "@tasklet\ndef leak():\n    print('it is', os.environ['PG'])")
    rig.start()
    assert submit(rig, "leak").wait(30).log() == "it is ********\n"
