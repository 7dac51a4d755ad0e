"""Django's `TaskResult`, made from an entry, a job and its runs."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.tasks import TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone
from msgspec import convert

from ..client.container import Container
from ..client.jobs import Job
from ..client.records import Record
from ..model.errors import JobCancelled, JobFailed, NotFound, ResultUnavailable, Unavailable
from ..model.inbox import time_of
from ..model.policy import full_name
from .calls import ENVELOPE, AnyResult, AnyTask, Envelope, as_called, task_of

_STATUSES = {
    "queued": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
}


def new_result(task: AnyTask, id: str, args: Any, kwargs: Any) -> AnyResult:
    """Raises `TypeError` for arguments that are not JSON."""
    return TaskResult(
        task=task, id=id, args=args, kwargs=kwargs, backend=task.backend, status=TaskResultStatus.READY,
        enqueued_at=_for_django(time_of(id)), started_at=None, finished_at=None, last_attempted_at=None,
        errors=[], worker_ids=[],
    )  # fmt: skip


def update(result: AnyResult, **fields: Any) -> None:
    """A result is frozen for all but its back end."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def fetch_result(container: Container, id: str) -> AnyResult:
    """Raises `NotFound`, and `Unavailable` while the container is away."""
    entry = container.request("entry", id=id, timeout=0)
    if entry["job"] is None:
        if entry["arguments"] is None:
            raise Unavailable(f"The entry {id} cannot be read yet: it waits for {entry['waiting_for']}")
        args, kwargs = entry["arguments"]
        task, _ = _unpack(kwargs, id)
        return new_result(task, id, args, kwargs)
    job = container.job(entry["job"])
    task, envelope = _unpack(arguments := dict(job.arguments or {}), id)
    result = new_result(task, id, *as_called(task, arguments, envelope.positional))
    add_runs(result, job.runs() if job.attempts else [])
    is_waiting_flow = job.state == "queued" and job.started_at
    status = _STATUSES.get("running" if is_waiting_flow else job.state, TaskResultStatus.FAILED)
    update(result, status=status, finished_at=_for_django(job.finished_at))
    _add_outcome(result, job)
    return result


def _unpack(arguments: dict[str, Any], id: str) -> tuple[AnyTask, Envelope]:
    """Takes the envelope out of the arguments."""
    try:
        envelope = convert(arguments.pop(ENVELOPE), Envelope)
        return task_of(envelope), envelope
    except (LookupError, ImportError) as error:
        raise NotFound(f"The entry {id} is not of a task that this project has") from error


def add_runs(result: AnyResult, runs: Iterable[Record]) -> None:
    for run in runs:
        started = _for_django(run.started_at)
        update(result, started_at=result.started_at or started, last_attempted_at=started)
        result.worker_ids.append(run.run_by)
        if run.error:
            result.errors.append(_error_of(run.error))


def _add_outcome(result: AnyResult, job: Job) -> None:
    if job.state == "succeeded":
        try:
            update(result, _return_value=job.outcome())
        except ResultUnavailable as error:  # To Django, a task whose value cannot be kept has failed.
            update(result, status=TaskResultStatus.FAILED)
            result.errors.append(TaskError(exception_class_path=full_name(type(error)), traceback=str(error)))
    elif job.error and result.is_finished and (last := _error_of(job.error)) not in result.errors[-1:]:
        result.errors.append(last)  # No run has raised it, as when the job was cancelled while it waited.


def _error_of(error: Record) -> TaskError:
    """A run that hung, crashed or was cancelled has raised nothing, and a class of ours stands in."""
    if error.type_path:
        return TaskError(exception_class_path=error.type_path, traceback=error.traceback or error.message)
    stand_in = JobCancelled if error.outcome == "cancelled" else JobFailed
    text = f"{error.traceback or ''}{error.outcome}: {error.message}\n"
    return TaskError(exception_class_path=full_name(stand_in), traceback=text)


def _for_django(instant: str | float | None) -> datetime | None:
    """Aware or naive, as `timezone.now()` would give it."""
    if instant is None:
        return None
    aware = (
        datetime.fromisoformat(instant) if isinstance(instant, str) else datetime.fromtimestamp(instant, UTC)
    )
    return aware if settings.USE_TZ else timezone.make_naive(aware)
