import asyncio
import multiprocessing
import queue
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tasklet_container import InvalidInput, JobCancelled, JobFailed, NotFound, Unavailable, connect
from tests.support.rig import until


def test_a_handle_shows_progress_then_the_result_and_its_times(container, marks):
    job = marks.block("note", "a")
    progress = until(lambda: job.refresh().progress)
    assert (job.state, progress.name, progress.total, job.finished_at) == ("running", "Waiting", 2, None)
    with pytest.raises(TimeoutError):
        job.result(timeout=0.01)
    marks.open()
    assert job.result(30) == "a"
    assert job.submitted_at <= job.started_at <= job.finished_at
    assert (job.tasklet, job.attempts, job.error) == ("work.note", 1, None)
    assert job.cancel() is False


def test_a_failure_raises_with_its_cause_and_the_hosts_traceback(container):
    with pytest.raises(JobFailed, match=r"work.divide\) failed: ZeroDivisionError") as raised:
        container.tasklet("divide").call(1, 0)
    job = raised.value.job
    assert "tasklet_container" not in job.error.traceback
    assert "a // b" in job.error.traceback and "a // b" in raised.value.__notes__[0]
    assert job.runs()[0].error.type == "ZeroDivisionError"


def test_a_queued_job_says_what_it_waits_for_and_about_how_long(container, marks, name):
    marks.submit("single", "measured").result(30)
    blocker = marks.block("single", lock=name)
    first, second = marks.submit("single", "a"), marks.submit("single", "b")
    assert first.waiting_for == "a thread of pool single (1 of 1 busy)"
    assert second.waiting_for.endswith("behind 1 job") and second.estimate >= first.estimate >= 0
    batch = container.tasklet("single").options(lock=name).submit_many([(marks.name, "c")] * 200)
    line = batch.jobs()
    assert line[0].waiting_for == f"lock {name}, held by job {blocker.id}"
    assert line[-1].estimate > line[0].estimate
    batch.cancel()
    follower = marks.submit("note", "d", after=blocker, lock=name)
    assert (follower.waiting_for, follower.estimate) == (f"job {blocker.id}", None)
    delayed = marks.submit("note", "e", delay="1h")
    assert delayed.waiting_for.startswith("its delay to end") and 3400 < delayed.estimate <= 3600
    delayed.suspend()
    assert delayed.waiting_for == "someone to resume it"


def test_a_job_is_found_by_id_or_by_key_from_another_client(shared_rig, container, name):
    job = container.tasklet("echo").options(unique=name).submit(5)
    with connect(shared_rig.home) as other:
        assert other.job(job.id).result(30) == 5 and other.job(unique=name) == job
        for lookup in (
            lambda: other.job(10**9),
            lambda: other.job(unique="none"),
            lambda: other.batch(job.id),
        ):
            with pytest.raises(NotFound):
                lookup()


def test_callbacks_come_for_any_ending_and_survive_one_that_raises(container, marks):
    called = queue.SimpleQueue()
    running, doomed = marks.block("note"), marks.submit("note", "never", delay="1h")
    running.add_done_callback(lambda job: 1 / 0)
    running.add_done_callback(lambda job: called.put(job.result()))
    doomed.add_done_callback(called.put)
    assert called.empty()
    marks.open()
    assert called.get(timeout=30) == "blocker"
    running.add_done_callback(lambda job: called.put("late"))
    assert called.get(timeout=30) == "late"
    doomed.delete()
    with pytest.raises(NotFound, match="deleted"):
        called.get(timeout=30).result()


def test_a_deleted_jobs_handle_says_so(container):
    job = container.tasklet("echo").submit(1).wait(30)
    job.delete()
    for use in (job.result, job.log, job.runs, job.cancel, job.retry, job.delete, job.suspend):
        with pytest.raises(NotFound, match=f"no job {job.id}"):
            use()


