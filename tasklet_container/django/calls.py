"""How a call of a Django task is kept as a job of a tasklet, and read back."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from datetime import datetime
from functools import cache
from importlib import import_module
from inspect import Parameter, Signature
from types import ModuleType
from typing import Any, Self, TypeAlias

from django.tasks import Task, TaskResult
from msgspec import Struct

from ..authoring.flow import Flow
from ..model.annotations import resolve_annotation, secret_paths, signature_of
from ..model.errors import InvalidInput
from ..model.names import declared_name
from ..model.secrets import is_secret, mark_secrets

# These classes take parameters only for type checkers.
AnyTask: TypeAlias = "Task[..., Any]"
AnyResult: TypeAlias = "TaskResult[..., Any]"
#: The tasklet's parameter that gets the `Envelope`. A job that was started in another way has none.
ENVELOPE = "_django"
_tasks: dict[str, AnyTask] = {}


class Envelope(Struct, frozen=True):
    """What Django knows of a call, beside its arguments."""

    id: str
    task: str
    backend: str
    queue_name: str
    priority: int
    run_after: datetime | None = None
    #: How many of the arguments were given by position.
    positional: int = 0

    @classmethod
    def of(cls, id: str, task: AnyTask, positional: int) -> Self:
        return cls(
            id,
            task.module_path,
            task.backend,
            task.queue_name,
            int(task.priority),
            task.run_after,
            positional,
        )


def tasklet_name(task: AnyTask) -> str:
    """Without the plugin's. It has the Django app in it, since two of those may use one function name."""
    return declared_name(task.func) or f"{task.func.__module__.removesuffix('.tasks')}.{task.name}"


def every_task() -> dict[str, AnyTask]:
    """Those of all modules that have been imported, by path. Django keeps no list of them."""
    found: dict[str, AnyTask] = {}
    for module in [each for each in list(sys.modules.values()) if issubclass(type(each), ModuleType)]:
        # Read in this way, a module that is imported lazily stays unloaded.
        for value in list(object.__getattribute__(module, "__dict__").values()):
            if issubclass(type(value), Task):
                found.setdefault(value.module_path, value)
    return found


def task_of(envelope: Envelope) -> AnyTask:
    """The task as it was enqueued. Raises `LookupError` or `ImportError` if the code no longer has it."""
    if envelope.task not in _tasks:
        import_module(envelope.task.rpartition(".")[0])
        _tasks.update(every_task())
    return as_enqueued(_tasks[envelope.task], envelope)


def as_enqueued(task: AnyTask, envelope: Envelope) -> AnyTask:
    """Unlike `using`, it checks nothing: a job must still run after its queue has left the settings."""
    copy = object.__new__(type(task))
    for name in (each.name for each in fields(task)):
        source = envelope if name in ("backend", "queue_name", "priority", "run_after") else task
        object.__setattr__(copy, name, getattr(source, name))
    return copy


def annotation_of(function: Any, parameter: Parameter) -> Any:
    with suppress(InvalidInput):  # It names something that only type checkers import.
        return resolve_annotation(function, parameter)


@cache
def flow_parameter(function: Any) -> tuple[int, Parameter] | None:
    """The parameter that is annotated as a `Flow`, with its position."""
    parameters = enumerate(signature_of(function).parameters.values())
    return next((it for it in parameters if annotation_of(function, it[1]) in (Flow, Flow | None)), None)


@cache
def callers_signature(function: Any, takes_context: bool) -> Signature:
    """A decorator may add or take arguments, so only the outermost function's own parameters count."""
    parameters = list(signature_of(function, follow_wrapped=False).parameters.values())
    if flow := flow_parameter(function):
        parameters = [each for each in parameters if each.name != flow[1].name]
    if takes_context and parameters[0].kind is not Parameter.VAR_POSITIONAL:
        del parameters[0]
    # A container reads a keyword argument that is named like `*args` as those arguments.
    return Signature([p.replace(name=f"_{p.name}") if p.kind is p.VAR_POSITIONAL else p for p in parameters])


def with_secrets_marked(task: AnyTask, args: list[Any], kwargs: dict[str, Any]) -> list[Any]:
    """A decorator's `*args` and `**kwargs` hide from the container which parameters are secrets."""
    if not hasattr(task.func, "__wrapped__"):
        return [args, kwargs]
    flow = flow_parameter(task.func)
    inner = list(signature_of(task.func).parameters.values())[task.takes_context :]
    inner = [each for each in inner if not flow or each.name != flow[1].name]
    secret = {p.name for p in inner if is_secret(p.name) or () in secret_paths(annotation_of(task.func, p))}
    names = dict(enumerate(p.name for p in inner if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)))

    def marked(name: str | None, value: Any) -> Any:
        return mark_secrets(value, [()]) if name in secret else value

    return [
        [marked(names.get(position), value) for position, value in enumerate(args)],
        {name: marked(name, value) for name, value in kwargs.items()},
    ]


def as_called(task: AnyTask, by_name: Mapping[str, Any], positional: int) -> tuple[list[Any], dict[str, Any]]:
    """A job keeps its arguments by parameter. This gives them as they were passed."""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    parameters = callers_signature(task.func, task.takes_context).parameters
    for name in filter(by_name.__contains__, parameters):
        kind, value = parameters[name].kind, by_name[name]
        if kind is Parameter.VAR_POSITIONAL:
            args += value
        elif kind is Parameter.VAR_KEYWORD:
            kwargs |= value
        elif kind is Parameter.POSITIONAL_ONLY or (
            kind is not Parameter.KEYWORD_ONLY and len(args) < positional
        ):
            args.append(value)
        else:
            kwargs[name] = value
    return args, kwargs
