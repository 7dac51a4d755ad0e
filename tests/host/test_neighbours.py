"""What one run does stays with that run. One container serves them all, with a plugin for each theme."""

import json

import pytest

from tests.host.support import call, is_serving, load_error, marked, marks, outcomes, plugin, release, submit
from tests.support.rig import PROGRAMS, Rig, is_gone, until

STATE = """
    import argparse, asyncio, contextvars, signal, sqlite3, threading
    from concurrent.futures import ThreadPoolExecutor

    argparse.ArgumentParser().parse_args()
    os.makedirs("base/elsewhere", exist_ok=True)
    os.chdir("base")
    os.umask(0o027)
    TENANT, SHARED = contextvars.ContextVar("tenant", default=None), ThreadPoolExecutor(1)
    DATABASE, BASE = sqlite3.connect(":memory:"), Path.cwd()

    def look():
        Path(name := f"probe{threading.get_ident()}").touch()
        mode = os.stat(name).st_mode & 0o777
        os.remove(name)
        return [TENANT.get(), Path.cwd().name, mode]

    def change():
        TENANT.set("acme")
        os.chdir("elsewhere")
        os.umask(0o077)

    @tasklet
    def untidy(wait: bool = False):
        change()
        seen = [look(), SHARED.submit(look).result()]
        SHARED.submit(TENANT.set, "acme").result()
        if wait:
            (BASE / "changed").touch()
            hold(BASE / "gate")
        return seen

    @tasklet
    async def untidy_coroutine():
        change()

    @tasklet
    def tidy():
        argparse.ArgumentParser().parse_args()
        return [look(), SHARED.submit(look).result()]

    @tasklet
    async def tidy_coroutine():
        return [look(), await asyncio.to_thread(look)]

    @tasklet
    def needs_a_process(what: str):
        try:
            signal.signal(signal.SIGALRM, print) if what == "signal" else DATABASE.execute("SELECT 1")
        except Exception as error:
            raise RuntimeError("the library failed") from error

    @tasklet
    def reactor():
        from twisted.internet import reactor

        reactor.callWhenRunning(reactor.stop)
        reactor.run(installSignalHandlers=False)

    @tasklet
    async def monitored():
        await asyncio.to_thread(lambda: Monitor.current().warn("from a helper"))
        return Monitor.current().job_id
"""

#: As under a container runtime that forbids `unshare`: the call fails, here because of its flags.
CONFINED = """
    import tasklet_container.host.workdir
    tasklet_container.host.workdir._CLONE_FS = -1
"""

OUTPUT = """
    import contextlib, io, logging, logging.config, multiprocessing, subprocess, threading
    from unittest import mock

    sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding="utf-8")
    ERRORS, BOTH = io.TextIOWrapper(sys.stderr.buffer), threading.Barrier(2)

    @tasklet
    def streams(word: str):
        assert (sys.stdout.mode, sys.stdout.name, sys.stderr.name) == ("w", "<stdout>", "<stderr>")
        assert isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty()
        print(word, 1)
        ERRORS.write(f"{word} 2\\n")
        for byte in f"{word} 3 \\u20ac\\n".encode():
            sys.stdout.buffer.write(bytes([byte]))
        with mock.patch("sys.stdout", io.StringIO()):
            print("hidden")
        sys.stdout = io.TextIOWrapper(sys.stdout.detach())
        print(word, 4)
        sys.stdout = os.fdopen(sys.stdout.fileno(), "w", 1)
        print(word, 5)
        subprocess.run(["echo", word, "6"], stdout=sys.stdout)
        sys.stdout.close()
        sys.stdout = open(f"{word}.txt", "w")
        print(word, 7)

    @tasklet
    def redirect(takes: bool):
        taken = io.StringIO()
        with contextlib.redirect_stdout(taken) if takes else contextlib.nullcontext():
            BOTH.wait()
            print(takes)
            BOTH.wait()
        print("after")
        return taken.getvalue()

    def speak(word):
        print(word, os.environ["TASKLETS_JOB"], flush=True)
        os.system(f"echo {word} >&2")

    @tasklet
    def in_a_child(method: str):
        child = multiprocessing.get_context(method).Process(target=speak, args=[method])
        child.start()
        child.join()

    @tasklet
    def logs(word: str, setup: str = "None"):
        eval(setup)
        logging.info(word)
"""

