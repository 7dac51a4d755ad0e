"""How far a schedule has got, and what becomes of the slots that are due."""

from __future__ import annotations

from math import inf, nextafter
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from .schedule import Schedule

MERELY_LATE = 5.0
MOST_CAUGHT_UP = 100
MOST_COUNTED = 250

# Slots may be fired a little early, so a cursor this far ahead says nothing about the clock.
_AHEAD = 1.0
_WRONG_CLOCK = 2 * 86400
_CLOCK_IS_SET = 1_577_836_800  # 2020: a machine that shows less has yet to learn the time.

_CATCHES_UP = {
    "latest": "it catches up only the latest slot",
    "all": f"it catches up at most {MOST_CAUGHT_UP} slots",
    "skip": "it does not catch up",
}


class Cursor(NamedTuple):
    """`anchor` is when the schedule was first seen, `last` the latest instant dealt with."""

    anchor: float
    last: float
    fired: int = 0


class Passed(NamedTuple):
    """Consecutive slots that made no job."""

    kind: Literal["skipped", "missed"]
    reason: str
    first: float
    last: float
    count: int  # type: ignore[assignment]  # Hides `tuple.count`, which is of no use here.


class Absence(NamedTuple):
    """A known cause, such as a broken plugin, for which a schedule has not been in force."""

    cause: str
    since: float


class Step(NamedTuple):
    """Make one job for each of `slots`, in order, in the transaction that stores `cursor`."""

    cursor: Cursor
    slots: list[float]
    passed: list[Passed]


def start_cursor(now: float) -> Cursor:
    """A new schedule catches up nothing."""
    return Cursor(now, now)


def next_slot(schedule: Schedule, cursor: Cursor) -> float | None:
    times = 1 if schedule.one_off else schedule.spec.times
    if times is not None and cursor.fired >= times:
        return None
    return schedule.timetable.next_after(cursor.last, cursor.anchor)


def why_overdue(slot: float, absence: Absence | None) -> str:
    """Why nobody dealt with a slot at its time."""
    return (
        absence.cause if absence and slot >= absence.since else "the container was stopped, asleep or behind"
    )


def advance(
    schedule: Schedule,
    cursor: Cursor,
    now: float,
    busy: bool,
    suspended: bool,
    absence: Absence | None = None,
) -> Step:
    """Deal with every slot up to `now`. `busy` says that the schedule's previous job is unfinished."""
    first = next_slot(schedule, cursor)
    if first is None or first > now:
        return Step(cursor, [], [])
    spec, anchor = schedule.spec, cursor.anchor
    second = schedule.timetable.next_after(first, anchor)
    newest = first if second is None or second > now else _latest(schedule, anchor, second, now)

    slots: list[float] = []
    passed: list[Passed] = []
    if suspended:
        passed.append(_passed(schedule, anchor, "skipped", "the tasklet was suspended", first, newest))
    elif spec.missed == "skip" and now - newest > MERELY_LATE:
        passed += _missed(schedule, anchor, first, newest, absence)
    else:
        slots.append(newest)
        while slots[0] > first:
            earlier = _latest(schedule, anchor, first, nextafter(slots[0], -inf))
            if spec.missed != "all" or len(slots) == MOST_CAUGHT_UP:
                passed += _missed(schedule, anchor, first, earlier, absence)
                break
            slots.insert(0, earlier)
        if busy and spec.overlap == "skip" and spec.missed != "all":
            passed.append(Passed("skipped", "the previous run had not finished", newest, newest, 1))
            slots.clear()
        if spec.times is not None:
            del slots[spec.times - cursor.fired :]
    return Step(Cursor(anchor, newest, cursor.fired + len(slots)), slots, passed)


def after_clock_step(schedule: Schedule, cursor: Cursor, step: float) -> Cursor:
    """The clock went back by `-step` seconds. Intervals go on; slots named by the clock do not repeat."""
    if step >= 0 or schedule.interval is None:
        return cursor
    if schedule.spec.start is not None:
        # Its grid is fixed, and going back by part of an interval would bring the next slot forward.
        return cursor._replace(last=cursor.last - -step // schedule.interval * schedule.interval)
    # The margin keeps rounding from putting the slot just dealt with ahead of the cursor again.
    return Cursor(cursor.anchor + step, cursor.last + step + 1e-5, cursor.fired)


def resume_cursor(schedule: Schedule, cursor: Cursor, now: float) -> Cursor:
    """Fit a stored cursor to a clock that may have been set back since."""
    ahead = cursor.last - now
    if ahead <= _AHEAD:
        return cursor
    if schedule.interval is not None:
        return after_clock_step(schedule, cursor, -ahead)
    if ahead > _WRONG_CLOCK and now > _CLOCK_IS_SET:
        # The cursor was written under a wrong clock. Waiting for it could silence the schedule for years.
        return Cursor(min(cursor.anchor, now), now, cursor.fired)
    return cursor


def _missed(
    schedule: Schedule, anchor: float, first: float, last: float, absence: Absence | None
) -> list[Passed]:
    """Two stretches where the absence began among the slots, as the earlier ones had another cause."""
    stretches = [(first, last)]
    if absence and first < absence.since <= last:
        before = _latest(schedule, anchor, first, nextafter(absence.since, -inf))
        stretches = [(first, before), (schedule.next_after(before, anchor) or last, last)]
    policy = _CATCHES_UP[schedule.spec.missed]
    return [
        _passed(schedule, anchor, "missed", f"{why_overdue(start, absence)}, and {policy}", start, end)
        for start, end in stretches
    ]


def _passed(
    schedule: Schedule,
    anchor: float,
    kind: Literal["skipped", "missed"],
    reason: str,
    first: float,
    last: float,
) -> Passed:
    count = schedule.timetable.count(first, last)
    if count is None:
        count, slot = 1, first
        while slot < last and count < MOST_COUNTED:
            count, slot = count + 1, schedule.next_after(slot, anchor) or last
        if slot < last:
            reason += f" (at least {count} slots; the rest were not counted)"
    return Passed(kind, reason, first, last, count)


def _latest(schedule: Schedule, anchor: float, known: float, limit: float) -> float:
    """The last slot up to `limit`, given an earlier one. Searches back from the limit, then by halves."""

    def slot_after(t: float) -> float | None:
        slot = schedule.next_after(t, anchor)
        return slot if slot is not None and slot <= limit else None

    none_after, reach = limit, schedule.interval or 1.0
    while (following := slot_after(known)) is not None:
        probe = max(none_after - reach, (following + none_after) / 2)
        found = slot_after(probe)
        known, none_after = (following, probe) if found is None else (found, none_after)
        reach *= 4
    return known
