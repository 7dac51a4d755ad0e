"""The decorators that make tasklets. Each returns the function itself, so they stack in any order."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Unpack, overload

from msgspec.structs import asdict

from ..model.durations import Duration, to_seconds
from ..model.errors import InvalidInput
from ..model.tasklets import HangLimit, QueueBinding, ScheduleOptions, Trigger
from .declarations import F, declare
from .options import (
    HangOptions,
    IntervalOptions,
    QueueOptions,
    ServiceOptions,
    TaskletOptions,
    TriggerOptions,
    read_option,
    read_options,
    take_duration,
)

if TYPE_CHECKING:
    from schedule import Job

_SCHEDULE_KINDS = {"run_every": "a duration", "run_cron": "a cron line", "run_at": "a date and time"}


@overload
def tasklet(function: F, /, **options: Unpack[TaskletOptions]) -> F: ...
@overload
def tasklet(**options: Unpack[TaskletOptions]) -> Callable[[F], F]: ...
def tasklet(function: Any = None, /, **options: Any) -> Any:
    """Make a tasklet that runs on command, or set the options of any tasklet."""
    if isinstance(function, str):
        raise InvalidInput(f"@tasklet takes options by name: write @tasklet(name={function!r})")
    return _bare_or_called(function, **read_options("tasklet", options, TaskletOptions))


@overload
def run_on_start(function: F, /) -> F: ...
@overload
def run_on_start() -> Callable[[F], F]: ...
def run_on_start(function: Any = None, /) -> Any:
    """Run each time a host loads the plugin. The plugin's other jobs wait for it."""
    return _bare_or_called(function, on_start=True)


@overload
def run_on_stop(function: F, /) -> F: ...
@overload
def run_on_stop() -> Callable[[F], F]: ...
def run_on_stop(function: Any = None, /) -> Any:
    """Run before a host ends in good order."""
    return _bare_or_called(function, on_stop=True)


@overload
def service(function: F, /, **options: Unpack[ServiceOptions]) -> F: ...
@overload
def service(**options: Unpack[ServiceOptions]) -> Callable[[F], F]: ...
def service(function: Any = None, /, **options: Any) -> Any:
    """Run for as long as the plugin is loaded: once, or with `everywhere=True` on each node."""
    return _bare_or_called(function, service=True, **read_options("service", options, ServiceOptions))


def hung_after(duration: Duration | None = None, **options: Unpack[HangOptions]) -> Callable[[F], F]:
    """Stop a run that lasts this long or, with `without_progress=True`, is silent this long."""
    rest = read_options("hung_after", options, HangOptions)
    return _declaring(hung_after=HangLimit(take_duration("hung_after", duration, rest), **rest))


def run_every(duration: Duration | Job | None = None, **options: Unpack[IntervalOptions]) -> Callable[[F], F]:
    """Run on a fixed grid, or as the `schedule` library's `every()...` describes."""
    rest = read_options("run_every", options, IntervalOptions)
    if isinstance(duration, getattr(sys.modules.get("schedule"), "Job", ())):
        from ..schedules.fluent import read_fluent

        fluent: Any = duration
        described = asdict(read_fluent(fluent)) | read_options("run_every", rest, ScheduleOptions)
        return _scheduling(described.pop("when"), described)
    if isinstance(duration, str):
        _refuse_other_kinds("run_every", duration)
    seconds = take_duration("run_every", duration, rest)
    return _scheduling(duration if isinstance(duration, str) else seconds, rest)


def run_cron(line: str, **options: Unpack[ScheduleOptions]) -> Callable[[F], F]:
    """Run by a cron line: five fields are crontab, and six or seven are Quartz."""
    _refuse_other_kinds("run_cron", read_option("run_cron", "schedule", line))
    return _scheduling(line, read_options("run_cron", options, ScheduleOptions))


def run_at(when: str | datetime, **options: Unpack[ScheduleOptions]) -> Callable[[F], F]:
    """Run once, at a date and time."""
    if not isinstance(when, datetime):
        _refuse_other_kinds("run_at", read_option("run_at", "schedule", when))
    return _scheduling(when, read_options("run_at", options, ScheduleOptions))


def run_on_queue(queue: str, **options: Unpack[QueueOptions]) -> Callable[[F], F]:
    """Run for each job of a queue, with its payload as the first argument."""
    rest = read_options("run_on_queue", options, QueueOptions)
    return _declaring(queues=(QueueBinding(read_option("run_on_queue", "queue", queue), **rest),))


def run_on_trigger(id: str, **options: Unpack[TriggerOptions]) -> Callable[[F], F]:
    """Let HTTP callers start the tasklet by this id."""
    rest = read_options("run_on_trigger", options, TriggerOptions)
    return _declaring(triggers=(Trigger(read_option("run_on_trigger", "id", id), **rest),))


def run_on_event(event: str) -> Callable[[F], F]:
    """Run for each event of this name, with the `Event` as the first argument."""
    return _declaring(events=(read_option("run_on_event", "event", event),))


def run_on_file(pattern: str | os.PathLike[str]) -> Callable[[F], F]:
    """Run for each matching file once it stops growing, with its path as the first argument."""
    text = os.fspath(pattern) if isinstance(pattern, os.PathLike) else pattern
    return _declaring(files=(read_option("run_on_file", "pattern", text),))


def _declaring(**fields: Any) -> Callable[[F], F]:
    return lambda function: declare(function, fields)


def _bare_or_called(function: Any, **fields: Any) -> Any:
    return _declaring(**fields) if function is None else declare(function, fields)


def _scheduling(when: str | float | datetime, options: dict[str, Any]) -> Callable[[F], F]:
    from ..model.specs import make_spec

    return _declaring(schedules=(make_spec(when, **options),))


def _refuse_other_kinds(decorator: str, text: str) -> None:
    """Text that is of no kind at all is left for the container, which can say what is wrong with it."""
    try:
        to_seconds(text)
    except InvalidInput:
        if re.match(r"\s*\d{4}-\d\d-\d\d", text):
            fitting = "run_at"
        elif re.match(r"\s*(@|[\d*,/?-]+\s+[\d*,/?-]+(\s+\S+){3})", text):
            fitting = "run_cron"
        else:
            return
    else:
        fitting = "run_every"
    if fitting != decorator:
        raise InvalidInput(
            f"@{decorator} takes {_SCHEDULE_KINDS[decorator]}, and {text!r} is {_SCHEDULE_KINDS[fitting]}; "
            f"write @{fitting}({text!r})"
        )
