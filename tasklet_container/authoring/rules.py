"""Descriptions that could never run as written. Each is refused at load, with what to do."""

from ..model.arguments import Binder
from ..model.errors import InvalidInput, did_you_mean
from ..model.tasklets import BUILT_IN_EVENTS, Tasklet

_STARTERS = {
    "on_start": "@run_on_start",
    "at_boot": "at_boot",
    "on_stop": "@run_on_stop",
    "schedules": "a schedule",
    "queues": "@run_on_queue",
    "triggers": "@run_on_trigger",
    "events": "@run_on_event",
    "files": "@run_on_file",
}
_JOB_OPTIONS = (
    "expect_success",
    "pool",
    "retries",
    "retry_on",
    "concurrency",
    "rate",
    "rate_group",
    "lock",
    "at_most_once",
)
#: What each decorator passes as the first argument, and the kinds of shape that can take it.
_FIRST_ARGUMENTS = {
    "queues": ("the payload", None),
    "events": ("the Event", ("any", "dict", "record")),
    "files": ("the file's Path", ("any", "path", "str")),
}


def check_description(tasklet: Tasklet) -> None:
    _check_stack(tasklet)
    _check_parameters(tasklet)
    for event in tasklet.events:
        hint = did_you_mean(event, BUILT_IN_EVENTS)
        family = event.partition(".")[0]
        if event not in BUILT_IN_EVENTS and (
            family == "job" or (hint and family in ("plugin", "schedule", "problem"))
        ):
            raise InvalidInput(f"{event!r} is not a built-in event{hint or f'; see {BUILT_IN_EVENTS}'}")


def _check_stack(tasklet: Tasklet) -> None:
    if tasklet.on_stop and tasklet.triggers:
        raise InvalidInput("@run_on_stop cannot go with @run_on_trigger: a stop tasklet is not run by hand")
    if tasklet.is_flow and (tasklet.service or tasklet.on_start or tasklet.on_stop):
        raise InvalidInput(
            "a service, start-up or stop belongs to one host, and cannot be a flow; let it submit one"
        )
    if not tasklet.service:
        return
    for field, decorator in _STARTERS.items():
        if getattr(tasklet, field):
            raise InvalidInput(f"@service runs all the time, so it cannot go with {decorator}")
    for option in _JOB_OPTIONS:
        if getattr(tasklet, option):
            raise InvalidInput(
                f"@service has its own thread and is always restarted, so it takes no {option}"
            )
    if (limit := tasklet.hung_after) and not (limit.without_progress or limit.warn_only):
        raise InvalidInput("@service never ends, so its @hung_after needs without_progress=True")


def _check_parameters(tasklet: Tasklet) -> None:
    parameters = tasklet.parameters
    required = [p.name for p in parameters if p.required]
    for field, decorator in (_STARTERS | {"service": "@service"}).items():
        if field in ("schedules", "triggers") or not getattr(tasklet, field):
            continue
        unfilled = required
        if field in _FIRST_ARGUMENTS:
            what, kinds = _FIRST_ARGUMENTS[field]
            if not parameters or parameters[0].passing in ("*", "**"):
                raise InvalidInput(f"{decorator} needs a named parameter for {what}")
            first = parameters[0]
            keys = {each.name for each in first.shape.fields}
            if kinds and (first.shape.kind not in kinds or (keys and not keys >= {"name", "data"})):
                raise InvalidInput(
                    f"{decorator} passes {what} to {first.name}, whose annotation cannot take it"
                )
            unfilled = [name for name in required if name != first.name]
        if unfilled:
            raise InvalidInput(f"{decorator} has nothing to pass to {', '.join(unfilled)}; give it a default")
    for schedule in tasklet.schedules:
        try:
            Binder(tasklet).bind((), schedule.kwargs)
        except InvalidInput as error:
            cause = str(error).removeprefix(tasklet.name).lstrip(": ")
            raise InvalidInput(f"the kwargs= of its schedule {schedule.when!r} do not fit: {cause}") from None
