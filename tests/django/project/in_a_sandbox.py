"""The back end against Django's documentation, through the fixture and under pytest-django."""

from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.tasks import default_task_backend, signals
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.utils import timezone
from first import tasks
from first.models import Note
from second.tasks import echo as second_echo
from site_of_tests.urls import beside_the_views

from tasklet_container import JobCancelled, JobFailed, ResultUnavailable, connect
from tasklet_container.django import Backend

made_before_the_test = connect(lazy=True, profile="production")


def fresh(result):
    result.refresh()
    return result


def test_arguments_and_results_travel_as_they_are(tasklets):
    result = tasks.echo.enqueue(7, (1, 2), "x", settings=1, monitor=2, args=3)
    assert (result.status, result.attempts, len(result.id) < 64) == ("READY", 0, True)
    found = default_task_backend.get_result(result.id)
    assert found.return_value == [7, [1, 2], ["x"], 1, 2, 2027, {"args": 3}]
    assert (found.args, found.kwargs) == ([7, [1, 2], "x"], {"settings": 1, "monitor": 2, "args": 3})
    assert (found.task, found.backend, found.attempts, found.errors) == (tasks.echo, "default", 1, [])
    assert found.enqueued_at == result.enqueued_at and found.started_at <= found.finished_at
    assert tasks.echo.get_result(tasks.echo.enqueue("a", b=None).id).kwargs == {"b": None}
    assert fresh(second_echo.enqueue()).return_value == "the second app's"
    assert fresh(beside_the_views.enqueue()).return_value == "found"

    with pytest.raises(TypeError):
        tasks.echo.enqueue(timezone.now(), 1)
    with pytest.raises(InvalidTask):
        tasks.echo.using(queue_name="unknown")
    with pytest.raises(TaskResultMismatch):
        second_echo.get_result(result.id)
    for id in ("", "1", "0" * 28, "../x", made_before_the_test.tasklet("month_of").enqueue("2027-01-01").id):
        with pytest.raises(TaskResultDoesNotExist):
            default_task_backend.get_result(id)

    secret = fresh(tasks.log_in.enqueue("1234", "hunter2"))
    assert secret.return_value == 11
    assert not {"1234", "hunter2"} & {*map(str, tasklets.ran("log_in")[0].arguments.values())}
    assert not Path("tasklets").exists()


def test_each_way_to_fail_is_an_error(tasklets):
    [error, *_] = errors = fresh(result := tasks.flaky.enqueue(9)).errors
    assert (result.status, result.attempts, len(errors)) == ("FAILED", 3, 3)
    assert error.exception_class is tasks.Refused and "Refused: attempt 1" in error.traceback

    hung, cancelled = (
        tasks.hang.enqueue(),
        tasks.read.using(run_after=timezone.now() + timedelta(1)).enqueue(),
    )
    assert fresh(hung).status == "RUNNING"
    tasklets.entry(cancelled.id).job().cancel()
    tasklets.advance("2m")
    expected = [
        (hung, JobFailed),
        (cancelled, JobCancelled),
        (tasks.not_json.enqueue(), TypeError),
        (tasks.too_large.enqueue(), ResultUnavailable),
    ]
    for result, kind in expected:
        assert (fresh(result).status, [each.exception_class for each in result.errors]) == ("FAILED", [kind])


def test_context_and_signals(tasklets):
    seen = []

    def note(signal, sender, task_result, **_):
        seen.append((names[signal], sender, task_result.status, task_result.attempts))

    names = {signals.task_started: "started", signals.task_finished: "finished"}
    for signal in names:
        signal.connect(note)
    enqueued = []
    signals.task_enqueued.connect(receiver := lambda task_result, **_: enqueued.append(task_result.id))
    result = tasks.flaky.using(queue_name="slow").enqueue(2)
    assert fresh(result).return_value == [result.id, "RUNNING", "slow", [2], 1]
    assert (result.attempts, len(result.errors), enqueued) == (2, 1, [result.id])
    each_attempt = [("started", "RUNNING", 1), ("finished", "FAILED", 1)]
    each_attempt += [("started", "RUNNING", 2), ("finished", "SUCCESSFUL", 2)]
    assert seen == [(name, Backend, *rest) for name, *rest in each_attempt]

    result = async_to_sync(tasks.flaky_async.aenqueue)()
    async_to_sync(result.arefresh)()
    assert result.return_value == ["first.tasks.Refused"] and seen[4:] == seen[:4]
    signals.task_enqueued.disconnect(receiver)


