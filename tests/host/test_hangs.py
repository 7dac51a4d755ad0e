import os

import psutil
import pytest

from tests.host.support import call, marked, marks, outcomes, plugin, release, submit, waits_for
from tests.support.rig import is_gone, until

HANGS = {
    "loop": ("def", "while True: pass"),
    "sleep": ("def", "time.sleep(3600)"),
    "recv": ("def", "QUIET[0].recv(1)"),
    "gil": ("def", "LIBC.sleep(3600); LIBC.sleep(3600)"),
    "swallows": ("def", "swallow_everything()"),
    "await": ("async def", "await asyncio.Event().wait()"),
    "blocked_loop": ("async def", "time.sleep(3600)"),
}


def test_every_kind_of_hang_really_ends_and_the_next_run_happens(bare_rig):
    rig = bare_rig
    for name, (kind, line) in HANGS.items():
        code = f"""
            import asyncio, ctypes, socket
            QUIET, LIBC = socket.socketpair(), ctypes.PyDLL(None)

            def swallow_everything():
                while True:
                    try:
                        while True:
                            time.sleep(0.01)
                    except BaseException:
                        pass

            @hung_after("500ms", grace=0.1)
            {kind} hang():
                {line}
        """
        plugin(rig, code, f"on_{name}")
    rig.start()
    hosts = {name: call(rig, f"on_{name}.pid") for name in HANGS}
    jobs = {name: submit(rig, f"on_{name}.hang") for name in HANGS}
    until(lambda: rig.status()["loaded"] and all(job.refresh().state == "failed" for job in jobs.values()))
    for name, job in jobs.items():
        assert (job.error.outcome, job.error.message) == ("hung", "still running after 500ms"), name
        assert HANGS[name][1] in job.log() and HANGS[name][1] in job.error.traceback, name
        # A task that takes its cancellation leaves nothing behind, so its host stays.
        if name != "await":
            until(lambda name=name: is_gone(hosts[name]))
        assert call(rig, f"on_{name}.pid")


@pytest.mark.parametrize("how", ["hang", "cancel"])
def test_a_stopped_run_takes_its_shell_and_the_sleepers_with_it(bare_rig, how):
    rig = bare_rig
    plugin(
        rig,
        """
        import subprocess

        @hung_after("1s", grace=0.1, without_progress=True)
        def spawn(monitor):
            script = "trap '' TERM; sleep 3600 & a=$!; sleep 3600 & echo $$ $a $! > pids; wait"
            shell = subprocess.Popen(script, shell=True)
            while not Path("gate").exists():
                monitor.worked()
                time.sleep(0.01)
            shell.wait()

        @tasklet
        def neighbour():
            mark(subprocess.Popen(["sleep", "3600"]).pid)
            hold("later")
        """,
    )
    rig.start()
    neighbour, job = submit(rig, "neighbour"), submit(rig, "spawn")
    pids = [int(pid) for pid in until(lambda: rig.read("pids").split())]
    innocent = int(until(lambda: marks(rig))[0])
    release(rig) if how == "hang" else job.cancel(force=True)
    assert outcomes(job) == ["hung" if how == "hang" else "cancelled"]
    until(lambda: all(map(is_gone, pids)))
    until(lambda: not psutil.pid_exists(pids[0]))
    assert len(pids) == 3 and not is_gone(innocent)
    release(rig, "later")
    assert outcomes(neighbour) == ["succeeded"]
    until(lambda: is_gone(innocent))


def test_neighbours_of_a_run_that_holds_the_gil_spend_no_retry(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        import ctypes

        @hung_after("500ms")
        def hang():
            while True:
                ctypes.PyDLL(None).sleep(3600)

        @tasklet
        def neighbour(monitor):
            if monitor.attempt == 1:
                hold()
        """,
    )
    rig.start()
    rig.started(neighbour := submit(rig, "neighbour"))
    assert outcomes(submit(rig, "hang")) == ["hung"]
    assert outcomes(neighbour) == ["interrupted", "succeeded"]


def test_a_hung_runs_schedule_goes_on_while_its_retry_and_its_lock_wait(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        @run_every("100ms")
        @hung_after("1s", grace=0, without_progress=True)
        def poll(monitor):
            if Path("stick").exists():
                Path("stick").unlink()
                mark("stuck")
                while not Path("both here").exists():
                    monitor.worked()
                    time.sleep(0.01)
                time.sleep(3600)
            if Path("marks").exists():
                mark("polled")

        @tasklet(retries=1, backoff="1ms", lock="one")
        @hung_after("500ms", grace=0)
        def locked(stick: bool, monitor):
            if stick and monitor.attempt == 1:
                time.sleep(3600)

        @tasklet
        def neighbour():
            hold()
        """,
    )
    rig.start()
    old = rig.started(neighbour := submit(rig, "neighbour"))["pid"]
    release(rig, "stick")
    until(lambda: marks(rig))
    stuck, behind = submit(rig, "locked", True), submit(rig, "locked", False)
    assert rig.started(stuck)["pid"] == old
    release(rig, "both here")
    marked(rig, "polled", 8)
    assert call(rig, "pid") != old and not is_gone(old)
    assert (stuck.refresh().state, stuck.attempts) == ("running", 1)
    waits_for(behind, "lock")
    release(rig)
    assert outcomes(neighbour) == ["succeeded"]
    assert outcomes(stuck) == ["hung", "succeeded"]
    assert outcomes(behind) == ["succeeded"] and is_gone(old)


