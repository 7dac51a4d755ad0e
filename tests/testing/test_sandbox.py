import asyncio
import sys
import threading
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tasklet_container import InvalidInput, JobCancelled, JobFailed, NotFound, Unavailable
from tasklet_container.testing import Sandbox
from tests.support.rig import until
from tests.support.sandboxes import times


def test_a_call_gives_its_result_log_progress_and_warnings(sandbox_of):
    box = sandbox_of("""
        import logging

        @tasklet
        def count(n: int, monitor):
            print("printed")
            logging.getLogger("lib").info("logged")
            for _ in monitor.track(range(n), "Rows"):
                monitor.sleep(minutes=1)
            monitor.warn("careful")
            return n
    """)
    job = box.submit("count", "3")
    box.advance(minutes=2)
    assert (job.state, job.progress.done, job.log()) == ("running", 2, "printed\nINFO logged\n")
    assert (job.result(), job.warnings, job.finished_at) == (3, ["careful"], "2027-01-04T00:03:00.000Z")
    with pytest.raises(InvalidInput, match="n must be a whole number"):
        box.call("count", "three")
    with pytest.raises(NotFound, match="did you mean 'count'"):
        box.call("cont")
    with pytest.raises(Unavailable, match="real container"):
        box.request("reload")
    with pytest.raises(TimeoutError):
        box.submit("count", 5).result(timeout=60)


def test_retries_back_off_and_defer_waits_on_the_fake_clock(sandbox_of):
    box = sandbox_of("""
        @tasklet(retries=2, backoff="1m")
        def flaky():
            raise OSError("down")

        @tasklet
        def later(monitor):
            if monitor.attempt == 1:
                raise Defer("2h")

        @run_on_event("job.failed")
        def alert(event):
            return event.data["tasklet"]
    """)
    with pytest.raises(JobFailed, match="OSError: down") as failure:
        box.call("flaky")
    assert "demo.py" in failure.value.job.error.traceback.splitlines()[1]
    first, second, third = (datetime.fromisoformat(run.started_at) for run in failure.value.job.runs())
    assert (
        60 <= (second - first).total_seconds() <= 75.001
        and 120 <= (third - second).total_seconds() <= 150.001
    )
    assert [job.result() for job in box.ran("alert")] == ["demo.flaky"]
    before = box.now
    box.call("later")
    assert round((box.now - before).total_seconds()) == 7200


def test_tasklets_reach_the_container_and_wait_for_each_other_in_a_full_pool(sandbox_of):
    box = sandbox_of(
        """
        @tasklet
        def fan_out(monitor):
            monitor.container.queue("mail").add({"to": "a"})
            monitor.container.emit("paid", 7)
            square = monitor.container.tasklet("square")
            return [square.call(5), *square.submit_many([(2,), (3,)]).results()]

        @tasklet
        def square(n: int, monitor):
            monitor.sleep(10)
            return n * n

        @run_on_queue("mail")
        def send(mail, monitor):
            monitor.values["sent"] = mail

        @run_on_event("paid")
        def thank(event, monitor):
            monitor.values["thanked"] = event.data
        """,
        pools={"on_demand": 1},
    )
    assert box.call("fan_out") == [25, 4, 9]
    assert times(box.ran("square")) == ["00:00:00", "00:00:10", "00:00:20"]
    assert dict(box.values) == {"sent": {"to": "a"}, "thanked": 7}
    box.submit("square", 1)
    assert "a thread of pool on_demand" in box.submit("square", 2).waiting_for


def test_rates_locks_and_delays_hold(sandbox_of):
    box = sandbox_of("""
        @tasklet(rate="2/m")
        def paced(): ...

        @tasklet(lock="one")
        def locked(monitor):
            monitor.sleep(5)
    """)
    box.tasklet("paced").submit_many([{}] * 5)
    box.tasklet("locked").options(delay="10s").submit_many([{}] * 2)
    box.advance("3m")
    assert times(box.ran("paced")) == ["00:00:00", "00:00:00", "00:01:00", "00:01:00", "00:02:00"]
    assert times(box.ran("locked")) == ["00:00:10", "00:00:15"]


@pytest.mark.parametrize(("kind", "sleep"), [("def", "monitor.sleep"), ("async def", "await asyncio.sleep")])
def test_a_sleeping_run_hangs_or_is_cancelled(sandbox_of, kind, sleep):
    box = sandbox_of(f"""
        @hung_after("1m")
        {kind} stuck(monitor):
            {sleep}(3600)

        @hung_after("1m", without_progress=True)
        {kind} busy(monitor):
            for _ in monitor.track(range(5)):
                {sleep}(50)
    """)
    with pytest.raises(JobFailed, match="hung: still running after 1m"):
        box.call("stuck")
    assert box.now.strftime("%X") == "00:01:00"
    box.call("busy")
    job = box.submit("stuck")
    assert job.cancel()
    with pytest.raises(JobCancelled):
        job.result(timeout=1)


