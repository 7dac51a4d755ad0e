"""Runs in processes of their own."""

import os
import signal

import psutil
import pytest

from tasklet_container import InvalidInput
from tests.host.support import call, marked, marks, outcomes, plugin, release, submit
from tests.support.rig import Rig, is_gone, until
from tests.support.sandboxes import sandbox_of  # noqa: F401

PLUGIN = """
    import asyncio, atexit, ctypes, multiprocessing, resource, signal, socket, sqlite3, subprocess, threading
    import numpy.random, psutil, sqlalchemy

    mark("imported")
    DB, STATE = sqlite3.connect(":memory:"), []
    SERVER = socket.create_server(("127.0.0.1", 0))
    LINE = socket.create_connection(SERVER.getsockname())

    POOL = sqlalchemy.QueuePool(lambda: socket.create_connection(SERVER.getsockname()), reset_on_return=None)
    POOL.connect().close()
    atexit.register(mark, "the host ends")
    NOTES = open(f"notes of {os.getpid()}", "w")
    NOTES.write("import ")

    @run_on_start
    def begin():
        STATE.append("started")

    @tasklet(isolated=True)
    def own(monitor, password: str = ""):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        before = [STATE[:], os.environ.get("LEFT"), os.path.basename(os.getcwd())]
        STATE.append("run"), os.environ.update(LEFT="1"), os.chdir("/")
        print("python", password)
        ctypes.CDLL(None).printf(b"from C\\n")
        subprocess.run(["echo", "from a child"])
        monitor.warn("careful")
        monitor.values["seen"] = Monitor.current().job_id
        return before, DB.execute("SELECT 1").fetchone(), LINE.recv(1), os.getpid(), numpy.random.rand()

    @tasklet(isolated=True)
    async def waits(monitor):
        return await monitor.container.tasklet("pid").acall()

    @tasklet(isolated=True)
    def patient(monitor):
        for _ in monitor.track(range(2), "Steps"):
            if Path("stepped").exists():
                hold("patience")
            Path("stepped").touch()

    @tasklet(isolated=True)
    def crash():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        mark(f"left {subprocess.Popen(['sleep', '3600'], start_new_session=True).pid}")
        print("last words")
        ctypes.string_at(0)

    @tasklet(isolated=True, max_memory="50MB")
    def grow(megabytes: int):
        held = b"x" * (megabytes << 20)
        if megabytes > 50:
            hold("never")
        return len(held) >> 20

    @hung_after("300ms", grace="100ms")
    @tasklet(isolated=True)
    def seize():
        subprocess.run("env -i setsid sleep 3600 & echo left $! >> marks", shell=True)
        while True:
            ctypes.PyDLL(None).system(b"trap '' TERM; sleep 3600")

    @tasklet(isolated=True)
    def sleeps():
        try:
            mark("asleep")
            time.sleep(3600)
        finally:
            mark("cleaned up")

    @tasklet(isolated=True)
    def like_a_program():
        NOTES.write("run ")
        atexit.register(mark, "the run ends")
        threading.Timer(0.05, mark, ["its thread ends"]).start()
        child = multiprocessing.get_context("fork").Process(target=lambda: (mark("child"), hold("never")))
        child.start()
        while "child" not in Path("marks").read_text():
            time.sleep(0.005)
        child.terminate(), child.join()
        return child.exitcode, subprocess.Popen(["sleep", "60"]).pid

    @tasklet(isolated=True)
    def talks():
        POOL.connect().sendall(b"hello")
        print("the pool's connection works")
        LINE.sendall(b"hello")

    @tasklet(isolated=True)
    def one_of_many(n: int):
        print("I am", n)
        shown = psutil.Process()
        pipes = [path for path in Path("/dev/fd").iterdir() if path.is_fifo() and int(path.name) > 2]
        return shown.cmdline()[5].strip(), shown.environ()["TASKLETS_RUN"].split(":")[1], len(pipes)

    @tasklet(isolated=True)
    def reactor_run():
        from twisted.internet import reactor
        reactor.callLater(0.01, reactor.stop)
        reactor.run()
"""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("isolated") / "home").without_built_ins()
    plugin(rig, PLUGIN)
    rig.start()
    yield rig
    rig.close()
    assert "Traceback" not in "".join(line for line in rig.log.splitlines() if "[talks" not in line)


def left_behind(rig):
    return [int(line.split()[1]) for line in marks(rig) if line.startswith("left ")]


def test_a_run_has_a_process_with_the_plugin_loaded_and_leaves_nothing_behind(rig):
    first, second = (submit(rig, "own", password="hunter2-pw").wait(30) for _ in range(2))
    for job in (first, second):
        assert job.result()[:3] == [[["started"], None, "home"], [1], b""]
        assert {"python ********", "from C", "from a child"} <= set(job.log().splitlines())
        assert job.warnings == ["careful"]
    assert first.result()[3] != second.result()[3] and first.result()[4] != second.result()[4]
    assert marks(rig).count("imported") == 2
    assert call(rig, "waits") == call(rig, "pid")
    assert [outcomes(submit(rig, "reactor_run")) for _ in range(2)] == [["succeeded"]] * 2


def test_runs_that_are_forked_together_have_nothing_of_each_other(rig):
    pipes_when_alone = call(rig, "one_of_many", 0)[2]
    rig.client.request("resize", pool="on_demand", size=20)
    batch = rig.client.tasklet("one_of_many").submit_many([{"n": n} for n in range(20)])
    batch.wait(30)
    for n, job in enumerate(batch.jobs()):
        assert job.result() == [f"job {job.id} demo.one_of_many", str(job.id), pipes_when_alone]
        assert job.log() == f"I am {n}\n"