STOPPING = """
    import asyncio, multiprocessing, subprocess
    from concurrent.futures import ProcessPoolExecutor

    POOL = ProcessPoolExecutor(1)

    def stray(name):
        if os.fork() == 0:
            os.setsid()
            mark(f"{name} {os.getpid()}")
            time.sleep(600)
        os._exit(0)

    @tasklet
    def scatter(monitor):
        subprocess.run(f"setsid sleep 600 & echo own-env $! >> marks", shell=True, env={})
        mark(f"no-env {subprocess.Popen(['env', '-i', 'sleep', '600']).pid}")
        script = "sleep 600 & echo posix-spawn $! >> marks"
        os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", script], {}), 0)
        for method in ("fork", "forkserver"):
            multiprocessing.get_context(method).Process(target=stray, args=[method]).start()
        mark(f"shared {POOL.submit(os.getpid).result()}")
        subprocess.run("echo waited-for $$ >> marks; exec sleep 600", shell=True)

    @tasklet
    def leave_one():
        return subprocess.Popen(["sleep", "600"]).pid

    @tasklet
    @hung_after("1h", grace="1h")
    def trapped(monitor):
        trap = "echo cleaning; until [ -e clean ]; do sleep 0.01; done; echo cleaned; exit"
        subprocess.Popen(f"trap '{trap}' TERM; echo trap set >> marks; sleep 600 & wait", shell=True)
        monitor.sleep("1h")

    @tasklet
    @hung_after("1h", grace=0.1)
    async def deaf(name: str):
        subprocess.Popen(f"trap '' TERM; echo $$ > {name}; exec sleep 600", shell=True)
        await asyncio.sleep(3600)

    def ask():
        print(connect().tasklet("inner").call())

    @tasklet(pool="one")
    def outer(tell: str):
        subprocess.run([tell, "default", "run", "inner"], env={}, check=True)
        child = multiprocessing.get_context("fork").Process(target=ask)
        child.start()
        child.join()

    @tasklet(pool="one")
    def inner():
        return "answered"
"""

LOGGING_INI = """
    [loggers]
    keys = root
    [handlers]
    keys = file
    [formatters]
    keys =
    [logger_root]
    handlers = file
    [handler_file]
    class = FileHandler
    args = ("ini.log",)
"""
CLEAN = [None, "base", 0o640]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("neighbours")).without_built_ins()
    rig.profile("pools: {one: 1}")
    plugins = {"state": STATE, "confined": CONFINED + STATE, "output": OUTPUT, "stopping": STOPPING}
    for name, code in plugins.items():
        plugin(rig, code, name)
    rig.start()
    yield rig
    rig.close()


def lines(job):
    assert outcomes(job) == ["succeeded"], job.log()
    return job.log().splitlines()


@pytest.mark.parametrize("name", ["state", "confined"])
def test_a_run_starts_with_what_the_import_left(rig, name):
    assert call(rig, f"{name}.untidy") == [["acme", "elsewhere", 0o600], [None, "elsewhere", 0o600]]
    assert call(rig, f"{name}.tidy") == [CLEAN, CLEAN]
    call(rig, f"{name}.untidy_coroutine")
    assert call(rig, f"{name}.tidy_coroutine") == [CLEAN, CLEAN]


def test_a_neighbour_keeps_its_folder_while_another_run_is_elsewhere(rig):
    untidy = submit(rig, "state.untidy", True)
    until((rig.home / "base/changed").exists)
    seen = call(rig, "state.tidy")
    release(rig, "base/gate")
    assert outcomes(untidy) == ["succeeded"] and seen == [CLEAN, CLEAN]


def test_an_error_that_a_process_of_its_own_would_cure_says_so(rig):
    call(rig, "state.reactor")
    jobs = [submit(rig, "state.needs_a_process", what) for what in ("signal", "sqlite")]
    for job, word in zip([*jobs, submit(rig, "state.reactor")], ["Signal", "SQLite", "Twisted"], strict=True):
        assert word in job.wait(30).error.message and "isolated=True" in job.error.message


def test_the_current_monitor_needs_no_parameter(rig):
    job = submit(rig, "state.monitored")
    assert job.result(30) == job.id and job.warnings == ["from a helper"]
    answer = json.loads(rig.run("tasklets", "debug", "state.monitored", "--json").stdout)
    assert answer["warnings"] == ["from a helper"]