def test_jobs_and_batches_can_be_awaited(container, marks):
    echo = container.tasklet("echo")

    async def main():
        assert await asyncio.gather(*(echo.acall(n) for n in range(40))) == list(range(40))
        assert (await echo.submit_many([(1,), (2,)])).results() == [1, 2]
        with pytest.raises(JobFailed):
            await container.tasklet("divide").acall(1, 0)
        job = marks.block("note")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(job, 0.01)
        job.cancel()
        with pytest.raises(JobCancelled):
            await job

    asyncio.run(main())


def test_closing_the_client_ends_its_awaits(shared_rig, marks):
    async def main():
        with connect(shared_rig.home) as other:
            job = other.job(marks.block("note").id)
            waiting = asyncio.ensure_future(job)
            await asyncio.sleep(0)
        for wait in (waiting, job):
            with pytest.raises(Unavailable, match="closed"):
                await asyncio.wait_for(wait, 30)

    asyncio.run(main())


def test_threads_share_one_client(container):
    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(container.tasklet("echo").call, range(150))) == list(range(150))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_go_on_using_the_client(container):
    echo = container.tasklet("echo")

    def use(who):
        assert [echo.call([who, n]) for n in range(20)] == [[who, n] for n in range(20)]
        assert asyncio.run(echo.acall(who)) == who

    use("before")
    children = [multiprocessing.get_context("fork").Process(target=use, args=[n]) for n in range(2)]
    for child in children:
        child.start()
    use("parent")
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0]


def test_a_job_records_who_asked(container):
    assert container.tasklet("echo").submit().asked_by.startswith("user ")
    assert container.job(container.request("submit", tasklet="echo", asked_by="crm")["id"]).asked_by == "crm"
    marker = time.time()
    parent = container.tasklet("delegate").submit("echo", {"value": marker}).wait(30)
    [child] = [job for job in container.jobs(tasklet="echo") if job.arguments.get("value") == marker]
    assert child.asked_by == f"job {parent.id}"
    assert container.emit("invoice.paid")[0].asked_by == "event invoice.paid"


def test_one_job_is_shown_whole_and_a_listing_says_what_it_left_out(container):
    large = "x" * 50_000
    job = container.tasklet("echo").submit(large, token="hunter2").wait(30)
    assert job.fields["abridged"] and job.result() == large
    assert job.arguments == {"value": large, "token": "********"} and not job.fields["abridged"]
    [listed] = [each for each in container.jobs(tasklet="echo") if each == job]
    assert listed.fields["abridged"] and listed.fields["result"] is None
    assert listed.result() == large


def nested(levels):
    value = 0
    for _ in range(levels):
        value = [value]
    return value


def test_values_just_under_the_limits_pass_and_those_over_are_refused_by_name(container, name):
    echo, inbox = container.tasklet("echo"), container.queue(name, create=True)
    for value in ("x" * 199_000, nested(20)):
        assert echo.call(value) == value and inbox.add(value).payload == value
    senders = (
        echo.submit, inbox.add, lambda value: echo.submit_many([(1,), (value,)]),
        lambda value: container.emit("invoice.paid", value),
    )  # fmt: skip
    for send in senders:
        for value, limit in (
            ("x" * 210_000, "limits.size"), ("x" * 8_000_000, "limits.size"), (nested(21), "limits.depth"),
            (nested(600), "limits.depth"), (nested(5000), "limits.depth"), (float("nan"), "JSON"),
            (object(), "JSON"),
        ):  # fmt: skip
            with pytest.raises(InvalidInput, match=limit):
                send(value)
    assert inbox.counts.queued == 2
    assert "limits.size" in str(container.tasklet("repeat").submit("x", 300_000).wait(30).fields)


def test_past_the_limit_of_queued_jobs_submits_are_refused_until_there_is_room(rig):
    rig.settings("limits: {queued: 10}\nqueues: [inbox]")
    inbox = rig.start().queue("inbox")
    rig.client.tasklet("housekeeping.prune", "system").call()
    with pytest.raises(Unavailable, match=r"limits\.queued"):
        inbox.add_many(range(5000))
    batch = inbox.add_many(range(10))
    with pytest.raises(Unavailable, match=r"limits\.queued"):
        inbox.add()
    batch.jobs()[0].cancel()
    assert inbox.add().state == "queued"
