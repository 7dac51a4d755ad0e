import json
from datetime import datetime

import pytest

from tasklet_container import Defer, InvalidInput, JobCancelled, JobFailed, NotFound
from tests.support.rig import until


def test_lower_priority_numbers_go_first_then_older_jobs(marks):
    marks.block("single")
    jobs = [
        marks.submit("single", label, priority=n) for label, n in zip("dbca", (101, 5, 5, -1), strict=True)
    ]
    marks.open()
    jobs[0].wait(30)
    assert marks.seen == ["blocker", *"abcd"]


def test_a_delayed_job_starts_unaided_and_not_early(marks):
    job = marks.submit("note", "a", delay="200ms").wait(30)
    waited = datetime.fromisoformat(job.started_at) - datetime.fromisoformat(job.submitted_at)
    assert waited.total_seconds() >= 0.19


def test_a_job_expires_unaided_and_tell_takes_the_same_options(shared_rig, container, marks, name):
    holder = marks.block("note", lock=name)
    with pytest.raises(JobCancelled, match="Expired: it had not started by"):
        marks.submit("note", "late", lock=name, expires="50ms").result(30)
    holder.cancel()
    done = shared_rig.tell(
        "run", "echo", "--at", "2900-01-01T09:00Z", "--expires", "1h", "--detach", "--json"
    )
    job = container.job(json.loads(done.stdout)["id"])
    assert job.expires_at == "2900-01-01T10:00:00.000Z" and job.cancel()


def test_retries_are_spent_one_run_at_a_time_each_on_record(container):
    job = container.tasklet("flaky").submit(2)
    assert job.result(30) == 3
    assert [run.outcome for run in job.runs()] == ["failed", "failed", "succeeded"]
    assert job.log(attempt=1).startswith("attempt 1\n") and job.log() == "attempt 3\n"
    spent = container.tasklet("flaky").submit(4)
    with pytest.raises(JobFailed, match="attempt 3"):
        spent.result(30)
    assert spent.retry().result(30) == 5


def test_abort_skips_the_retries_and_defer_spends_none(container):
    aborted = container.tasklet("aborts").submit().wait(30)
    assert (aborted.state, aborted.attempts, aborted.fields["result"]) == ("failed", 1, {"rows": 3})
    deferred = container.tasklet("defers").submit().wait(30)
    assert [run.outcome for run in deferred.runs()] == ["deferred", "deferred", "succeeded"]


def test_concurrency_holds_back_a_third_run(marks):
    first, _ = marks.block("pair", "a"), marks.block("pair", "b")
    third = marks.submit("pair", "c")
    assert (third.state, third.waiting_for) == ("queued", "its concurrency limit of 2")
    first.cancel()
    assert third.result(30) == "c"


def test_a_rate_lets_more_start_while_the_first_runs_go_on(container, marks):
    batch = container.tasklet("paced").submit_many([(marks.name, str(n), True) for n in range(3)])
    until(lambda: len(marks.seen) == 3)
    last = batch.jobs()[2]
    waited = datetime.fromisoformat(last.started_at) - datetime.fromisoformat(last.submitted_at)
    assert waited.total_seconds() >= 0.99


def test_a_unique_key_gives_the_same_job_while_it_is_unfinished_or_recent(container, marks, name):
    first = marks.block("note", unique=name)
    again = marks.submit("note", "again", unique=name)
    assert again == first and again.duplicate and not first.duplicate
    other = container.tasklet("echo").options(unique=name).submit("another tasklet")
    assert other.result(30) == "another tasklet" and container.job(unique=name, tasklet="echo") == other
    marks.open()
    first.wait(30)
    assert marks.submit("note", "recent", unique=name, unique_for="1h") == first
    assert marks.submit("note", "new", unique=name).result(30) == "new"
    assert marks.seen == ["blocker", "new"]


def test_a_lock_keeps_order_over_priority_and_through_a_backoff(container, marks, name):
    failing = container.tasklet("backs_off").options(lock=name).submit()
    until(lambda: (failing.refresh().waiting_for or "").startswith("its retry"))
    jobs = [marks.submit("note", label, lock=name, priority=-n) for n, label in enumerate("abc")]
    assert jobs[0].waiting_for == f"lock {name}, held by job {failing.id}"
    failing.cancel()
    jobs[-1].wait(30)
    assert marks.seen == [*"abc"]