def test_a_run_ends_as_a_program_does_and_a_lost_connection_is_explained(rig):
    exit_code, left = call(rig, "like_a_program")
    assert exit_code == -signal.SIGTERM and until(lambda: is_gone(left))
    assert [line for line in marks(rig) if line.endswith("ends")] == ["its thread ends", "the run ends"]
    assert "import run " in [path.read_text() for path in rig.home.glob("notes of *")]
    log = submit(rig, "talks").wait(30).log()
    assert log.startswith("the pool's connection works") and "do not work in an isolated run" in log


def test_a_crash_a_hang_and_too_much_memory_touch_no_other_run(rig):
    healthy = submit(rig, "patient")
    until(lambda: (progress := healthy.refresh().progress) and progress.done == 1)
    hosts = rig.hosts()
    crashed, large, hung = submit(rig, "crash"), submit(rig, "grow", 200), submit(rig, "seize")
    assert outcomes(crashed) == ["crashed"] * 3 and "SIGSEGV" in crashed.error.message
    assert "last words" in crashed.log() and "ctypes.string_at(0)" in crashed.error.traceback
    assert outcomes(large) == ["failed"] and "over its max_memory of 50 MB" in large.error.message
    assert outcomes(hung) == ["hung"] and "PyDLL(None).system" in hung.error.traceback
    assert len(left_behind(rig)) == 4 and all(map(is_gone, left_behind(rig)))
    assert call(rig, "grow", 20) == 20
    release(rig, "patience")
    assert outcomes(healthy) == ["succeeded"] and rig.hosts() == hosts


def test_a_plain_cancel_really_stops_it_and_its_finally_runs(rig):
    job = submit(rig, "sleeps")
    marked(rig, "asleep")
    labels = [
        " ".join(each.cmdline()[5:]).strip() for each in psutil.Process(rig.started(job)["pid"]).children()
    ]
    assert labels == [f"job {job.id} demo.sleeps"]
    job.cancel()
    assert outcomes(job) == ["cancelled"] and "cleaned up" in marks(rig)


@pytest.mark.parametrize(
    ("decorators", "message"),
    [
        ("@tasklet(max_memory='1GB')", "max_memory needs isolated"),
        ("@service\n@tasklet(isolated=True)", "cannot be"),
        ("@run_on_stop\ndef save(): ...\n@tasklet(isolated=True)", "need a second host"),
    ],
)
def test_what_cannot_be_isolated_is_refused_at_load(sandbox_of, decorators, message):  # noqa: F811
    with pytest.raises(InvalidInput, match=message):
        sandbox_of(f"{decorators}\ndef work(): ...")


def test_a_forking_host_that_cannot_start_is_a_problem_until_it_can(bare_rig):
    rig = bare_rig
    plugin(rig, "Path('port').touch(exist_ok=False)\n@tasklet(isolated=True)\ndef work(): ...")
    client = rig.start()
    submit(rig, "work")
    [problem] = until(lambda: client.request("problems"))
    assert "isolated runs need a second host" in problem["message"] and "FileExists" in problem["message"]
    (rig.home / "port").unlink()
    assert outcomes(submit(rig, "work")) == ["succeeded"] and not rig.plugin_status("demo")["error"]


def test_a_forking_host_that_is_slow_to_stop_a_run_is_neither_killed_nor_replaced(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        from tasklet_container.host.forks import ForkRunner
        from tasklet_container.system.processes import ProcessTree

        # So it is when hundreds of runs hang at once on a busy machine.
        def delayed(method, seconds):
            return lambda *args: time.sleep(seconds) or method(*args)

        ForkRunner.stack_of = delayed(ForkRunner.stack_of, 2.4)
        ProcessTree.end = delayed(ProcessTree.end, 1.3)

        @tasklet(isolated=True)
        def healthy():
            mark("begun")
            hold()

        @tasklet(isolated=True)
        @hung_after("50ms", grace="50ms")
        def hangs():
            hold("never")
        """,
    )
    rig.start()
    healthy = submit(rig, "healthy")
    marked(rig, "begun")
    assert outcomes(submit(rig, "hangs")) == ["hung"]
    assert [host["state"] for host in rig.status()["hosts"]] == ["serving", "serving"]
    release(rig)
    assert outcomes(healthy) == ["succeeded"]


SUSPECTS = """
    mark("imported")

    @tasklet
    def suspect(monitor):
        if monitor.attempt == 1:
            mark("begun")
            hold()
        if monitor.attempt == 2:
            mark(f"apart {os.getpid()}")
            raise Defer(0)
        return os.getpid()
"""


@pytest.mark.parametrize("has_thread", [False, True])
def test_suspects_run_apart_until_one_run_is_clean(bare_rig, has_thread):
    rig = bare_rig
    plugin(rig, SUSPECTS + "    import threading; threading.Thread(target=hold).start()" * has_thread)
    rig.start()
    jobs = [submit(rig, "suspect") for _ in range(3)]
    marked(rig, "begun", 3)
    os.kill(rig.hosts()[0], signal.SIGKILL)
    assert [outcomes(job) for job in jobs] == [["crashed", "deferred", "succeeded"]] * 3
    assert {job.result() for job in jobs} == {main := call(rig, "pid")}
    assert len({line for line in marks(rig) if line.startswith("apart")} - {f"apart {main}"}) == 3
    # A fork would lack the thread, so there each suspect has a host.
    assert marks(rig).count("imported") == (6 if has_thread else 3)
