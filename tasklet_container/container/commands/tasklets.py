"""Commands that show tasklets, and that change their schedules."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec import structs

from ...model.arguments import secret_paths, signature
from ...model.encoding import encode
from ...model.errors import InvalidInput
from ...model.jobs import STATES, iso
from ...model.secrets import mark_secrets, mask
from ...model.tasklets import ScheduleSpec
from ...store import cursors, descriptions, listing
from ...store.catalog import Control, TaskletKey
from ...store.database import Database
from ...store.transaction import TALLY, Transaction
from ..dispatch.takers import Taker
from ..scheduler.agenda import Entry
from .call import Call, Count, command
from .names import profile_named, tasklet_named

#: A listing shows this many of a tasklet's schedules, the soonest first, and `info` this many passes of each.
SHOWN = 50


@command("list")
async def list_tasklets(
    call: Call,
    profile: str | None = None,
    pattern: str | None = None,
    recent: Count = 1,
    limit: Count = 10_000,
) -> list[dict[str, Any]]:
    """Tasklets with their schedules, counts and `recent` latest jobs. `pattern` is a glob, or a part."""
    if profile:
        await profile_named(call, profile)
    await call.node.changed.until(lambda: call.node.has_imported, 2)
    takers = [
        taker
        for key, taker in sorted(call.node.dispatcher.takers.by_key.items())
        if profile in (None, key[0])
        and (not pattern or pattern in key[1] or listing.matches(key[1], pattern))
    ]
    return await _describe(call, takers[:limit], recent, passes=1)


@command("info")
async def info(call: Call, tasklet: str, profile: str = "default", recent: Count = 10) -> dict[str, Any]:
    """One tasklet, with the slots that its schedules skipped or missed."""
    return (await _describe(call, [await tasklet_named(call, profile, tasklet)], recent, SHOWN))[0]


async def _describe(call: Call, takers: list[Taker], recent: int, passes: int) -> list[dict[str, Any]]:
    node = call.node
    entries = {t.key: node.scheduler.entries.get(t.key, []) for t in takers}
    shown = {
        key: sorted(each, key=lambda entry: entry.due or float("inf"))[:SHOWN]
        for key, each in entries.items()
    }

    def read(db: Database) -> list[dict[str, Any]]:
        lanes: dict[TaskletKey, list[tuple[int, list[int]]]] = {key: [] for key in entries}
        for lane_id, lane, counts in listing.tallies(db):
            lanes.get(lane[:2], []).append((lane_id, counts))
        runs = listing.recent_runs(db, [lane for each in lanes.values() for lane in each], recent)
        records = cursors.records(db, [entry.id for each in shown.values() for entry in each], passes)
        found = []
        for taker in takers:
            key, control = taker.key, node.engine.catalog.controls.get(taker.key, Control())
            latest = sorted((run for lane, _ in lanes[key] for run in runs.get(lane, ())), reverse=True)[
                :recent
            ]
            source = (
                entries[key][0].source
                if entries[key]
                else "command"
                if control.schedules is not None
                else None
            )
            found.append(
                structs.asdict(taker.tasklet)
                | {
                    "profile": taker.profile, "file": node.home.shown(taker.tasklet.file),
                    "signature": signature(taker.tasklet), "suspended": control.suspended,
                    "schedules": [_schedule(each, records.get(each.id, {}), control) for each in shown[key]],
                    "schedule_count": len(entries[key]), "schedule_source": source,
                    "schedule_problem": node.scheduler.problems.get(key),
                    "counts": listing.total(counts for _, counts in lanes[key]),
                    "usual_seconds": taker.seconds,
                    "recent": [
                        {"id": job, "state": STATES[TALLY[state]], "started_at": iso(started),
                         "seconds": finished and started and max(finished - started, 0)}
                        for job, state, started, finished in latest
                    ],
                }
            )  # fmt: skip
        return found

    return await call.read(read)


def _schedule(entry: Entry, record: dict[str, Any], control: Control) -> dict[str, Any]:
    spec = entry.schedule.spec
    kwargs = mask(mark_secrets(spec.kwargs, secret_paths(entry.taker.tasklet)))
    return structs.asdict(spec) | record | {
        "kwargs": kwargs, "words": entry.schedule.words, "zone": entry.schedule.zone_name,
        "source": entry.source, "missed_policy": spec.missed,
        "next_run": None if control.suspended else iso(entry.due),
    }  # fmt: skip


async def _control(call: Call, taker: Taker, change: Callable[[Control], Control]) -> dict[str, Any]:
    def store(tx: Transaction) -> None:
        descriptions.set_control(tx, taker.key, change(descriptions.control(tx, taker.key)))

    await call.write(store)
    await taker.provider.publish()
    return (await _describe(call, [taker], 1, SHOWN))[0]


@command("suspend")
async def suspend(call: Call, tasklet: str, profile: str = "default") -> dict[str, Any]:
    """Pause its schedules, queues, file triggers and service. It can still be run by hand."""
    return await _control(
        call, await tasklet_named(call, profile, tasklet), lambda old: old._replace(suspended=True)
    )


@command("resume")
async def resume(call: Call, tasklet: str, profile: str = "default") -> dict[str, Any]:
    """Undo `suspend`. The slots in between are not caught up."""
    return await _control(
        call, await tasklet_named(call, profile, tasklet), lambda old: old._replace(suspended=False)
    )


@command("schedule")
async def schedule(
    call: Call, tasklet: str, schedules: list[ScheduleSpec], profile: str = "default", add: bool = False
) -> dict[str, Any]:
    """Put these schedules in force in place of all others or, with `add`, beside those now in force."""
    taker = await tasklet_named(call, profile, tasklet)
    if taker.tasklet.service:
        raise InvalidInput(f"{taker.tasklet.name} is a service, and cannot have a schedule")
    scheduler, limits = call.node.scheduler, call.node.settings.limits
    encode(list(map(structs.asdict, schedules)), "the schedules", limits.size, limits.depth)
    entries = await asyncio.to_thread(scheduler.entries_of, taker, schedules, "command")
    now = call.node.engine.now()
    for entry in entries:
        if entry.schedule.next_after(now, now) is None:
            raise InvalidInput(f"schedule {entry.schedule.spec.when[:100]!r} has no slot from now on")
    keys = {entry.schedule.key for entry in entries}
    in_force = scheduler.entries.get(taker.key, [])
    replaced = [entry.schedule.spec for entry in in_force if entry.schedule.key in keys] + schedules

    def change(old: Control) -> Control:
        base = [entry.schedule.spec for entry in in_force] if old.schedules is None else old.schedules
        return old._replace(schedules=(*(spec for spec in base if add and spec not in replaced), *schedules))

    return await _control(call, taker, change)


@command("unschedule")
async def unschedule(
    call: Call, tasklet: str, profile: str = "default", reset: bool = False
) -> dict[str, Any]:
    """Remove the schedules set by command or, if there are none, turn the declared ones off until `reset`."""
    taker = await tasklet_named(call, profile, tasklet)
    keeps_declared = reset or not taker.tasklet.schedules
    return await _control(
        call, taker, lambda old: old._replace(schedules=None if keeps_declared or old.schedules else ())
    )
