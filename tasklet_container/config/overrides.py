"""An operator's changes, in `profile.yaml`, to what a tasklet's decorators declare."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from ..model.errors import LoadError
from ..model.schedule_options import SCHEDULE_OPTIONS
from ..model.tasklets import PRIORITIES, HangLimit, ScheduleSpec, Tasklet
from . import readers as read
from .elements import Element

Options = dict[str, Any]


class Override(Struct, frozen=True):
    """Holds only what the operator wrote, so that the rest stays as declared."""

    file: str
    line: int
    #: Fields of `Tasklet`.
    options: Options = {}
    #: Fields of `HangLimit`. An `after` of None lifts the limit.
    hang: Options = {}
    #: Fields of each `ScheduleSpec` that replaces the declared ones.
    schedules: list[Options] | None = None
    #: Fields of `ScheduleSpec`, for every schedule.
    schedule_options: Options = {}
    #: `sync` for its triggers, `topic` for its queues.
    bindings: Options = {}

    @property
    def changes_schedule(self) -> bool:
        return self.schedules is not None or bool(self.schedule_options)


def _working_day(element: Element) -> int | str:
    if read.word(element) == "any":
        return "any"
    if not read.word(element).lstrip("+-").isdigit() or not (number := read.whole(-31, 31)(element)):
        raise element.must_be("any, or a number such as 3 (the month's third) or -1 (its last)")
    return number


def _exception_name(element: Element) -> str:
    name = read.text(element).strip()
    if not all(part.isidentifier() for part in name.split(".")):
        raise element.must_be("the name of an exception class, such as OSError or requests.Timeout")
    return name


def _exception_names(element: Element) -> tuple[str, ...]:
    return tuple(read.or_off(read.list_of(_exception_name))(element) or ())


TASKLET_KEYS: dict[str, read.Reader[Any]] = {
    "pool": read.or_off(read.name),
    "priority": read.whole(PRIORITIES[0], PRIORITIES[-1]),
    "retries": read.whole(0, 1_000_000),
    "backoff": read.duration,
    "retry_on": _exception_names,
    "concurrency": read.or_off(read.whole(1, 1_000_000)),
    "rate": read.or_off(read.rate),
    "rate_group": read.or_off(read.name),
    "lock": read.or_off(read.text),
    "at_most_once": read.flag,
    "expect_success": read.or_off(read.positive_duration),
    "isolated": read.flag,
    "max_memory": read.or_off(read.size),
    "everywhere": read.flag,
}
HANG_KEYS: dict[str, read.Reader[Any]] = {
    "grace": read.duration,
    "without_progress": read.flag,
    "warn_only": read.flag,
}
_SCHEDULE_READERS: dict[str, read.Reader[Any]] = {
    "text": read.or_off(read.text),
    "zone": read.or_off(read.zone),
    "moment": read.or_off(read.text),
    "count": read.or_off(read.whole(1)),
    "working_day": read.or_off(_working_day),
    "arguments": read.mapping_of(read.as_argument),
}
SCHEDULE_KEYS: dict[str, read.Reader[Any]] = {
    name: read.choice(*option.choices) if option.choices else _SCHEDULE_READERS[option.kind]
    for name, option in SCHEDULE_OPTIONS.items()
}
_BINDINGS: dict[str, read.Reader[Any]] = {"sync": read.flag, "topic": read.or_off(read.text)}
_WHEN = dict.fromkeys(("when", "every", "cron", "at"), read.text)


def _hang(element: Element) -> Options:
    after = read.or_off(read.positive_duration)
    if isinstance(element.value, dict):
        return read.fields(element, {"after": after, **HANG_KEYS}, skip_empty=False)
    return {"after": after(element)}


def _schedule(element: Element) -> Options:
    if not isinstance(element.value, dict):
        return {"when": read.text(element).strip()}
    options = read.fields(element, {**_WHEN, **SCHEDULE_KEYS}, skip_empty=False)
    written = [options.pop(key) for key in _WHEN if key in options]
    if len(written) != 1:
        raise element.error(f"a schedule needs exactly one of the keys {', '.join(_WHEN)}")
    return {"when": written[0].strip(), **options}


def _schedules(element: Element) -> list[Options]:
    return read.or_off(read.list_of(_schedule))(element) or []


READERS: dict[str, read.Reader[Any]] = {
    **TASKLET_KEYS,
    "hung_after": _hang,
    **HANG_KEYS,
    "schedule": _schedules,
    **SCHEDULE_KEYS,
    **_BINDINGS,
}


def read_override(element: Element) -> Override:
    for item in read.entries(element).values():
        if item.value is None:  # It could mean "as declared" or "off".
            raise item.error(f"{item.key} has no value; give it one, write off, or remove the line")
    values = read.fields(element, READERS)

    def among(keys: Options) -> Options:
        return {key: value for key, value in values.items() if key in keys}

    return Override(
        element.file,
        element.key_line,
        options=among(TASKLET_KEYS),
        hang=among(HANG_KEYS) | values.get("hung_after", {}),
        schedules=values.get("schedule"),
        schedule_options=among(SCHEDULE_KEYS),
        bindings=among(_BINDINGS),
    )


def apply_override(tasklet: Tasklet, override: Override) -> Tasklet:
    """Raises `LoadError` where the override adjusts something that the tasklet does not have."""
    if misfit := _misfit(tasklet, override):
        raise LoadError(f"{tasklet.name} {misfit}", override.file, override.line)
    changes = dict(override.options)
    if override.hang:
        hang = (asdict(tasklet.hung_after) if tasklet.hung_after else {}) | override.hang
        changes["hung_after"] = None if hang["after"] is None else HangLimit(**hang)
    if override.changes_schedule:
        changes["schedules"] = _overridden_schedules(tasklet.schedules, override)
    if "sync" in override.bindings:
        changes["triggers"] = tuple(
            replace(each, sync=override.bindings["sync"]) for each in tasklet.triggers
        )
    if "topic" in override.bindings:
        changes["queues"] = tuple(replace(each, topic=override.bindings["topic"]) for each in tasklet.queues)
    return replace(tasklet, **changes)


def _misfit(tasklet: Tasklet, override: Override) -> str | None:
    if override.hang and "after" not in override.hang and not tasklet.hung_after:
        return f"has no time limit for {', '.join(override.hang)} to adjust; set hung_after too"
    if override.schedule_options and override.schedules is None and not tasklet.schedules:
        return f"has no schedule for {', '.join(override.schedule_options)} to adjust; set schedule too"
    if override.schedules and (tasklet.service or tasklet.on_stop):
        return f"is a {'service' if tasklet.service else 'stop tasklet'}, and cannot have a schedule"
    if override.options.get("expect_success") and tasklet.service:
        return "is a service, which never ends, so expect_success does not apply"
    if "everywhere" in override.options and not tasklet.service:
        return "is not a service, so everywhere does not apply"
    if "sync" in override.bindings and not tasklet.triggers:
        return "has no trigger, so sync does not apply"
    if "topic" in override.bindings and not tasklet.queues:
        return "reads no queue, so topic does not apply"
    return None


def _overridden_schedules(declared: tuple[ScheduleSpec, ...], override: Override) -> tuple[ScheduleSpec, ...]:
    if override.schedules is None:
        return tuple(replace(each, **override.schedule_options) for each in declared)
    # A new time keeps the zone, the arguments and whatever else the declared schedules agree on.
    kept = {
        key: value
        for key, value in (asdict(declared[0]) if declared else {}).items()
        if all(getattr(each, key) == value for each in declared)
    }
    return tuple(ScheduleSpec(**kept | override.schedule_options | each) for each in override.schedules)