def test_a_retired_host_is_killed_after_its_limit_and_a_survivor_does_no_more_work(bare_rig):
    rig = bare_rig
    rig.settings("limits: {retire: 1500ms}")
    plugin(
        rig,
        """
        @hung_after("300ms", grace=0)
        def stubborn():
            while True:
                try:
                    while True:
                        time.sleep(0.01)
                except BaseException:
                    mark("swallowed")

        @tasklet
        def neighbour(monitor):
            if monitor.attempt == 1:
                hold()
        """,
    )
    rig.start()
    rig.started(neighbour := submit(rig, "neighbour"))
    assert outcomes(submit(rig, "stubborn")) == ["hung"]
    assert outcomes(neighbour) == ["interrupted", "succeeded"]
    assert marks(rig) == ["swallowed"]


def test_progress_warnings_and_flags_leave_a_run_alive(bare_rig):
    rig = bare_rig
    rig.settings("limits: {suspect: 300ms}")
    plugin(
        rig,
        """
        @hung_after("1s", without_progress=True)
        def steady(monitor):
            while not Path("gate").exists():
                monitor.worked()
                time.sleep(0.01)
            monitor.sleep("1h")

        @hung_after("100ms", warn_only=True)
        def slow():
            hold()

        @tasklet
        def unlimited(monitor):
            hold("moving")
            while not Path("gate").exists():
                monitor.worked()
                time.sleep(0.01)
        """,
    )
    rig.start()
    host = call(rig, "pid")
    steady, slow, unlimited = (submit(rig, name) for name in ("steady", "slow", "unlimited"))
    until(lambda: rig.started(unlimited)["note"] == "possibly hung: no progress for 300ms")
    until(lambda: "hold(" in slow.log() and 'hold("moving")' in unlimited.log())
    release(rig, "moving")
    until(lambda: rig.started(unlimited)["note"] is None)
    until(lambda: rig.started(steady)["seconds"] > 1.5)
    release(rig)
    assert outcomes(slow) == ["succeeded"] and slow.warnings == ["still running after 100ms"]
    assert outcomes(unlimited) == ["succeeded"] and not unlimited.warnings
    assert unlimited.log().count("possibly hung") == 1
    assert outcomes(steady) == ["hung"] and steady.error.message == "no progress for 1s"
    assert call(rig, "pid") == host


def test_cancel_asks_and_force_insists(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        import asyncio

        @tasklet
        def polite(monitor):
            try:
                mark("begun")
                monitor.sleep("1h")
            finally:
                print("cleaned up")

        @tasklet
        async def awaiting():
            try:
                mark("begun")
                await asyncio.sleep(3600)
            finally:
                print("cleaned up")

        @tasklet(retries=3)
        @hung_after("1h", grace=0.1)
        def deaf():
            try:
                mark("begun")
                hold()
            finally:
                print("cleaned up")
        """,
    )
    rig.start()
    host = call(rig, "pid")
    jobs = polite, awaiting, deaf = [submit(rig, name) for name in ("polite", "awaiting", "deaf")]
    marked(rig, "begun", 3)
    assert all(job.cancel() for job in jobs)
    assert outcomes(polite) == outcomes(awaiting) == ["cancelled"]
    until(lambda: rig.started(deaf)["note"] == "stopping: cancelled on request")
    assert call(rig, "pid") == host
    deaf.cancel(force=True)
    assert outcomes(deaf) == ["cancelled"] and "hold()" in deaf.log()
    assert all("cleaned up" in job.log() for job in jobs)
    until(lambda: is_gone(host))


def test_stacks_show_runs_and_helper_threads_even_while_the_gil_is_held(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        import ctypes, threading

        @tasklet
        def work():
            threading.Thread(target=hold, args=["never"], name="helper").start()
            mark("begun")
            hold()
            libc = ctypes.PyDLL(None)
            while True:
                libc.sleep(3600)
        """,
    )
    rig.start()
    job = submit(rig, "work")
    marked(rig, "begun")

    def threads():
        return {
            each["job"] or each["thread"]: each["stack"]
            for each in rig.client.request("stacks")[0]["threads"]
        }

    until(lambda: "hold()" in threads().get(job.id, "") and "in hold" in threads().get("helper", ""))
    host = rig.started(job)["pid"]
    release(rig)
    until(lambda: "in work" in threads().get("all (the host does not answer)", ""))
    os.kill(host, 0)  # Busy in C with no run overdue, it is left alone.
    assert job.refresh().state == "running"
