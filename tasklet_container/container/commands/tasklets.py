"""Commands that show tasklets, and that change their schedules."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import structs

from ...core.agenda import Entry
from ...core.tasklets import LoadedTasklet
from ...model.arguments import secret_paths, signature
from ...model.encoding import encode
from ...model.errors import InvalidInput
from ...model.jobs import STATES, iso
from ...model.secrets import mark_secrets, mask
from ...model.tasklets import ScheduleSpec
from ...store import cursors, descriptions, listing, pinned
from ...store.catalog import Control, TaskletKey
from ...store.database import Database
from ...store.transaction import TALLY, Transaction
from .call import Call, Count
from .names import profile_named, tasklet_named
from .permissions import OPERATORS, READERS
from .table import command

#: A listing shows this many of a tasklet's schedules, the soonest first, and `info` this many passes of each.
SHOWN = 50
_RESTART_POLL = 0.05


@command("list", READERS)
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
    await call.parts.changed.until(lambda: call.node.profiles.have_imported, 2)
    tasklets = [
        loaded
        for key, loaded in sorted(call.parts.tasklets.by_key.items())
        if profile in (None, key[0])
        and call.reach.covers(key[0])
        and (not pattern or pattern in key[1] or listing.matches(key[1], pattern))
    ]
    return await _describe(call, tasklets[:limit], recent, passes=1)


@command("info", READERS)
async def info(call: Call, tasklet: str, profile: str = "default", recent: Count = 10) -> dict[str, Any]:
    """One tasklet, with the slots that its schedules skipped or missed."""
    return (await _describe(call, [await tasklet_named(call, profile, tasklet)], recent, SHOWN))[0]


async def _describe(
    call: Call, tasklets: list[LoadedTasklet], recent: int, passes: int
) -> list[dict[str, Any]]:
    seconds, controls = call.parts.runs.times.seconds.copy(), call.store.switches.controls
    problems = call.parts.scheduler.in_force.problems.copy()
    entries = {t.key: call.parts.scheduler.in_force.entries.get(t.key, []) for t in tasklets}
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
        for loaded in tasklets:
            key, control = loaded.key, controls.get(loaded.key, Control())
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
                structs.asdict(loaded.tasklet)
                | {
                    "profile": loaded.profile, "file": call.parts.home.shown(loaded.tasklet.file),
                    # The fingerprint stays inside, as it would let a weak secret be guessed.
                    "program": (program := loaded.tasklet.program) and {"stop_wait": program.stop_wait},
                    "signature": signature(loaded.tasklet), "suspended": control.suspended,
                    "schedules": [_schedule(each, records.get(each.id, {}), control) for each in shown[key]],
                    "schedule_count": len(entries[key]), "schedule_source": source,
                    "schedule_problem": problems.get(key),
                    "counts": listing.total(counts for _, counts in lanes[key]),
                    "usual_seconds": seconds.get(key),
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
    kwargs = mask(mark_secrets(spec.kwargs, secret_paths(entry.loaded.tasklet)))
    return structs.asdict(spec) | record | {
        "kwargs": kwargs, "words": entry.schedule.words, "zone": entry.schedule.zone_name,
        "source": entry.source, "missed_policy": spec.missed,
        "next_run": None if control.suspended else iso(entry.due),
    }  # fmt: skip


async def _control(call: Call, loaded: LoadedTasklet, change: Callable[[Control], Control]) -> dict[str, Any]:
    def store(tx: Transaction) -> None:
        descriptions.set_control(tx, loaded.key, change(descriptions.control(tx, loaded.key)))

    await call.write(store)
    if plugin := call.node.profiles.plugin_at(loaded.plugin):
        await plugin.publish()
    return (await _describe(call, [loaded], 1, SHOWN))[0]


@command("suspend", OPERATORS)
async def suspend(call: Call, tasklet: str, profile: str = "default") -> dict[str, Any]:
    """Pause its schedules, queues, file triggers and service. It can still be run by hand."""
    return await _control(
        call, await tasklet_named(call, profile, tasklet), lambda old: old._replace(suspended=True)
    )


@command("resume", OPERATORS)
async def resume(call: Call, tasklet: str, profile: str = "default") -> dict[str, Any]:
    """Undo `suspend`. The slots in between are not caught up."""
    return await _control(
        call, await tasklet_named(call, profile, tasklet), lambda old: old._replace(suspended=False)
    )


@command("restart", OPERATORS)
async def restart(call: Call, tasklet: str, profile: str = "default") -> dict[str, Any]:
    """Stop each copy of a service, on any node, and start it again. Answers once the old runs have ended."""
    loaded = await tasklet_named(call, profile, tasklet)
    if not loaded.tasklet.service:
        raise InvalidInput(f"{loaded.tasklet.name} is not a service, so it cannot be restarted")

    def ask_for_restart(old: Control) -> Control:
        if old.suspended:
            raise InvalidInput(f"{loaded.tasklet.name} is suspended; start it with resume")
        return old._replace(restarts=old.restarts + 1)

    running = partial(pinned.running, key=loaded.key)
    old_runs = await call.read(running)
    answer = await _control(call, loaded, ask_for_restart)
    while old_runs.keys() & await call.read(running):
        await asyncio.sleep(_RESTART_POLL)
    return answer


@command("schedule", OPERATORS)
async def schedule(
    call: Call, tasklet: str, schedules: list[ScheduleSpec], profile: str = "default", add: bool = False
) -> dict[str, Any]:
    """Put these schedules in force in place of all others or, with `add`, beside those now in force."""
    loaded = await tasklet_named(call, profile, tasklet)
    if loaded.tasklet.service:
        raise InvalidInput(f"{loaded.tasklet.name} is a service, and cannot have a schedule")
    scheduler, limits = call.parts.scheduler.in_force, call.settings.limits
    encode(list(map(structs.asdict, schedules)), "the schedules", limits.size, limits.depth)
    entries = await asyncio.to_thread(scheduler.entries_of, loaded, schedules, "command")
    now = call.store.now()
    for entry in entries:
        if entry.schedule.next_after(now, now) is None:
            raise InvalidInput(f"schedule {entry.schedule.spec.when[:100]!r} has no slot from now on")
    keys = {entry.schedule.key for entry in entries}
    in_force = scheduler.entries.get(loaded.key, [])
    replaced = [entry.schedule.spec for entry in in_force if entry.schedule.key in keys] + schedules

    def change(old: Control) -> Control:
        base = [entry.schedule.spec for entry in in_force] if old.schedules is None else old.schedules
        return old._replace(schedules=(*(spec for spec in base if add and spec not in replaced), *schedules))

    return await _control(call, loaded, change)


@command("unschedule", OPERATORS)
async def unschedule(
    call: Call, tasklet: str, profile: str = "default", reset: bool = False
) -> dict[str, Any]:
    """Remove the schedules set by command or, if there are none, turn the declared ones off until `reset`."""
    loaded = await tasklet_named(call, profile, tasklet)
    keeps_declared = reset or not loaded.tasklet.schedules
    return await _control(
        call, loaded, lambda old: old._replace(schedules=None if keeps_declared or old.schedules else ())
    )
