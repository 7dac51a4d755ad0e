"""Commands that change a tasklet's schedules."""

import asyncio
from typing import Any

from msgspec import structs

from ...core.agenda import Entry
from ...core.tasklets import LoadedTasklet
from ...model.errors import InvalidInput, NotFound
from ...model.jobs import iso
from ...model.replies import TaskletView
from ...model.tasklets import ScheduleSpec
from ...store.catalog import Control
from .absent import stored_entries
from .call import Call
from .names import tasklet_named
from .permissions import OPERATORS
from .table import command
from .tasklets import change_control

_PREVIEWED = 5


async def _entries(call: Call, loaded: LoadedTasklet, schedules: list[ScheduleSpec]) -> list[Entry]:
    """Refuses schedules that the tasklet cannot be given."""
    if loaded.tasklet.service:
        raise InvalidInput(f"{loaded.tasklet.name} is a service, and cannot have a schedule")
    scheduler = call.parts.scheduler.in_force
    call.encode(list(map(structs.asdict, schedules)), "the schedules")
    entries = await asyncio.to_thread(scheduler.entries_of, loaded, schedules, "command")
    now = call.store.now()
    for entry in entries:
        if entry.schedule.next_after(now, now) is None:
            raise InvalidInput(f"schedule {entry.schedule.spec.when[:100]!r} has no slot from now on")
    return entries


async def _put_in_force(
    call: Call, loaded: LoadedTasklet, entries: list[Entry], add: bool, dropped: str | None = None
) -> TaskletView:
    schedules = [entry.schedule.spec for entry in entries]
    keys = {entry.schedule.key for entry in entries}
    in_force = await _in_force(call, loaded)
    replaced = [
        entry.schedule.spec for entry in in_force if entry.schedule.key in keys or str(entry.id) == dropped
    ] + schedules

    def change(old: Control) -> Control:
        base = [entry.schedule.spec for entry in in_force] if old.schedules is None else old.schedules
        return old._replace(schedules=(*(spec for spec in base if add and spec not in replaced), *schedules))

    return await change_control(call, loaded, change)


async def _in_force(call: Call, loaded: LoadedTasklet) -> list[Entry]:
    if loaded.key in call.parts.tasklets.by_key:
        return call.parts.scheduler.in_force.entries.get(loaded.key, [])
    control = call.store.switches.controls.get(loaded.key, Control())
    return await call.read(lambda db: stored_entries(call, db, loaded, control))


@command("schedule", OPERATORS)
async def schedule(
    call: Call, tasklet: str, schedules: list[ScheduleSpec], profile: str = "default", add: bool = False
) -> TaskletView:
    """Put these schedules in force in place of all others or, with `add`, beside those now in force."""
    loaded = await tasklet_named(call, profile, tasklet)
    return await _put_in_force(call, loaded, await _entries(call, loaded, schedules), add)


async def _successors(
    call: Call, loaded: LoadedTasklet, key: str | None, spec: ScheduleSpec | None, keep_kwargs: bool
) -> list[Entry]:
    """What takes the place of the schedule with that key."""
    specs = {str(entry.id): entry.schedule.spec for entry in await _in_force(call, loaded)}
    if key and key not in specs:
        raise NotFound(f"That schedule of {loaded.tasklet.name} has since been changed or removed")
    if spec and key and keep_kwargs:
        spec = structs.replace(spec, kwargs=specs[key].kwargs)
    return await _entries(call, loaded, [spec] if spec else [])


@command("schedule.change", OPERATORS)
async def change_schedule(
    call: Call,
    tasklet: str,
    key: str | None = None,
    schedule: ScheduleSpec | None = None,
    keep_kwargs: bool = False,
    profile: str = "default",
) -> TaskletView:
    """Replace the schedule with that `key`, and leave the others. No key adds, and no schedule removes."""
    loaded = await tasklet_named(call, profile, tasklet)
    entries = await _successors(call, loaded, key, schedule, keep_kwargs)
    return await _put_in_force(call, loaded, entries, add=True, dropped=key)


@command("schedule.preview", OPERATORS, audit="never")
async def preview_schedule(
    call: Call,
    tasklet: str,
    schedule: ScheduleSpec,
    key: str | None = None,
    keep_kwargs: bool = False,
    profile: str = "default",
) -> dict[str, Any]:
    """Check what `schedule.change` would be given, and say it in words, with its next slots."""
    [entry] = await _successors(call, await tasklet_named(call, profile, tasklet), key, schedule, keep_kwargs)
    slots = entry.schedule.first_slots(call.store.now(), _PREVIEWED)
    return {"words": entry.schedule.words, "slots": list(map(iso, slots))}


@command("unschedule", OPERATORS)
async def unschedule(call: Call, tasklet: str, profile: str = "default", reset: bool = False) -> TaskletView:
    """Remove the schedules set by command or, if there are none, turn the declared ones off until `reset`."""
    loaded = await tasklet_named(call, profile, tasklet)
    keeps_declared = reset or not loaded.tasklet.schedules
    return await change_control(
        call, loaded, lambda old: old._replace(schedules=None if keeps_declared or old.schedules else ())
    )