def test_a_job_after_a_failure_is_cancelled_with_the_cause_and_can_be_retried(container, marks):
    cause = container.tasklet("needs_open").options(delay="1h").submit(marks.name)
    second = marks.submit("note", "second", after=cause)
    third = marks.submit("note", "third", after=[second])
    cleanup = marks.submit("note", "cleanup", after_finished=cause)
    cause.cancel()
    with pytest.raises(JobCancelled, match=f"job {second.id} was cancelled"):
        third.result(30)
    assert cleanup.result(30) == "cleanup"
    assert cause.retry().wait(30).state == "failed"
    with pytest.raises(JobCancelled, match=f"job {cause.id} failed"):
        container.tasklet("echo").options(after=cause).call()
    with pytest.raises(InvalidInput, match="retry that first"):
        second.retry()
    marks.open()
    assert container.request("retry", ids=[third.id, cause.id, second.id])["count"] == 3
    third.wait(30)
    assert marks.seen == ["cleanup", "second", "third"]
    with pytest.raises(NotFound):
        marks.submit("note", "never", after=10**9)


def test_a_retry_can_bring_its_followers_along(shared_rig, container, marks):
    cause = container.tasklet("needs_open").submit(marks.name)
    last = marks.submit("note", "last", after=marks.submit("note", "second", after=cause))
    last.wait(30)
    assert shared_rig.tell("retry", cause.id, "--followers").stdout == (
        f"Queued job {cause.id} and 2 followers again\n"
    )
    assert last.wait(30).state == "cancelled"
    marks.open()
    cause.retry(followers=True)
    assert last.result(30) == "last" and marks.seen == ["second", "last"]


def test_retry_takes_a_pattern_and_says_why_it_leaves_a_job(container, marks, name):
    needs_open = container.tasklet("needs_open")
    older, newer = (needs_open.options(unique=name).submit(marks.name).wait(30) for _ in range(2))
    with pytest.raises(InvalidInput, match=f"job {newer.id} has since taken its unique key"):
        older.retry()
    marks.open("now")
    retried = container.request("retry", profile="default", tasklet="needs_*")["ids"]
    assert newer.id in retried and older.id not in retried
    assert newer.result(30) == "now"
    with pytest.raises(InvalidInput, match="it has succeeded"):
        newer.retry()


def test_a_batch_is_submitted_whole_or_not_at_all(container, marks, name):
    note = container.tasklet("note")
    with pytest.raises(InvalidInput, match=r"Item 1: work\.note: label is missing"):
        note.submit_many([(marks.name, "a"), (marks.name,)])
    with pytest.raises(NotFound):
        note.submit_many([(marks.name, "b"), note.options(after=10**9).item(marks.name, "c")])
    with pytest.raises(InvalidInput, match="a key of its own"):
        note.options(unique=name).submit_many([(marks.name, "d"), (marks.name, "e")])
    assert container.jobs(tasklet="note", text=f'"{marks.name}"') == []
    assert note.submit_many([]).results(30) == []


def test_a_failed_item_stops_no_other_and_can_be_retried_before_the_final_job(container, marks, name):
    flaky = container.tasklet("flaky")
    batch = flaky.submit_many([{"failures": 0}, (3,), flaky.options(priority=7).item(0)])
    final = marks.submit("note", "final", after=batch)
    results = container.batch(batch.id).results(30, return_exceptions=True)
    assert results[::2] == [1, 1] and isinstance(results[1], JobFailed)
    assert [job.priority for job in batch] == [100, 100, 7]
    assert (batch.progress.done, batch.progress.failed, batch.progress.total) == (3, 1, 3)
    with pytest.raises(JobCancelled, match=f"1 of the jobs of batch {batch.id} did not succeed"):
        final.result(30)
    assert batch.retry_failed(followers=True) == 2
    assert final.result(30) == "final"
    assert batch.results(0) == [1, 4, 1]


def test_a_batch_waits_for_a_job_that_it_shares_and_does_not_cancel_it(container, marks, name):
    shared, note = marks.block("note", unique=name), container.tasklet("note")
    own = note.options(delay="1h").item(marks.name, "own")
    batch = note.submit_many([own, note.options(unique=name).item(marks.name, "double")])
    final = marks.submit("note", "final", after_finished=batch)
    assert batch.cancel() == 1
    with pytest.raises(TimeoutError):
        batch.wait(0.01)
    assert final.state == "queued"
    marks.open()
    assert batch.results(30, return_exceptions=True)[1] == "blocker" and batch.jobs()[1] == shared
    assert [job.duplicate for job in batch] == [False, True]
    assert container.request("batch.jobs", id=batch.id) == [[batch.id + 1, False], [shared.id, True]]
    assert final.result(30) == "final"


def test_cancelling_a_large_batch_ends_its_running_and_queued_jobs(container, marks):
    batch = container.tasklet("single").submit_many([(marks.name, "a", True)] * 2500)
    until(lambda: marks.seen)
    assert batch.cancel() == 2500
    assert batch.wait(30).progress.cancelled == 2500 and marks.seen == ["a"]
    with pytest.raises(NotFound):
        container.request("cancel", batch=10**9)


def test_defer_takes_a_duration_as_keywords_too():
    assert Defer(minutes=1, seconds=30).seconds == Defer("90s").seconds == 90
