"""Schedules in force, and the transactions that turn their slots into jobs. No clock and no loop here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import structs

from ..config.container import ContainerSettings
from ..model.encoding import encode
from ..model.errors import InvalidInput
from ..model.jobs import iso
from ..model.tasklets import ScheduleSpec
from ..schedules.calendars import Calendar
from ..schedules.cursor import (
    MERELY_LATE,
    Cursor,
    advance,
    after_clock_step,
    next_slot,
    resume_cursor,
    start_cursor,
    why_overdue,
)  # fmt: skip
from ..store import cursors, events, intake, slots
from ..store.blocking import Ties
from ..store.catalog import Lane
from ..store.transaction import Transaction
from .tasklets import LoadedTasklet

if TYPE_CHECKING:
    from ..schedules.schedule import Schedule

Source = Literal["code", "profile.yaml", "command"]
#: A slot that is dealt with this soon after its instant needs no excuse, so none is looked up.
_ON_TIME = 0.5


class Entry:
    """One schedule of one tasklet."""

    __slots__ = ("arguments", "due", "id", "lane", "loaded", "schedule", "source")

    def __init__(self, loaded: LoadedTasklet, schedule: Schedule, source: Source) -> None:
        self.loaded, self.schedule, self.source = loaded, schedule, source
        self.arguments = encode(loaded.binder.bind((), schedule.spec.kwargs), "kwargs")
        self.lane = Lane(*loaded.key, "overlap" if schedule.spec.overlap == "allow" else "schedule")
        self.id = 0
        self.due: float | None = None

    @property
    def key(self) -> tuple[str, str]:
        """Names its cursor, within its profile."""
        return self.loaded.tasklet.name, self.schedule.key

    def job(self, slot: float | None) -> intake.NewJob:
        spec, tasklet = self.schedule.spec, self.loaded.tasklet
        queues = spec.overlap == "queue" or (spec.missed == "all" and spec.overlap == "skip")
        ties = None
        if queues or tasklet.lock:
            ties = Ties(intake.user_locks(tasklet.lock) + (f"schedule {self.id}",) * queues)
        return intake.NewJob(
            self.lane,
            self.arguments,
            tasklet.priority,
            ties,
            scheduled_for=slot,
            zone=self.schedule.zone_name,
        )


def calendars_of(settings: ContainerSettings) -> dict[str, Calendar]:
    return {name: Calendar(**structs.asdict(each)) for name, each in settings.calendars.items()}


def entries_of(
    loaded: LoadedTasklet,
    specs: Sequence[ScheduleSpec],
    source: Source,
    zone: str | None,
    calendars: Mapping[str, Calendar],
    now: float,
) -> list[Entry]:
    """Raises `InvalidInput` for a schedule that cannot be honoured."""
    if not specs:
        return []
    from ..schedules.schedule import Schedule  # A start need not wait for cron and time zones.

    entries: dict[str, Entry] = {}
    for spec in specs:
        schedule = Schedule(spec, zone, calendars, now)
        if schedule.key in entries:
            raise InvalidInput(f"{loaded.tasklet.name} has the schedule {spec.when!r} twice")
        entries[schedule.key] = Entry(loaded, schedule, source)
    return list(entries.values())


def install(
    tx: Transaction, profile: str, plugin: str, entries: Sequence[Entry]
) -> dict[Entry, float | None]:
    """Give a plugin's entries their cursors. Returns when each is due."""
    keys = [entry.key for entry in entries]
    stored = cursors.find_or_add(tx, profile, plugin, dict.fromkeys(keys, start_cursor(tx.now)))
    absences = cursors.absences(tx.db, [which for which, _ in stored.values()])
    due, moved = {}, []
    for key, entry in zip(keys, entries, strict=True):
        entry.id, position = stored[key]
        cursor = resume_cursor(entry.schedule, Cursor(*position), tx.now)
        slot = due[entry] = next_slot(entry.schedule, cursor)
        # A move also forgets an absence, which must not take the blame for slots that are missed later.
        if cursor != position or (entry.id in absences and (slot is None or slot > tx.now)):
            moved.append((entry.id, *cursor, None))
    cursors.move(tx, moved)
    return due


