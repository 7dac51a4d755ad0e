"""Stopping, losing or reloading one run costs no other its work."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.host.support import call, is_serving, marked, marks, outcomes, plugin, release, submit, waits_for
from tests.support.rig import SERVE, is_gone, until

HEALTHY = """
    import ctypes, subprocess

    @tasklet
    def healthy():
        mark("begun")
        hold()
"""


def test_a_healthy_run_outlasts_a_neighbour_that_ended_on_the_raise(bare_rig):
    rig = bare_rig
    rig.settings("limits: {retire: 50ms}")
    plugin(
        rig, HEALTHY + "\n    @hung_after('50ms', grace='50ms')\n    def spin():\n        while True: pass"
    )
    rig.start()
    healthy = submit(rig, "healthy")
    marked(rig, "begun")
    assert outcomes(submit(rig, "spin")) == outcomes(submit(rig, "spin")) == ["hung"]
    release(rig)
    assert outcomes(healthy) == ["succeeded"]


def test_only_the_overdue_run_stops_while_a_neighbour_holds_the_gil(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        import ctypes

        @hung_after("300ms", grace="100ms")
        def overdue(monitor):
            mark("begun")
            monitor.sleep("1h")

        @tasklet
        def computes():
            hold("marks")
            # One C call, which keeps the GIL and a core for longer than the grace and the wait for an answer.
            deadline = time.monotonic() + 3.5
            any(map(deadline.__lt__, iter(time.monotonic, None)))
        """,
    )
    rig.start()
    rig.started(neighbour := submit(rig, "computes"))
    assert outcomes(submit(rig, "overdue")) == ["hung"] and outcomes(neighbour) == ["succeeded"]


@pytest.mark.parametrize("how", ["stopped", "blocked loop"])
def test_a_stalled_host_gives_back_its_slots_and_its_jobs(bare_rig, how):
    rig = bare_rig
    kind = "def" if how == "stopped" else "async def"
    plugin(rig, f"@tasklet\n{kind} work(n: int):\n    mark(n)\n    hold()")
    rig.plugin("other", "@tasklet\ndef free(): ...")
    rig.start()
    first = submit(rig, "work", 0)
    marked(rig, "0")
    [host] = rig.hosts("demo")
    if how == "stopped":
        os.kill(host, signal.SIGSTOP)
    jobs = [submit(rig, "work", n) for n in range(1, 12)]
    assert outcomes(submit(rig, "free")) == ["succeeded"]
    waits_for(jobs[0], f"host {host}, which does not answer")
    assert "does not answer" in rig.plugin_status("demo")["note"]
    assert how == "stopped" or call(rig, "pid") == host
    release(rig)
    os.kill(host, signal.SIGCONT)
    assert [outcomes(job) for job in (first, *jobs)] == [["succeeded"]] * 12
    assert sorted(map(int, marks(rig))) == list(range(12))


def test_a_host_whose_gil_is_held_without_a_limit_takes_one_slot(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        import ctypes

        @tasklet
        def seize():
            ctypes.PyDLL(None).system(b"echo begun >> marks; until [ -e gate ]; do sleep 0.05; done")
        """,
    )
    rig.plugin("other", "@tasklet\ndef free(): ...")
    rig.start()
    first = submit(rig, "seize")
    marked(rig, "begun")
    jobs = [submit(rig, "pid") for _ in range(11)]
    assert outcomes(submit(rig, "free")) == ["succeeded"]
    waits_for(jobs[0], "which does not answer")
    until(lambda: sum(pool["busy"] for pool in rig.status()["pools"]) == 1)
    release(rig)
    assert [outcomes(job) for job in (first, *jobs)] == [["succeeded"]] * 12


def test_a_crash_keeps_the_last_lines_also_past_the_limit_and_of_earlier_jobs(bare_rig):
    rig = bare_rig
    rig.settings("limits: {log: 20KB}")
    rig.profile("pools: {on_demand: 1}")
    plugin(
        rig,
        """
        @tasklet(at_most_once=True)
        def crash(lines: int, token: str):
            for n in range(lines):
                print("line", n)
            time.sleep(0.25 * (lines > 1))
            print("the last line", token)
            os._exit(1)

        @tasklet
        def step(n: int, monitor):
            print("step", n)
            if n == 300 and monitor.attempt == 1:
                os._exit(1)
        """,
    )
    rig.start()
    for lines in (1, 10_000):
        log = submit(rig, "crash", lines, token="s3cret-value").wait(30).log()
        assert (
            f"line {lines - 1}\nthe last line ********\nThe run ended" in log and log.count("line 0\n") == 1
        )
    batch = rig.client.tasklet("step").submit_many([(n,) for n in range(310)])
    batch.results(30)
    assert [job.log() for job in batch.jobs()[280:]] == [f"step {n}\n" for n in range(280, 310)]


def test_a_rate_holds_through_a_crash_and_a_slow_import(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        if Path("marks").exists():
            time.sleep(0.7)

        @tasklet(rate="2/500ms")
        def paced(monitor):
            mark(time.monotonic())
            hold()
        """,
    )
    batch = rig.start().tasklet("paced").submit_many([{}] * 6)
    until(lambda: len(marks(rig)) >= 4)
    os.kill(rig.hosts()[0], signal.SIGKILL)
    release(rig)
    batch.results(30)
    starts = sorted(map(float, marks(rig)))
    # Unpaced, they would start within moments of each other. The margin is for a run's way to its thread.
    assert min(third - first for first, third in zip(starts, starts[2:], strict=False)) > 0.1


