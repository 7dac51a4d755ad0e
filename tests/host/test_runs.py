"""What a run can do inside its host. One container serves them all."""

import pytest

from tests.host.support import call, outcomes, plugin, release, submit
from tests.support.rig import Rig, until

CODE = """
    import asyncio, decimal, logging, multiprocessing, subprocess, threading
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    def square(n):
        return n * n

    @tasklet
    def in_processes(method: str):
        context = multiprocessing.get_context(method)
        with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
            return pool.map(square, [2, 3]) + [executor.submit(square, 4).result()]

    @tasklet
    def forks():
        if (child := os.fork()) == 0:
            sys.exit(5)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    BOTH, SHARED = threading.Barrier(2), ThreadPoolExecutor(1)

    def in_a_thread(text):
        thread = threading.Thread(target=print, args=[text])
        thread.start()
        thread.join()

    @tasklet
    def speak(word: str):
        for say in (
            print,
            logging.getLogger("library").info,
            in_a_thread,
            lambda text: SHARED.submit(print, text).result(),
            lambda text: subprocess.run(["echo", text]),
            lambda text: os.system(f"echo {text} >&2"),
        ):
            BOTH.wait()
            say(word)

    @tasklet
    def flood():
        os.system("printf '\\\\210'; head -c 20000000 /dev/zero | tr '\\\\0' x; printf end")

    EIGHT = threading.Barrier(8)

    @tasklet
    def outer(n: int, monitor):
        EIGHT.wait()
        return monitor.container.tasklet("inner").call(n)

    @tasklet
    def inner(n: int):
        return -n

    @tasklet
    def progress(monitor):
        monitor.begin("Copying", 10)
        monitor.worked(2)
        part = monitor.part(4)
        part.begin("Photos", 100)
        part.worked(50)
        hold("progress")
        part.worked(50)

    @tasklet
    def miscount(amount: str, monitor):
        monitor.begin("Counting", 10**30)
        monitor.worked(1)
        monitor.worked(eval(amount))
        monitor.part(float("nan")).begin("Nothing", 0)
        hold(f"counted {monitor.job_id}")

    @tasklet
    def leak(api_key: str, settings, monitor):
        text = " ".join([api_key, settings["token"], os.environ["DB_PASSWORD"], os.environ["HOOK"], "plain"])
        print(text)
        os.system("echo $DB_PASSWORD $INHERITED_SECRET")
        os.write(2, f"raw {settings['token']}\\n".encode())
        monitor.warn(text)
        monitor.status(text)
        raise ValueError(text)

    class Counter:
        def __init__(self, settings):
            self.count = int(settings["first"])

        @tasklet
        def bump(self):
            self.count += 1

        @tasklet
        async def read(self, monitor):
            await asyncio.sleep(0)
            await asyncio.to_thread(print, "from a thread")
            return self.count
"""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("runs"))
    rig.env |= {"INHERITED_SECRET": "s3cret-inherited", "HOOK": "s3cret-trigger"}
    rig.settings('limits: {log: 1MB}\nweb: {port: 0, trigger_token: "${HOOK}"}')
    rig.profile("env: {DB_PASSWORD: s3cret-env}\nsettings: {demo: {token: s3cret-setting, first: 40}}")
    plugin(rig, CODE)
    rig.start()
    host = call(rig, "pid")
    yield rig
    try:
        assert call(rig, "pid") == host
    finally:
        rig.close()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_finds_the_plugins_functions(rig, method):
    assert call(rig, "in_processes", method) == [4, 9, 16]


def test_a_forked_child_that_exits_does_not_end_its_parents_run(rig):
    assert call(rig, "forks") == 5


def test_each_log_holds_its_own_lines(rig):
    for word, job in [(word, submit(rig, "speak", word)) for word in ("left", "right")]:
        assert sorted(job.wait(30).log().splitlines()) == [f"INFO {word}", *[word] * 5]


def test_a_flood_of_bytes_is_capped_with_a_marker(rig):
    job = submit(rig, "flood")
    assert outcomes(job) == ["succeeded"]
    log = job.log()
    assert log.startswith("\ufffdxxx") and log.endswith("xxxend") and "left out" in log
    assert 900_000 < len(log) < 1_100_000


def test_runs_that_fill_a_pool_can_wait_for_jobs_in_it(rig):
    assert rig.client.tasklet("outer").submit_many([(n,) for n in range(8)]).results(30) == [
        -n for n in range(8)
    ]


def test_progress_shows_while_it_runs_and_stays_afterwards(rig):
    job = submit(rig, "progress")
    until(lambda: job.refresh().progress == {"name": "Copying", "done": 4, "total": 10, "status": "Photos"})
    release(rig, "progress")
    assert job.wait(30).progress.done == 6


@pytest.mark.parametrize(
    ("amount", "done"), [("float('nan')", 1), ("1e999", 1), ("decimal.Decimal('1.5')", 2.5), ("10**30", 1e30)]
)
def test_an_odd_amount_of_progress_harms_nothing(rig, amount, done):
    job = submit(rig, "miscount", amount)
    until(
        lambda: (progress := job.refresh().progress) and (progress.done, progress.status) == (done, "Nothing")
    )
    release(rig, f"counted {job.id}")
    assert outcomes(job) == ["succeeded"]


@pytest.mark.parametrize("amount", ["'3'", "None", "1j"])
def test_progress_that_is_no_number_fails_only_its_run(rig, amount):
    job = submit(rig, "miscount", amount)
    assert outcomes(job) == ["failed"] and "real number" in job.error.message


def test_secrets_are_masked_in_logs_errors_and_progress(rig):
    jobs = []

    def is_logged():
        """Another test of this container may have used up the plugin's lines for this second."""
        jobs.append(submit(rig, "leak", "s3cret-argument").wait(30))
        return all(part in rig.log for part in ("raw ****", "******** plain", "(demo.leak) failed"))

    until(is_logged)
    job = jobs[-1]
    for text in (job.log(), str(job.error), str(job.warnings), str(job.progress), rig.log):
        assert "******** plain" in text and "s3cret" not in text
    assert "s3cret" not in str(job.fields)


def test_methods_share_one_instance_whether_async_or_not(rig):
    call(rig, "bump")
    job = submit(rig, "read")
    assert job.result(30) == 41 and job.log() == "from a thread\n"