def fire(tx: Transaction, entries: Sequence[Entry], ahead: float = 0) -> dict[Entry, float | None]:
    """Deal with the slots that are due, and say when each entry is due next.

    A slot up to `ahead` seconds away gets its job early, unless its fate may still change by then.
    An entry whose cursor is gone is left out.
    """
    by_id = {entry.id: entry for entry in entries}
    due: dict[Entry, float | None] = {}
    jobs: list[intake.NewJob] = []
    moves: list[tuple[int, Cursor, int]] = []
    passes, missed, passed = [], [], []
    now, catalog = tx.now, tx.catalog
    absences = cursors.absences(tx.db, [it.id for it in entries if it.due and it.due < now - _ON_TIME])
    # In the order of their slots, which is the order in which a thread will run their jobs.
    rows = sorted(cursors.read(tx.db, list(by_id)), key=lambda row: by_id[row[0]].due or 0)
    for which, anchor, latest, fired, busy in rows:
        entry, cursor = by_id[which], Cursor(anchor, latest, fired)
        schedule, moment = entry.schedule, now
        suspended = catalog.is_suspended(entry.loaded.key)
        if entry.due and now < entry.due <= now + ahead and not (busy or suspended):
            moment = entry.due
        step = advance(schedule, cursor, moment, bool(busy), suspended, absence := absences.get(which))
        due[entry] = next_slot(schedule, step.cursor)
        if step.cursor is cursor:
            continue
        for slot in step.slots:
            jobs.append(entry.job(slot))
            if now - slot > MERELY_LATE:
                jobs[-1].label = slots.late_label(why_overdue(slot, absence))
        moves.append((which, step.cursor, len(jobs) if step.slots else 0))
        for kind, reason, first, last, count in step.passed:
            passes.append((which, fired, reason, kind, first, last, count))
            passed.append((entry.loaded.key, slots.Slots(kind, reason, first, last, count)))
            if kind == "missed":
                missed.append(
                    {"profile": entry.lane.profile, "tasklet": entry.lane.tasklet, "schedule": schedule.words,
                     "reason": reason, "first": iso(first), "last": iso(last), "count": count}
                )  # fmt: skip
    made: list[int | None] = [None, *intake.add(tx, jobs, "schedule").ids]
    cursors.move(tx, [(which, *cursor, made[last]) for which, cursor, last in moves])
    if passes:
        cursors.record_passes(tx, passes)
        slots.record(tx, passed)
    events.emit(tx, "schedule.missed", missed)
    return due


def run_early(tx: Transaction, entry: Entry) -> None:
    """The first run of a scheduled tasklet that also has `@run_on_start`. A slot that is due serves as it."""
    for which, anchor, latest, fired, busy in cursors.read(tx.db, [entry.id]):
        slot = next_slot(entry.schedule, Cursor(anchor, latest, fired))
        catches_up = slot is not None and slot <= tx.now and entry.schedule.spec.missed != "skip"
        if not (busy or catches_up or tx.catalog.is_suspended(entry.loaded.key)):
            [job] = intake.add(tx, [entry.job(None)], "start-up").ids
            cursors.move(tx, [(which, anchor, latest, fired, job)])


def step_back(tx: Transaction, entries: Sequence[Entry], step: float) -> dict[Entry, float | None]:
    """Fit the cursors to a clock that has just gone back by `-step` seconds."""
    by_id = {entry.id: entry for entry in entries}
    due, moves = {}, []
    for which, anchor, latest, fired, _ in cursors.read(tx.db, list(by_id)):
        schedule = by_id[which].schedule
        cursor = resume_cursor(
            schedule, after_clock_step(schedule, Cursor(anchor, latest, fired), step), tx.now
        )
        moves.append((which, *cursor, None))
        due[by_id[which]] = next_slot(schedule, cursor)
    cursors.move(tx, moves)
    return due