def test_async_tasklets_share_a_loop_and_run_side_by_side_even_under_an_async_test(sandbox_of):
    async def test():
        box = sandbox_of("""
            @run_on_start
            async def begin():
                global loop
                loop = asyncio.get_running_loop()

            @tasklet
            async def nap(monitor):
                await asyncio.gather(asyncio.sleep(10), asyncio.sleep(20), asyncio.to_thread(int))
                monitor.values["naps"] = monitor.values.get("naps", 0) + 1
                return loop is asyncio.get_running_loop()

            @tasklet
            async def both(monitor):
                nap = monitor.container.tasklet("nap")
                return await asyncio.gather(nap.submit(), nap.submit())
        """)
        assert box.call("both") == [True, True]
        assert (box.values["naps"], box.now.second) == (2, 20)
        box.close()

    asyncio.run(test())


LIFE = """
    loaded = []

    @run_on_start
    def begin(monitor, settings: dict[str, int]):
        loaded.append(settings["n"])
        monitor.values["log"] = [*monitor.values.get("log", []), "start"]

    @run_on_stop
    def end(monitor):
        monitor.values["log"] = [*monitor.values["log"], "stop"]

    @tasklet
    def long(monitor):
        monitor.sleep("10m")

    @service
    def serve(monitor):
        monitor.sleep("1h")
        raise OSError("dropped")
"""


def test_a_restart_keeps_the_store_and_loses_the_memory(sandbox_of):
    box = sandbox_of(LIFE, settings={"n": 1})
    job = box.submit("long")
    box.settings["n"] = 2
    box.restart(downtime="1h")
    box.kill()
    box.start()
    job.wait()
    assert [run.outcome for run in job.runs()] == ["interrupted", "interrupted", "succeeded"]
    assert job.started_at == "2027-01-04T01:00:30.000Z"
    assert (box.values["log"], box.module.loaded) == (["start", "stop", "start", "start"], [2])
    assert box.ran("serve") == []


def test_services_restart_with_backoff_and_obey_suspend(sandbox_of):
    threads = set(threading.enumerate())
    box = sandbox_of(LIFE, settings={"n": 1}, services=True)
    box.advance("90m")
    box.tasklet("serve").suspend()
    box.tasklet("serve").resume()
    assert [job.state for job in box.ran("serve")] == ["failed", "cancelled", "running"]
    assert box.ran("serve")[1].started_at == "2027-01-04T01:00:00.500Z"
    box.close()
    until(lambda: set(threading.enumerate()) <= threads)
    assert "demo" not in sys.modules


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        ("x = 1 / 0", {}, r"demo\.py:5: ZeroDivisionError"),
        (
            "@run_on_start\ndef a(): raise OSError('no')",
            {},
            r"(?s)start-up tasklet demo\.a failed.*OSError: no",
        ),
        ("@tasklet\ndef poll(): ...", {"overrides": {"pol": {"retries": 1}}}, "there is no tasklet 'pol'"),
        ("@tasklet\ndef a(): ...", {"overrides": {"a": {"schedule": "0 0 30 2 *"}}}, "never"),
        ("", {"tz": "Europe/Berlim"}, "Europe/Berlin"),
    ],
)
def test_what_would_not_load_in_a_container_does_not_load_here(sandbox_of, code, options, message):
    path = sys.path[:]
    with pytest.raises(InvalidInput, match=message):
        sandbox_of(code, **options)
    assert sys.path == path


def test_a_plugin_is_named_by_path_entry_point_or_module(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(
        '[project.entry-points."tasklet_container.plugins"]\nhi = "greeter"'
    )
    (tmp_path / "greeter.py").write_text(
        "from tasklet_container import *\nWORD = 'hi'\n@tasklet\ndef say(monitor): return WORD"
    )
    monkeypatch.chdir(tmp_path)
    for source in (tmp_path, ".", "hi"):
        with Sandbox(source, tz="Asia/Tokyo", start="2030-05-01 09:00") as box:
            assert box.call("hi.say") == "hi"
            assert box.now == datetime(2030, 5, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))
    with pytest.raises(NotFound, match="did you mean 'hi'"):
        Sandbox("hii")
    monkeypatch.syspath_prepend(tmp_path)
    import greeter

    greeter.WORD = "patched"
    for source in (greeter, "greeter", "hi"):
        with Sandbox(source) as box:
            assert box.call("say") == "patched"
    del sys.modules["greeter"]


def test_a_run_finds_its_monitor_and_sees_no_arguments_of_the_tests(sandbox_of):
    sandbox = sandbox_of(
        """
        import sys

        @tasklet
        async def own_job():
            return [Monitor.current().job_id, sys.argv[1:]]
        """
    )
    job = sandbox.tasklet("own_job").submit()
    assert job.result() == [job.id, []]
