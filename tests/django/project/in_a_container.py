"""The back end with a real container, which `manage.py tasklets` starts with no file of its own."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.tasks import default_task_backend, task
from first import tasks
from first.models import Note

from tasklet_container import JobFailed, Unavailable


def manage(*words):
    return subprocess.run([sys.executable, "manage.py", "tasklets", *words], capture_output=True, text=True)


def value_of(result):
    default_task_backend.container.entry(result.id).job(30).wait(30)
    result.refresh()
    assert result.status == "SUCCESSFUL", result.errors
    return result.return_value


def connections_of_jobs(cursor, action="pid"):
    others = "application_name = 'django' AND datname = current_database() AND pid <> pg_backend_pid()"
    cursor.execute(f"SELECT {action} FROM pg_stat_activity WHERE {others}")
    return cursor.fetchall()


@pytest.fixture
def database(django_db_blocker):
    """The real one, which the container's hosts use too."""
    with django_db_blocker.unblock():
        call_command("migrate", run_syncdb=True, verbosity=0)
        yield
    manage("stop")


@task
def unknown_to_the_container(text, token):
    pass


def test_a_project_from_its_first_job_on(database, tmp_path):
    # A copy of another database may hold an inbox that no container reads.
    with connection.cursor() as cursor:
        cursor.execute("CREATE SCHEMA tasklets CREATE TABLE inbox (id TEXT, job INT, data BYTEA)")
    with transaction.atomic():
        early = tasks.read.enqueue()
        Note.objects.create(text="a")
    with transaction.atomic():
        tasks.write.enqueue("rolled back")
        transaction.set_rollback(True)
    assert (started := manage("start", "--detach")).returncode == 0, started.stderr
    container = default_task_backend.container
    assert value_of(early) == ["a"] and len(container.jobs(profile="default")) == 1
    assert manage("tell", "default", "run", "month_of", "2027-06-01").stdout == "6\n"
    assert manage("debug", "month_of", "2027-08-01").stdout.endswith("8\n")
    with pytest.raises(JobFailed) as failure:
        container.tasklet("flaky").call(9)
    assert "first/tasks.py" in failure.value.job.error.traceback.splitlines()[1]

    waiting = unknown_to_the_container.get_result(unknown_to_the_container.enqueue("x", token="hunter2").id)
    assert (waiting.status, waiting.args) == ("READY", ["x"]) and waiting.kwargs["token"] != "hunter2"

    misfit = tasks.read.enqueue("one too many")
    container.entry(misfit.id).job(30)
    misfit.refresh()
    assert (misfit.status, misfit.errors[0].exception_class) == ("FAILED", JobFailed)

    held = [tasks.hold_until.using(queue_name="slow").enqueue(str(tmp_path / "go")) for _ in range(5)]
    last = container.entry(held[-1].id).job(30)
    assert value_of(tasks.read.enqueue()) == ["a"]
    assert "pool slow" in last.refresh().waiting_for
    (tmp_path / "go").touch()

    container.request("resize", profile="default", pool="on_demand", size=1)
    for _ in range(2):
        for each in (tasks.read, tasks.read_async, tasks.read_isolated):
            assert value_of(each.enqueue()) == ["a"]
        assert container.tasklet("count_async").call() == container.tasklet("count_in_own_loop").call() == 1
        with connection.cursor() as cursor:
            assert connections_of_jobs(cursor, "pg_terminate_backend(pid, 5000)")

    # An async run's connection goes with its thread.
    for _ in range(5):
        value_of(tasks.read_async.enqueue())
    with connection.cursor() as cursor:
        until(lambda: not connections_of_jobs(cursor))

    source = Path("second/tasks.py")
    source.write_text(source.read_text().replace("the second app's", "edited"))
    until(lambda: container.tasklet("second.tasks:echo").call() == "edited")

    assert manage("stop").returncode == 0
    with pytest.raises(Unavailable):
        early.refresh()


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
