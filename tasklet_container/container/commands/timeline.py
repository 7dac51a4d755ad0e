"""The command that says what became of every slot, and which are to come."""

from collections.abc import Iterator
from datetime import datetime
from math import inf
from typing import Annotated, Any

from msgspec import Meta, structs

from ...core.agenda import Entry
from ...model.jobs import JobView, iso
from ...schedules.cursor import Absence, Cursor, advance, next_slot, why_overdue
from ...store import cursors, listing, slots, views
from ...store.catalog import Control, TaskletKey
from ...store.database import Database
from ...store.slots import Slots
from .absent import every_tasklet, is_named, stored_entries, why_not_loaded
from .call import Call, Count, Id
from .explaining import explained
from .permissions import READERS
from .table import command

#: The days are cut into this many parts. Alike slots that lie closer together come as one stretch.
_PARTS = 96
#: How far it looks ahead, as a share of how far it looks back.
_AHEAD = 1 / 4
_MOST_SCHEDULES, _MOST_UNFINISHED = 50, 200


@command("timeline", READERS)
async def timeline(
    call: Call,
    profile: str | None = None,
    tasklet: str | None = None,
    pattern: str | None = None,
    days: Annotated[int, Meta(ge=1, le=7)] = 1,
    skip: Id = 0,
    limit: Count = 50,
) -> dict[str, Any]:
    """For each tasklet with a schedule, the fate of its slots in the last `days`, and those to come."""
    now, span = call.store.now(), days * 86400
    since, until, grain = now - span, now + span * _AHEAD, span / _PARTS
    known, in_force = await every_tasklet(call), call.parts.scheduler.in_force.entries.copy()
    controls, absent = call.store.switches.controls, why_not_loaded(call, known.values())
    waiting = listing.Selection(
        profile, tasklet, states=("queued", "running"), only_scheduled=True, reach=call.reach
    )
    unfinished = await explained(
        call, lambda db: views.jobs(db, listing.find(db, waiting, _MOST_UNFINISHED), now)
    )

    def describe(db: Database, key: TaskletKey) -> dict[str, Any]:
        control = controls.get(key, Control())
        suspended = control.suspended
        entries = stored_entries(call, db, known[key], control) if key in absent else in_force.get(key, [])
        found = slots.read(db, key, since, grain)
        found += (
            _unfinished(job) for job in unfinished if (job.profile, job.tasklet) == key and job.scheduled_for
        )
        by_id = {
            entry.id: entry for entry in sorted(entries, key=lambda it: it.due or until)[:_MOST_SCHEDULES]
        }
        causes = cursors.absences(db, [*by_id]) if key in absent else {}
        for which, *position, _ in cursors.read(db, [*by_id]):
            entry, cursor = by_id[which], Cursor(*position)
            if key in absent:
                found += _overdue(entry, cursor, now, suspended, causes.get(which))
            elif not suspended:
                found += _coming(entry, cursor, until, grain)
        return {
            "profile": key[0], "name": key[1], "suspended": suspended, "not_loaded": absent.get(key),
            "schedules": [entry.schedule.words for entry in entries[:3]],
            "slots": [
                structs.asdict(each) | {"first": iso(each.first), "last": iso(each.last)}
                for each in sorted(found, key=lambda each: each.first)
            ],
        }  # fmt: skip

    def has_schedules(key: TaskletKey) -> bool:
        by_command = controls.get(key, Control()).schedules
        return bool(known[key].tasklet.schedules if by_command is None else by_command)

    def read(db: Database) -> list[dict[str, Any]]:
        every = {*in_force, *filter(has_schedules, absent), *slots.tasklets_on_record(db, since)}
        keys = sorted(
            key for key in every if tasklet in (None, key[1]) and is_named(call, key, profile, pattern)
        )
        return [describe(db, key) for key in keys[skip : skip + limit]]

    return {"since": iso(since), "now": iso(now), "until": iso(until), "tasklets": await call.read(read)}


def _unfinished(job: JobView) -> Slots:
    slot = datetime.fromisoformat(job.scheduled_for or "").timestamp()
    if job.state == "running":
        return Slots("running", "", slot, slot, job=job.id)
    return Slots("waiting", f"for {job.waiting_for}", slot, slot, job=job.id)


def _overdue(
    entry: Entry, cursor: Cursor, now: float, suspended: bool, absence: Absence | None
) -> Iterator[Slots]:
    """What would become of the slots that have passed, if the tasklet were loaded now."""
    step = advance(entry.schedule, cursor, now, False, suspended, absence)
    yield from (Slots(*passed) for passed in step.passed)
    if step.slots:
        first, last = step.slots[0], step.slots[-1]
        yield Slots(
            "waiting", f"to be caught up, as {why_overdue(last, absence)}", first, last, len(step.slots)
        )


def _coming(entry: Entry, cursor: Cursor, until: float, grain: float) -> list[Slots]:
    """Slots that lie close together are stepped over, uncounted, so a fast schedule costs no more."""
    schedule, found, is_dense = entry.schedule, list[Slots](), False
    while (slot := next_slot(schedule, cursor)) is not None and slot <= until:
        if is_dense and slot - found[-1].last <= 2 * grain:
            found[-1].last, found[-1].count = slot, 0
        else:
            found.append(Slots("coming", "", slot, slot))
        gap = (schedule.next_after(slot, cursor.anchor) or inf) - slot
        is_dense = gap < grain
        stepped_over = int(grain // gap) if is_dense else 0
        cursor = Cursor(cursor.anchor, slot + grain if is_dense else slot, cursor.fired + 1 + stepped_over)
    return found
