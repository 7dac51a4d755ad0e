"""`tell` commands about tasklets and their schedules."""

from __future__ import annotations

from typing import Any

import msgspec

from ...model.errors import InvalidInput
from ...model.specs import make_spec
from .. import output
from ..context import Context
from ..parsing import json_value, named_values
from ..views import tasklets as view
from ..views.status import profile_errors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...model.replies import TaskletView


def list_tasklets(context: Context, pattern: str | None) -> None:
    context.show(found := context.ask("list", pattern=pattern), view.listing(found))
    if not context.json:  # A tasklet that is missing from the list may be in a plugin that failed.
        [profile] = context.ask("status")["profiles"]
        unloaded = [] if profile["loaded"] else [f"Profile {context.profile} is not loaded"]
        output.note(*unloaded, *profile_errors(profile))


def info(context: Context, tasklet: str) -> None:
    context.show(found := context.ask("info", tasklet=tasklet), view.details(found))


def suspend(context: Context, tasklet: str) -> None:
    found: TaskletView = context.ask("suspend", tasklet=tasklet)
    context.show(found, [f"Suspended {found.name}; it can still be run by hand"])


def resume(context: Context, tasklet: str) -> None:
    found: TaskletView = context.ask("resume", tasklet=tasklet)
    context.show(found, [f"Resumed {found.name}", *view.schedules(found)])


def restart(context: Context, service: str) -> None:
    found: TaskletView = context.ask("restart", tasklet=service)
    context.show(found, [f"Restarted {found.name}"])


def schedule(
    context: Context,
    tasklet: str,
    schedule: str,
    arg: list[str],
    add: bool,
    kwargs: str | None,
    **options: Any,
) -> None:
    given = {} if kwargs is None else json_value(kwargs, "--kwargs")
    if not isinstance(given, dict):
        raise InvalidInput("--kwargs must be a JSON object, such as '{\"days\": 7}'")
    given |= {name.replace("-", "_"): value for name, value in named_values(arg).items()}
    spec = msgspec.structs.asdict(make_spec(schedule, kwargs=given, **options))
    found: TaskletView = context.ask("schedule", tasklet=tasklet, schedules=[spec], add=add)
    context.show(found, [f"Scheduled {found.name}", *view.schedules(found)])


def unschedule(context: Context, tasklet: str, reset: bool) -> None:
    found: TaskletView = context.ask("unschedule", tasklet=tasklet, reset=reset)
    outcome = "is back on its declared schedules" if found.schedules else "has no schedule"
    context.show(found, [f"{found.name} {outcome}", *view.schedules(found)])
