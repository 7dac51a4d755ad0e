"""The awaitable form of each call, and calls to a container that is away or frozen."""

import asyncio
import inspect
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tasklet_container import Actor, Batch, Container, Entry, InvalidInput, Job, Queue, Unavailable, connect
from tasklet_container.client import endpoint, multiplexer
from tasklet_container.client.queues import ClaimedJob
from tasklet_container.client.tasklets import TaskletHandle
from tests.client.work import Marks, start


@pytest.mark.parametrize("kind", [Container, TaskletHandle, Entry, Job, Batch, Queue, ClaimedJob, Actor])
def test_each_call_that_waits_has_an_awaitable_form(kind):
    never_wait = {"tasklet", "entry", "close", "options", "item", "outcome", "add_done_callback", "claimed"}
    calls = dict(inspect.getmembers(kind, inspect.isfunction))
    awaitable = {name.rstrip("_") for name in calls if inspect.iscoroutinefunction(calls[name])}
    blocking = {name for name in calls if not name.startswith("_")} - awaitable - never_wait - {"await_"}
    assert {f"a{name}" for name in blocking} <= awaitable


def test_awaited_calls_share_one_thread(shared_rig, name):
    async def main():
        async with connect(shared_rig.home, lazy=True) as container:
            before, echo = set(threading.enumerate()), container.tasklet("echo")
            jobs = await asyncio.gather(*map(echo.asubmit, range(200)))
            assert await asyncio.gather(*(job.aresult(30) for job in jobs)) == list(range(200))
            assert len(set(threading.enumerate()) - before) == 1
            assert (await container.ajob(jobs[0].id)).state == "succeeded"
            assert await (await echo.asubmit_many([(1,), (2,)])).aresults() == [1, 2]
            with pytest.raises(InvalidInput, match=r"limits\.size"):
                await echo.asubmit("x" * 4_000_000)

            queue = await container.aqueue(name, create=True)
            with pytest.raises(TimeoutError):
                await queue.aclaim(timeout=0.01)
            added = await queue.aadd("payload")
            with pytest.raises(KeyError):
                async with await queue.aclaim() as claimed:
                    raise KeyError(claimed.payload)
            assert (await added.await_()).error.message == "'payload'"

    asyncio.run(main())


def test_waits_that_fill_a_connection_hold_up_no_other_call(container, monkeypatch):
    monkeypatch.setattr(multiplexer, "_MOST_PENDING", 5)

    async def main():
        job = await container.tasklet("echo").options(delay="1h").asubmit()
        waits = [asyncio.create_task(job.await_()) for _ in range(12)]
        await asyncio.sleep(0)
        assert await job.acancel()
        assert {each.state for each in await asyncio.gather(*waits)} == {"cancelled"}

    asyncio.run(main())


def test_a_slow_callback_delays_no_await(container):
    echo, inside, leave = container.tasklet("echo"), threading.Event(), threading.Event()
    job = echo.options(delay="1h").submit()
    job.add_done_callback(lambda _: (inside.set(), leave.wait(60)))
    job.cancel()
    assert inside.wait(30)
    assert asyncio.run(asyncio.wait_for(echo.acall(1), 30)) == 1
    leave.set()


def test_a_container_that_is_down_or_frozen_costs_a_caller_only_its_patience(bare_rig, monkeypatch):
    async def give_up_on_a_submit():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(lazy.tasklet("echo").asubmit("never sent"), 0.05)

    with connect(bare_rig.home, lazy=True) as lazy:
        asyncio.run(give_up_on_a_submit())
        start(bare_rig)
        assert asyncio.run(lazy.tasklet("echo").acall("sent")) == "sent"
        assert len(lazy.jobs(tasklet="echo")) == 1

    monkeypatch.setattr(endpoint, "_SHORTEST_SILENCE", 0)
    with connect(bare_rig.home, patience=1) as container, ThreadPoolExecutor() as threads:
        job, echo = container.job(Marks(bare_rig).block("note").id), container.tasklet("echo")
        waits = [threads.submit(job.result), threads.submit(asyncio.run, job.aresult())]
        with pytest.raises(TimeoutError, match="has not finished"):
            job.wait(1.2)  # A wait that is merely long outlasts the patience.
        assert not any(wait.done() for wait in waits)
        bare_rig.process.send_signal(signal.SIGSTOP)
        waits += [threads.submit(echo.submit, "x" * 900_000), threads.submit(asyncio.run, echo.asubmit())]
        for wait in waits:
            with pytest.raises(Unavailable, match="may be frozen"):
                wait.result(30)


def test_a_lazy_client_looks_for_its_home_on_first_use(tmp_path):
    container = connect(tmp_path, lazy=True)
    for use in (container.status, lambda: asyncio.run(container.astatus())):
        with pytest.raises(Unavailable, match="tasklets init"):
            use()
