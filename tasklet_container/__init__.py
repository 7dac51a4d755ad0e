"""Run background work from plugins: at start, on a schedule, from a queue or on command."""

# Names load on first use, so that `tell` starts without importing any of them.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from .authoring.decorators import (
        hung_after,
        run_at,
        run_cron,
        run_every,
        run_on_event,
        run_on_file,
        run_on_queue,
        run_on_start,
        run_on_stop,
        run_on_trigger,
        service,
        tasklet,
    )
    from .authoring.flow import Flow
    from .authoring.hooks import hookimpl
    from .authoring.monitor import Monitor
    from .client.actors import Actor
    from .client.container import Container, connect
    from .client.entries import Entry
    from .client.jobs import Batch, Job
    from .client.queues import Queue
    from .client.tasklets import TaskletHandle
    from .model.annotations import SUPPLIED
    from .model.errors import (
        BadToken,
        ClaimLost,
        ContainerError,
        InvalidInput,
        JobCancelled,
        JobFailed,
        NotAllowed,
        NotFound,
        ResultUnavailable,
        Unavailable,
    )
    from .model.secrets import Secret
    from .model.signals import Abort, Cancelled, Defer
    from .model.tasklets import Event

__all__ = [
    "SUPPLIED",
    "Abort",
    "Actor",
    "BadToken",
    "Batch",
    "Cancelled",
    "ClaimLost",
    "Container",
    "ContainerError",
    "Defer",
    "Entry",
    "Event",
    "Flow",
    "InvalidInput",
    "Job",
    "JobCancelled",
    "JobFailed",
    "Monitor",
    "NotAllowed",
    "NotFound",
    "Queue",
    "ResultUnavailable",
    "Secret",
    "TaskletHandle",
    "Unavailable",
    "connect",
    "hookimpl",
    "hung_after",
    "run_at",
    "run_cron",
    "run_every",
    "run_on_event",
    "run_on_file",
    "run_on_queue",
    "run_on_start",
    "run_on_stop",
    "run_on_trigger",
    "service",
    "tasklet",
]  # fmt: skip

_CLIENT = ("connect", "Container", "Job", "Batch", "Queue", "Actor", "TaskletHandle", "Entry")
_MODULES = (
    "model.errors",
    "model.signals",
    "model.secrets",
    "model.tasklets",
    "model.annotations",
    "authoring.decorators",
    "authoring.hooks",
    "authoring.monitor",
    "authoring.flow",
)


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name in __all__:
        for path in ("client.container",) if name in _CLIENT else _MODULES:
            if (value := getattr(import_module(f"{__name__}.{path}"), name, None)) is not None:
                globals()[name] = value
                return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