TRAPPED = """
    import subprocess

    @tasklet
    def script(monitor):
        if monitor.attempt == 1:
            # `timeout` passes its own signal on, which must not begin the clean-up a second time.
            clean_up = 'trap "" TERM; sleep 1.2; echo trapped >> marks; exit'
            trap = f"trap '{clean_up}' TERM; echo $$ >> marks; sleep 9000 & wait"
            subprocess.run(["timeout", "2h", "sh", "-c", trap])
        return Path("marks").read_text().split()[1:]
"""


@pytest.mark.parametrize("end", ["stop", "kill", "host"])
def test_a_cut_off_runs_processes_get_term_and_are_gone_before_its_repeat(bare_rig, end):
    rig = bare_rig
    rig.settings("limits: {stop: 10ms}")
    plugin(rig, TRAPPED)
    rig.start()
    job = submit(rig, "script")
    [shell] = until(lambda: marks(rig))
    if end == "host":
        os.kill(rig.hosts()[0], signal.SIGKILL)
    else:
        getattr(rig, end)()
        rig.start()
    assert job.result(30) == ["trapped"] and is_gone(int(shell))


def test_a_graceful_stop_finishes_a_run_with_the_queued_child_that_it_waits_for(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        @tasklet
        def parent(monitor):
            mark("begun")
            hold()
            return monitor.container.tasklet("other.child").call()

        @tasklet
        def later():
            mark("later")
        """,
    )
    rig.plugin("other", "@tasklet\ndef child(): return 7")
    rig.profile("pools: {on_demand: 1}")
    rig.start()
    parent, _ = submit(rig, "parent"), submit(rig, "later")
    marked(rig, "begun")
    rig.process.terminate()
    until(lambda: rig.client.status().stopping)
    release(rig)
    assert rig.process.wait(20) == 0 and marks(rig) == ["begun"]
    rig.start()
    assert (parent.result(30), outcomes(parent)) == (7, ["succeeded"])


def test_services_and_schedules_go_on_while_a_reload_waits_for_a_long_run(bare_rig):
    rig = bare_rig
    code = (
        HEALTHY
        + """
    @run_on_stop
    def save():
        mark("saved")

    @service
    def serve(monitor):
        try:
            mark("serving")
            monitor.sleep("1h")
        finally:
            mark("service ended")

    @run_every("50ms")
    def tick():
        mark("tick")
    """
    )
    plugin(rig, code)
    rig.start()
    healthy = submit(rig, "healthy")
    marked(rig, "begun")
    plugin(rig, code + "\n    VERSION = 2")
    until(lambda: "waiting for the old host" in rig.plugin_status("demo")["state"])
    marked(rig, "tick", marks(rig).count("tick") + 5)
    waits_for(submit(rig, "pid"), "the old host of demo")
    assert "service ended" not in marks(rig)
    release(rig)
    marked(rig, "serving", 2)
    until(lambda: is_serving(rig))
    assert outcomes(healthy) == ["succeeded"]
    assert [line for line in marks(rig) if line[0] == "s"] == ["serving", "service ended", "saved", "serving"]


def test_a_container_that_is_given_orphans_reaps_them(bare_rig):
    rig = bare_rig
    plugin(rig, "@tasklet\ndef orphan():\n    os.system('sleep 0.1 & echo $! >> marks')")
    # A subreaper is given orphans just as PID 1 is, and needs no privilege.
    adopting = "from tasklet_container.system.inheritance import adopt_orphans; adopt_orphans();"
    rig.process = subprocess.Popen([sys.executable, "-c", adopting + SERVE, rig.home], env=rig.env)
    until(lambda: rig.tell("run", "orphan").returncode == 0)
    until(lambda: not psutil.pid_exists(int(marks(rig)[0])))