@pytest.mark.tasklets(pools={"on_demand": 1, "slow": 1})
def test_priorities_queues_and_run_after(tasklets):
    later = tasks.nap.using(run_after=timezone.now() + timedelta(hours=1)).enqueue("later")
    tasks.nap.using(run_after=timezone.now() - timedelta(hours=1)).enqueue("busy")
    for priority in (-100, 0, 100):
        tasks.nap.using(priority=priority).enqueue(priority)
    assert fresh(tasks.nap.using(queue_name="slow").enqueue("slow")).status == "RUNNING"
    assert fresh(tasks.nap.using(queue_name="other", priority=-1).enqueue("has no pool")).status == "READY"
    tasklets.advance("59m")
    by_start = sorted(tasklets.ran("nap"), key=lambda job: job.started_at)
    assert [job.arguments["label"] for job in by_start] == ["busy", "slow", 100, 0, "has no pool", -100]
    assert fresh(later).status == "READY" and tasks.nap.get_result(later.id).task == later.task
    tasklets.advance("2m")
    assert fresh(later).status == "SUCCESSFUL"


def test_our_decorators_and_clients_convert_by_annotation(tasklets):
    tasklets.advance(days=1)
    assert [job.result() for job in tasklets.ran("site_of_tests.first.month_of")] == [5]
    assert made_before_the_test.tasklet(tasks.month_of.func).call("2027-07-01") == 7
    with pytest.raises(JobFailed, match="day"):
        connect().tasklet("month_of").call("soon")


@pytest.mark.parametrize("database", ["db", "transactional_db"])
def test_jobs_follow_the_commit_and_see_the_tests_rows(database, request):
    request.getfixturevalue(database)
    tasklets = request.getfixturevalue("tasklets")
    Note.objects.create(text="the test's")
    with transaction.atomic():
        reading = tasks.read.enqueue()
        transaction.on_commit(partial(tasks.write.enqueue, "on commit"))
        with suppress(KeyError), transaction.atomic():
            undone = tasks.write.enqueue("undone")
            raise KeyError
        Note.objects.create(text="last")
        assert fresh(reading).status == "READY" and tasklets.ran() == []
    assert fresh(reading).return_value == ["last", "the test's"]
    with pytest.raises(TaskResultDoesNotExist):
        undone.refresh()

    follower = fresh(tasks.write_later.enqueue("from a job")).return_value
    assert tasks.write.get_result(follower).return_value == "from a job"
    assert fresh(tasks.read_async.enqueue()).return_value == ["from a job", "last", "on commit", "the test's"]
    assert tasklets.call("count_async") == tasklets.call("count_in_own_loop") == 4


@pytest.mark.django_db(databases=["default", "second"])
def test_a_job_follows_every_open_transaction(tasklets):
    for rolled_back in ("default", "second", None):
        with transaction.atomic(), transaction.atomic("second"):
            tasks.read.enqueue()
            if rolled_back:
                transaction.set_rollback(True, rolled_back)
        assert len(tasklets.ran()) == (rolled_back is None)


def test_a_decorator_does_not_unmask_secrets(db, tasklets):
    assert fresh(tasks.log_in_atomically.enqueue("ada", "hunter2", "1234", code="5678")).return_value == 15
    [job] = tasklets.ran("log_in_atomically")
    assert "ada ******** ******** ********\n" in job.log()
    assert not any(secret in str(job.arguments) for secret in ("hunter2", "1234", "5678"))


def test_a_task_can_be_a_flow(db, tasklets):
    seen = []

    def note(task_result, **_):
        if task_result.task.name != "read":
            seen.append(task_result.status)

    signals.task_started.connect(note)
    signals.task_finished.connect(note)
    results = [tasks.write_and_wait.enqueue("once"), tasks.wait_async.enqueue()]
    assert [fresh(each).status for each in results] == seen == ["RUNNING"] * 2
    tasklets.advance("1h")
    assert [fresh(each).return_value for each in results] == [[1, ["once"]], "late"]
    assert (results[0].args, results[0].attempts, seen[2:]) == (["once"], 1, ["SUCCESSFUL"] * 2)
    signals.task_started.disconnect(note)
    signals.task_finished.disconnect(note)


def test_a_wrong_option_is_named():
    with pytest.raises(ImproperlyConfigured, match="did you mean 'home'"):
        Backend("default", {"OPTIONS": {"HOME": "/srv"}})
