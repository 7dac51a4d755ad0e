"""The tasklet that stands for a Django task, and runs it with Django's context and signals."""

import os
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, iscoroutinefunction
from traceback import format_exception
from typing import Annotated, Any

from django.tasks import TaskContext, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from msgspec import convert

from ..authoring.declarations import declaration_of, declare, place_of
from ..authoring.defaults import NOT_SUPPLIED
from ..authoring.flow import Flow
from ..authoring.monitor import Monitor
from ..client.jobs import Job
from ..client.records import Record
from ..model.annotations import secret_paths
from ..model.checks import Misfit, apply_at
from ..model.context import current_run
from ..model.conversion import Unconvertible, converter_for
from ..model.inbox import new_id
from ..model.policy import full_name
from ..model.secrets import Secret
from ..model.signals import Abort, Defer, Waiting
from .backend import Backend
from .calls import (
    ENVELOPE,
    AnyResult,
    AnyTask,
    Envelope,
    annotation_of,
    as_called,
    as_enqueued,
    callers_signature,
    flow_parameter,
    tasklet_name,
)
from .results import add_runs, new_result, update

#: The tasklet's parameter that gets the `Flow`, where the task has one.
_FLOW = "_flow"


def as_tasklet(task: AnyTask) -> Callable[..., Any]:
    """It has whatever our decorators have declared on the task's function."""

    def run(*args: Any, **kwargs: Any) -> Any:
        attempt = _Attempt(task, args, kwargs)
        attempt.start(attempt.job.runs() if attempt.is_retry else ())
        if not attempt.is_resumed:
            task_started.send(Backend, task_result=attempt.result)
        try:
            attempt.succeed(attempt.call())
        except BaseException as error:
            if not isinstance(error, Defer | Waiting):
                task_finished.send(Backend, task_result=attempt.fail(error))
            raise
        task_finished.send(Backend, task_result=attempt.result)
        return attempt.result.return_value

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        attempt = _Attempt(task, args, kwargs)
        attempt.start(await attempt.job.aruns() if attempt.is_retry else ())
        if not attempt.is_resumed:
            await task_started.asend(Backend, task_result=attempt.result)
        try:
            attempt.succeed(await attempt.call())
        except BaseException as error:
            if not isinstance(error, Defer | Waiting):
                await task_finished.asend(Backend, task_result=attempt.fail(error))
            raise
        await task_finished.asend(Backend, task_result=attempt.result)
        return attempt.result.return_value

    tasklet: Any = run_async if iscoroutinefunction(task.func) else run
    tasklet.__signature__, tasklet.__doc__ = _tasklets_signature(task), task.func.__doc__
    declared = declaration_of(task.func)
    file, line = place_of(task.func)
    fields = (declared.fields if declared else {}) | {"name": tasklet_name(task), "file": file, "line": line}
    return declare(tasklet, fields)  # type: ignore[no-any-return]


def _tasklets_signature(task: AnyTask) -> Signature:
    """Django passes arguments as they are, whatever the annotations say. Only secrets stay marked."""
    envelope = Annotated[Any, "Leave this to Django's enqueue."]
    parameters = [Parameter(ENVELOPE, Parameter.KEYWORD_ONLY, default=None, annotation=envelope)]
    for parameter in callers_signature(task.func, task.takes_context).parameters.values():
        kind = Secret | None if () in secret_paths(annotation_of(task.func, parameter)) else Any
        parameters.insert(-1, parameter.replace(annotation=Annotated[kind, NOT_SUPPLIED]))
    if flow_parameter(task.func):
        parameters.append(Parameter(_FLOW, Parameter.KEYWORD_ONLY, annotation=Flow))
    return Signature(sorted(parameters, key=lambda each: each.kind))


class _Attempt:
    """One run of a task, and the result that its context and its signals carry."""

    def __init__(self, task: AnyTask, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._monitor = Monitor.current()
        self.is_retry = self._monitor.attempt > 1
        self._flow, history = kwargs.pop(_FLOW, None), current_run.get().history
        #: A flow that has waited goes on with the same attempt.
        self.is_resumed = bool(history and history.is_resumed)
        signature, given = callers_signature(task.func, task.takes_context), kwargs.pop(ENVELOPE, None)
        by_name = signature.bind(*args, **kwargs).arguments
        if given:
            envelope = convert(given, Envelope)
        else:
            envelope = Envelope.of(new_id(), task, len(args))
            by_name = {name: _converted(task, signature.parameters[name], by_name[name]) for name in by_name}
        self.result = new_result(as_enqueued(task, envelope), envelope.id, [], {})
        self._args, self._kwargs = as_called(task, by_name, envelope.positional)
        update(self.result, args=self._args, kwargs=self._kwargs)

    @property
    def job(self) -> Job:
        return Job(self._monitor.container, self._monitor.job_id)

    def start(self, runs: Iterable[Record]) -> None:
        result, attempt, now = self.result, self._monitor.attempt, timezone.now()
        add_runs(result, (run for run in runs if run.attempt < attempt))
        # Django counts the attempts by these.
        result.worker_ids.extend([f"{os.uname().nodename}:{os.getpid()}"] * (attempt - result.attempts))
        update(
            result,
            status=TaskResultStatus.RUNNING,
            started_at=result.started_at or now,
            last_attempted_at=now,
        )

    def call(self) -> Any:
        task = self.result.task
        context = [TaskContext(task_result=self.result)] if task.takes_context else []
        args, kwargs = [*context, *self._args], dict(self._kwargs)
        if found := flow_parameter(task.func):
            position, parameter = found
            if position <= len(args) and parameter.kind is not Parameter.KEYWORD_ONLY:
                args.insert(position, self._flow)
            else:
                kwargs[parameter.name] = self._flow
        return task.func(*args, **kwargs)

    def succeed(self, value: Any) -> None:
        update(self.result, _return_value=normalize_json(value))
        update(self.result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now())

    def fail(self, error: BaseException) -> AnyResult:
        text = "".join(format_exception(error))
        self.result.errors.append(TaskError(exception_class_path=full_name(type(error)), traceback=text))
        update(self.result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
        return self.result


def _converted(task: AnyTask, parameter: Parameter, value: Any) -> Any:
    """For a job that `tell`, a form or a schedule has started: as for any tasklet, by the annotation."""
    annotation = annotation_of(task.func, parameter)
    if annotation is None or value is parameter.default or str(parameter).startswith("*"):
        return value
    try:
        return apply_at(parameter.name, converter_for(annotation).convert, value)
    except Unconvertible:
        return value
    except Misfit as misfit:
        raise Abort(str(misfit)) from None
