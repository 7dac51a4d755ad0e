import os
import signal

import pytest

from tests.host.support import call, is_serving, load_error, marked, marks, outcomes, plugin, release, submit
from tests.support.rig import is_gone, until


def test_after_kill_9_old_hosts_are_gone_and_only_cut_off_jobs_run_again(rig):
    plugin(
        rig,
        """
        @tasklet
        def done():
            mark("done")

        @tasklet
        def cut(others: list[int], monitor):
            import psutil
            if monitor.attempt == 1:
                mark("begun")
                hold()
            return [p for p in others if psutil.pid_exists(p) and psutil.Process(p).status() != "zombie"]

        @tasklet(at_most_once=True)
        def once():
            mark("once")
            hold()
        """,
    )
    rig.start()
    call(rig, "done")
    cut, once = submit(rig, "cut", rig.hosts()), submit(rig, "once")
    marked(rig, "begun")
    marked(rig, "once")
    rig.kill()
    rig.start()
    assert cut.result(30) == [] and outcomes(cut) == ["interrupted", "succeeded"]
    assert outcomes(once) == ["interrupted"] and once.state == "failed"
    assert sorted(marks(rig)) == ["begun", "done", "once"]


def test_no_process_outlives_kill_9_even_with_the_gil_held(bare_rig):
    rig = bare_rig
    holding = """
        import ctypes, subprocess

        def seize():
            libc = ctypes.PyDLL(None)
            mark(os.getpid())
            mark(subprocess.Popen(["sleep", "3600"]).pid)
            while True:
                libc.sleep(3600)
        """
    plugin(rig, holding + "run_on_start(seize)", "running")
    plugin(rig, holding + "seize()", "importing")
    rig.start(ready=False)
    until(lambda: len(marks(rig)) == 4)
    rig.kill()
    until(lambda: all(is_gone(int(pid)) for pid in marks(rig)))


LOCKING = "import fcntl; LOCK = open('lock', 'w'); fcntl.flock(LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB)"


@pytest.mark.parametrize(
    "stop", ["", "@run_on_stop", LOCKING], ids=["plain", "with a stop tasklet", "with a lock file"]
)
def test_a_job_that_kills_its_host_fails_alone(bare_rig, stop):
    rig = bare_rig
    plugin(
        rig,
        f"""
        {stop}
        def save(): ...

        @tasklet
        def good(n: int, monitor):
            if monitor.attempt == 1:
                mark("begun")
                hold()
            return n

        @tasklet
        def bad():
            mark("bad")
            os.kill(os.getpid(), 9)
        """,
    )
    rig.start()
    good = [submit(rig, "good", n) for n in range(5)]
    marked(rig, "begun", 5)
    bad = submit(rig, "bad")
    assert [job.result(60) for job in good] == list(range(5))
    # The first crash, among others, is not known to be its own.
    assert outcomes(bad) == ["crashed"] * 4 and marks(rig).count("bad") == 4
    assert "SIGKILL" in bad.error.message and "3 times" in bad.error.message
    assert call(rig, "pid")


def test_a_suspect_may_wait_for_another_in_a_plugin_with_one_host(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        @run_on_stop
        def save(): ...

        @tasklet(priority=1)
        def parent(monitor):
            return monitor.container.tasklet("child").options(unique="it", unique_for="1h").submit().result()

        @tasklet
        def child(monitor):
            if monitor.attempt == 1:
                mark("begun")
                hold()
            return "done"
        """,
    )
    rig.start()
    parent = submit(rig, "parent")
    marked(rig, "begun")
    os.kill(rig.hosts()[0], signal.SIGKILL)
    assert parent.result(30) == "done"


def test_a_segfault_names_its_line_and_an_at_most_once_job_is_not_repeated(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        import ctypes, resource

        @tasklet(at_most_once=True, retries=2)
        def crash():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            if os.fork() == 0:  # It keeps the host's socket open.
                mark(os.getpid())
                time.sleep(3600)
            hold("marks")
            ctypes.string_at(0)
        """,
    )
    rig.start()
    job = submit(rig, "crash")
    assert outcomes(job) == ["interrupted"]
    assert "SIGSEGV" in job.error.message and "ctypes.string_at(0)" in job.log()
    until(lambda: all(is_gone(int(pid)) for pid in marks(rig)))


def test_short_jobs_around_a_crash_each_run_once(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        @tasklet
        def step(n: int, monitor):
            if n == 700 and monitor.attempt == 1:
                os._exit(1)
            mark(n)
        """,
    )
    rig.profile("pools: {on_demand: 1}")
    rig.start().tasklet("step").submit_many([(n,) for n in range(1000)]).results(60)
    assert sorted(map(int, marks(rig))) == list(range(1000))


def test_exits_fail_only_what_exited(bare_rig):
    rig = bare_rig
    rig.settings("limits: {import: 2s}")
    plugin(rig, "@tasklet\ndef leave(code: int):\n    sys.exit(code)")
    rig.plugin("leaver", "sys.exit(2)")
    rig.plugin("dier", "os._exit(7)")
    rig.plugin("sleeper", "time.sleep(3600)")
    rig.start()
    # On a slow machine any of these imports may run into the limit first, and is then tried again.
    until(lambda: is_serving(rig))
    failed = submit(rig, "leave", 3)
    assert outcomes(failed) == ["failed"] and failed.error.message == "sys.exit(3)"
    assert outcomes(submit(rig, "leave", 0)) == ["succeeded"]
    until(lambda: "default/leaver.py:4: the plugin called sys" in load_error(rig, "leaver")["message"])
    until(lambda: "exited with code 7" in load_error(rig, "dier")["cause"])
    until(lambda: "time.sleep(3600)" in load_error(rig, "sleeper")["cause"])
    assert "limits.import" in load_error(rig, "sleeper")["cause"]


def test_a_host_whose_main_thread_fails_is_replaced(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        import signal, threading
        signal.signal(signal.SIGUSR1, lambda *_: 1 / 0)
        threading.Thread(target=hold).start()
        """,
    )
    rig.start()
    os.kill(host := call(rig, "pid"), signal.SIGUSR1)
    until(lambda: is_gone(host))
    assert call(rig, "pid") != host
    until(lambda: "ZeroDivisionError" in rig.log)


def test_a_host_that_runs_out_of_threads_lives_on(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        import threading

        @tasklet
        def hog():
            done = threading.Event()
            threading.stack_size(1 << 17)
            for _ in range(2000):
                threading.Thread(target=done.wait).start()
            threading.stack_size(1 << 60)  # No further thread fits.
            mark("full")
            hold()
            threading.stack_size(0)
            done.set()
        """,
    )
    rig.start()
    hog = submit(rig, "hog")
    marked(rig, "full")
    host, waiting = rig.started(hog)["pid"], submit(rig, "pid")
    until(lambda: "No more runs can be started" in rig.log)
    until(lambda: any(" more" in t["thread"] for t in rig.client.request("stacks")[0]["threads"]))
    release(rig)
    assert waiting.result(30) == host and outcomes(waiting) == outcomes(hog) == ["succeeded"]


def test_a_second_container_is_refused_by_the_first_ones_pid(make_rig):
    rig = make_rig(name="my hômé/" + "very long " * 14 + "path")
    plugin(rig, "@tasklet\ndef count(monitor):\n    return len(monitor.values), os.getcwd()")
    rig.start()
    second = rig.run("tasklets", "start")
    assert second.returncode == 12 and f"(pid {rig.process.pid})" in second.stderr
    assert call(rig, "count") == [0, str(rig.home)]
