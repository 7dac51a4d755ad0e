"""Flows in a real container: each way to run, on each store, through kills and a prune."""

import json
import os
import signal

import pytest

from tasklet_container import JobFailed
from tests.support.rig import until

PLUGIN = """
    def note(way, what, flow):
        with open(f"{way}.ledger", "a") as ledger:
            print(what, flow.key, file=ledger)
        print(what)
        while what == "slow" and not Path("open").exists():
            time.sleep(0.01)
        return what

    @tasklet
    def double(n: int):
        return 2 * n

    def body(way, flow):
        print("begun")
        flow.step(note, way, "first", flow)
        doubled = flow.map(double, [(1,), (2,)])
        flow.step(note, way, "slow", flow)
        data = flow.receive("go")
        flow.sleep("10ms")
        print("received")
        return doubled, data, flow.call("double", 3)

    @tasklet
    def thread(flow: Flow):
        return body("thread", flow)

    @tasklet(isolated=True)
    def process(flow: Flow):
        return body("process", flow)

    @tasklet
    async def coroutine(flow: Flow):
        print("begun")
        await flow.astep(note, "coroutine", "first", flow)
        doubled = await flow.amap(double, [(1,), (2,)])
        await flow.astep(note, "coroutine", "slow", flow)
        data = await flow.areceive("go")
        await flow.asleep("10ms")
        print("received")
        return doubled, data, await flow.acall("double", 3)
"""
WAYS = ("thread", "process", "coroutine")


def test_each_way_to_run_resumes_after_kills_and_repeats_only_the_step_that_was_cut_off(rig):
    rig.without_built_ins().plugin("demo", PLUGIN)
    container = rig.start()
    jobs = [container.tasklet(way).submit() for way in WAYS]

    def states(job):
        return [step.state for step in job.steps()]

    until(lambda: all(states(job) == ["succeeded", "succeeded", "running"] for job in jobs))
    until(lambda: all("slow" in rig.read(f"{way}.ledger") for way in WAYS))
    rig.kill()
    rig.write("open", "")
    rig.start()
    until(lambda: all(job.refresh().waiting_for == "the signal go" for job in jobs))
    assert not rig.status()["runs"]
    for host in rig.hosts():
        os.kill(host, signal.SIGKILL)

    shown = rig.tell("job", jobs[0].id).stdout
    assert "waiting for the signal go" in shown and "note#2" in shown and "[2, 4]" in shown
    assert rig.tell("signal", jobs[0].id, "go", "{nonsense").returncode == 16
    assert rig.tell("signal", jobs[0].id, "go", '{"by": "finance"}').returncode == 0
    for job in jobs[1:]:
        job.signal("go", {"by": "finance"})
    for way, job in zip(WAYS, jobs, strict=True):
        assert job.result(30) == [[2, 4], {"by": "finance"}, 6]
        first, cut_off, again = rig.read(f"{way}.ledger").splitlines()
        assert first.startswith("first") and cut_off == again and first[-32:] != again[-32:]
        assert [run.outcome for run in job.runs()] == ["interrupted", "succeeded"]
        assert job.log() == "slow\nreceived\n"
    assert len(container.jobs(tasklet="double")) == 9
    assert len(json.loads(rig.tell("job", jobs[0].id, "--json").stdout)["steps"]) == 6


def test_a_long_flow_is_not_replayed_for_short_waits_but_still_unwinds_for_a_long_one(bare_rig):
    bare_rig.plugin(
        "demo",
        """
        BEGUN = []

        @tasklet
        def thread(flow: Flow):
            BEGUN.append("thread")
            for n in range(820):
                flow.step(abs, n) if n < 810 else flow.sleep("5ms")
            flow.receive("go")
            return BEGUN.count("thread")

        @tasklet
        async def coroutine(flow: Flow):
            BEGUN.append("coroutine")
            for n in range(820):
                await (flow.astep(abs, n) if n < 810 else flow.asleep("3ms"))
            await flow.areceive("go")
            return BEGUN.count("coroutine")
        """,
    )
    container = bare_rig.start()
    for job in [container.tasklet(way).submit() for way in ("thread", "coroutine")]:
        until(lambda job=job: job.refresh().waiting_for == "the signal go")
        job.signal("go")
        assert job.result(30) == 2


def test_a_commands_retry_resumes_at_the_failed_step(bare_rig):
    bare_rig.write(
        "profiles/default/ops.commands.yaml",
        """
        commands:
          nightly:
            parameters: {DB: shop}
            steps:
              dump: echo "dump ${DB}" | tee -a ledger
              verify: [sh, -c, "echo verify >> ledger; test -e sound"]
              prune: echo prune >> ledger
        """,
    )
    job = bare_rig.start().tasklet("nightly").submit()
    with pytest.raises(JobFailed, match="step verify: exit"):
        job.result(30)
    assert [(step.name, step.state) for step in job.steps()] == [("dump", "succeeded"), ("verify", "failed")]
    assert bare_rig.tell("retry", job.id, "--from-step", "dump").returncode == 0
    job.wait(30)
    bare_rig.write("sound", "")
    job.retry().result(30)
    assert bare_rig.read("ledger") == "dump shop\nverify\n" * 2 + "verify\nprune\n"