def test_stdout_is_a_text_file_that_a_run_may_wrap_replace_and_close(rig):
    for word in ("first", "second"):
        assert lines(submit(rig, "streams", word)) == [f"{word} {n}" for n in (1, 2, "3 €", 4, 5, 6)]
        assert rig.read(f"{word}.txt") == f"{word} 7\n"


def test_a_redirect_takes_no_line_of_a_neighbour(rig):
    taker, other = submit(rig, "redirect", True), submit(rig, "redirect", False)
    assert (lines(taker), taker.result()) == (["after"], "True\n")
    assert lines(other) == ["False", "after"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_multiprocessing_child_writes_to_its_runs_log(rig, method):
    job = submit(rig, "in_a_child", method)
    assert lines(job) == [f"{method} {job.id}", method]


def test_logging_to_a_file_writes_it_and_runs_keep_their_logs(rig):
    rig.write("logging.ini", LOGGING_INI)
    handlers = {"file": {"class": "logging.FileHandler", "filename": "dict.log"}}
    by_dict = {"version": 1, "handlers": handlers, "root": {"handlers": ["file"]}}
    assert lines(submit(rig, "logs", "before")) == ["INFO before"]
    for file, setup in {
        "plain.log": "logging.basicConfig(filename='plain.log')",
        "other.log": "logging.basicConfig(filename='other.log')",
        "forced.log": "logging.basicConfig(filename='forced.log', force=True)",
        "dict.log": f"logging.config.dictConfig({by_dict})",
        "ini.log": "logging.config.fileConfig('logging.ini')",
    }.items():
        assert lines(submit(rig, "logs", "one", setup)) == ["INFO one"]
        assert lines(submit(rig, "logs", "two")) == ["INFO two"]
        assert [line[-3:] for line in rig.read(file).splitlines()] == ["one", "two"]
    console = "logging.basicConfig(format='> %(message)s', force=True)"
    assert lines(submit(rig, "logs", "once", console)) == ["> once"]


def test_a_plain_cancel_ends_every_process_of_the_run_and_no_other(rig):
    left = call(rig, "leave_one")
    job = submit(rig, "scatter")
    until(lambda: len(marks(rig)) == 7)
    pids = {name: int(pid) for name, pid in map(str.split, marks(rig))}
    job.cancel()
    assert outcomes(job) == ["cancelled"]
    assert [name for name, pid in pids.items() if not is_gone(pid)] == ["shared"]
    assert not is_gone(left)


def test_a_stopped_run_ends_only_after_its_trap(rig):
    job = submit(rig, "trapped")
    marked(rig, "trap set")
    job.cancel(force=True)
    until(lambda: "cleaning" in job.log())
    assert job.refresh().state == "running"
    release(rig, "clean")
    assert outcomes(job) == ["cancelled"] and "cleaned" in job.log()


@pytest.mark.parametrize("force", [False, True])
def test_a_process_that_ignores_sigterm_is_killed_after_the_grace(rig, force):
    job = submit(rig, "deaf", f"deaf{force}")
    pid = int(until(lambda: rig.read(f"deaf{force}")))
    job.cancel(force=force)
    assert outcomes(job) == ["cancelled"] and is_gone(pid)


def test_a_run_gives_up_its_slot_while_its_process_waits_for_a_job(rig):
    job = submit(rig, "outer", str(PROGRAMS / "tell"))
    assert lines(job).count("answered") == 2
    assert rig.client.jobs(tasklet="stopping.inner")[0].asked_by == f"job {job.id}"


def test_logging_configured_at_import_and_green_threads(rig):
    code = """
        import logging
        logging.basicConfig(filename="import.log", format="%(message)s")
        logging.getLogger("chatty").addHandler(logging.StreamHandler())

        @tasklet
        def note():
            logging.info("quiet")
            logging.getLogger("chatty").info("loud")
    """
    plugin(rig, code, "filed")
    plugin(rig, "from gevent import monkey\nmonkey.patch_all()", "green")
    until(lambda: is_serving(rig, "filed"))
    assert lines(submit(rig, "note")) == ["INFO quiet", "loud"] and rig.read("import.log") == "quiet\nloud\n"
    assert "gevent's patch_all()" in str(load_error(rig, "green"))
