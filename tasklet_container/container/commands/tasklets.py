"""Commands that show tasklets, and that suspend, resume or restart them."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import structs

from ...core.agenda import Entry
from ...core.tasklets import LoadedTasklet
from ...model.arguments import secret_paths, signature
from ...model.errors import InvalidInput, Unavailable
from ...model.jobs import STATES, iso
from ...model.replies import RecentJob, ScheduleHistory, ScheduleView, TaskletView
from ...model.secrets import mark_secrets, mask
from ...store import cursors, descriptions, listing, pinned
from ...store.catalog import Control, TaskletKey
from ...store.database import Database
from ...store.transaction import TALLY, Transaction
from .absent import every_tasklet, is_named, stored_entries, why_not_loaded
from .call import Call, Count, Id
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
    skip: Id = 0,
    absent: bool = False,
) -> list[TaskletView]:
    """Tasklets with their schedules, counts and `recent` latest jobs. `absent` adds those not loaded."""
    if profile:
        await profile_named(call, profile)
    await call.parts.changed.until(lambda: call.node.profiles.have_imported, 2)
    known = await every_tasklet(call) if absent else call.parts.tasklets.by_key
    tasklets = [known[key] for key in sorted(known) if is_named(call, key, profile, pattern)]
    return await _describe(call, tasklets[skip : skip + limit], recent, passes=1)


@command("info", READERS)
async def info(call: Call, tasklet: str, profile: str = "default", recent: Count = 10) -> TaskletView:
    """One tasklet, with the slots that its schedules skipped or missed."""
    try:
        loaded = await tasklet_named(call, profile, tasklet)
    except Unavailable:
        if (profile, tasklet) not in (known := await every_tasklet(call)):
            raise
        loaded = known[profile, tasklet]
    return (await _describe(call, [loaded], recent, SHOWN))[0]


async def _describe(call: Call, tasklets: list[LoadedTasklet], recent: int, passes: int) -> list[TaskletView]:
    seconds, controls = call.parts.runs.times.seconds.copy(), call.store.switches.controls
    problems = call.parts.scheduler.in_force.problems.copy()
    entries = {t.key: call.parts.scheduler.in_force.entries.get(t.key, []) for t in tasklets}
    absent = why_not_loaded(call, tasklets)

    def read(db: Database) -> list[TaskletView]:
        for each in tasklets:
            if each.key in absent:
                entries[each.key] = stored_entries(call, db, each, controls.get(each.key, Control()))
        shown = {
            key: sorted(each, key=lambda entry: entry.due or float("inf"))[:SHOWN]
            for key, each in entries.items()
        }
        lanes: dict[TaskletKey, list[tuple[int, list[int]]]] = {key: [] for key in entries}
        for lane_id, lane, counts in listing.tallies(db):
            lanes.get(lane[:2], []).append((lane_id, counts))
        runs = listing.recent_runs(db, [lane for each in lanes.values() for lane in each], recent)
        histories = cursors.histories(db, [entry.id for each in shown.values() for entry in each], passes)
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
            declared: dict[str, Any] = structs.asdict(loaded.tasklet) | {
                "file": call.parts.home.shown(loaded.tasklet.file),
                "program": (program := loaded.tasklet.program) and {"stop_wait": program.stop_wait},
                "schedules": [_schedule(each, histories[each.id], control) for each in shown[key]],
            }
            found.append(
                TaskletView(
                    **declared, profile=loaded.profile, signature=signature(loaded.tasklet),
                    suspended=control.suspended, schedule_count=len(entries[key]), schedule_source=source,
                    schedule_problem=problems.get(key), not_loaded=absent.get(key),
                    counts=listing.total(counts for _, counts in lanes[key]), usual_seconds=seconds.get(key),
                    recent=[_recent_job(run) for run in latest],
                )
            )  # fmt: skip
        return found

    return await call.read(read)


def _recent_job(run: listing.RecentRun) -> RecentJob:
    state = STATES[TALLY[run.state]]
    seconds = run.finished and run.started and max(run.finished - run.started, 0)
    return {"id": run.job, "state": state, "started_at": iso(run.started), "seconds": seconds}


def _schedule(entry: Entry, history: ScheduleHistory, control: Control) -> ScheduleView:
    spec = entry.schedule.spec
    kwargs = mask(mark_secrets(spec.kwargs, secret_paths(entry.loaded.tasklet)))
    return {
        **structs.asdict(spec), **history,  # type: ignore[typeddict-item]
        "kwargs": kwargs, "words": entry.schedule.words, "zone": entry.schedule.zone_name,
        "source": entry.source, "missed_policy": spec.missed, "key": str(entry.id),
        "next_run": None if control.suspended else iso(entry.due),
    }  # fmt: skip


async def change_control(
    call: Call, loaded: LoadedTasklet, change: Callable[[Control], Control]
) -> TaskletView:
    def store(tx: Transaction) -> None:
        descriptions.set_control(tx, loaded.key, change(descriptions.control(tx, loaded.key)))

    await call.write(store)
    if plugin := call.node.profiles.plugin_at(loaded.plugin):
        await plugin.publish()
    return (await _describe(call, [loaded], 1, SHOWN))[0]


@command("suspend", OPERATORS)
async def suspend(call: Call, tasklet: str, profile: str = "default") -> TaskletView:
    """Pause its schedules, queues, file triggers and service. It can still be run by hand."""
    return await change_control(
        call, await tasklet_named(call, profile, tasklet), lambda old: old._replace(suspended=True)
    )


@command("resume", OPERATORS)
async def resume(call: Call, tasklet: str, profile: str = "default") -> TaskletView:
    """Undo `suspend`. The slots in between are not caught up."""
    return await change_control(
        call, await tasklet_named(call, profile, tasklet), lambda old: old._replace(suspended=False)
    )


@command("restart", OPERATORS)
async def restart(call: Call, tasklet: str, profile: str = "default") -> TaskletView:
    """Stop each copy of a service, on any node, and start it again. Answers once the old runs have ended."""
    loaded = await tasklet_named(call, profile, tasklet)
    if not loaded.tasklet.service:
        raise InvalidInput(f"{loaded.tasklet.name} is not a service, so it cannot be restarted")

    is_resend = True

    def ask_for_restart(old: Control) -> Control:
        nonlocal is_resend
        is_resend = False
        if old.suspended:
            raise InvalidInput(f"{loaded.tasklet.name} is suspended; start it with resume")
        return old._replace(restarts=old.restarts + 1)

    running = partial(pinned.running, key=loaded.key)
    old_runs = await call.read(running)
    answer = await change_control(call, loaded, ask_for_restart)
    # A resend restarts nothing, so the runs that it found may be the new ones, which do not end.
    while not is_resend and old_runs.keys() & await call.read(running):
        await asyncio.sleep(_RESTART_POLL)
    return answer
