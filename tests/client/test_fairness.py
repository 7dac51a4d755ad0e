"""Handing a thread many short jobs at once must not show, except in speed."""

import os
import signal

import pytest

from tests.client.work import Marks
from tests.support.rig import until

PLUGIN = """
    order = []

    @tasklet
    def quick(label=None, gate=None, *, monitor):
        order.append(label)
        if gate:
            Path(gate).write_text("began")
            while not os.path.exists(f"{gate}.open"):
                monitor.sleep(0.01)

    @tasklet
    def ran():
        return [label for label in order if label is not None]
"""


@pytest.fixture
def quick(bare_rig):
    """Measured as short, so its jobs are handed over together."""
    bare_rig.profile("pools: {on_demand: 2}")
    bare_rig.plugin("fair", PLUGIN)
    handle = bare_rig.start().tasklet("quick")
    handle.submit_many([()] * 500).wait(60)
    return handle


def test_an_urgent_job_passes_a_backlog(bare_rig, quick):
    gate, container = Marks(bare_rig), bare_rig.client
    container.request("resize", pool="on_demand", size=1)
    backlog = quick.submit_many([(n, gate.name if n == 300 else None) for n in range(3000)])
    until(lambda: gate.seen and backlog.progress.running == 1)
    quick.options(priority=1).submit("urgent")
    gate.open()
    backlog.wait(60)
    assert container.tasklet("ran").call() == [*range(301), "urgent", *range(301, 3000)]


def test_short_jobs_are_not_trapped_behind_one_that_turned_slow(bare_rig, quick):
    gate = Marks(bare_rig)
    batch = quick.submit_many([(n, gate.name if n == 3 else None) for n in range(200)])
    until(lambda: batch.progress.succeeded == 199)
    assert batch.jobs()[3].state == "running"
    gate.open()
    batch.wait(30)
    assert sorted(bare_rig.client.tasklet("ran").call()) == list(range(200))
    assert {job.attempts for job in bare_rig.client.jobs(batch=batch.id, limit=None)} == {1}


def test_a_job_cancelled_behind_a_slow_one_never_runs(bare_rig, quick):
    gate = Marks(bare_rig)
    bare_rig.client.request("resize", pool="on_demand", size=1)
    batch = quick.submit_many([("slow", gate.name), ("cancelled",), ("last",)])
    bare_rig.client.request("cancel", ids=[batch.id + 2])
    gate.open()
    cancelled = batch.wait(30).jobs()[1]
    assert (cancelled.state, cancelled.attempts) == ("cancelled", 0)
    assert bare_rig.client.tasklet("ran").call() == ["slow", "last"]


def test_a_job_cancelled_on_its_way_to_a_frozen_host_never_runs(bare_rig, quick):
    [host] = bare_rig.hosts("fair")
    os.kill(host, signal.SIGSTOP)
    try:
        batch = quick.submit_many([(n,) for n in range(6)])
        jobs = [job for job in batch if job.state == "running"]
        assert jobs and batch.cancel() == 6
    finally:
        os.kill(host, signal.SIGCONT)
    batch.wait(30)
    assert bare_rig.client.tasklet("ran").call() == []
    for job in jobs:
        assert (job.refresh().state, job.attempts, job.started_at, job.runs()) == ("cancelled", 0, None, [])
