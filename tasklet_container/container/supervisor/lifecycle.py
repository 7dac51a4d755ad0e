"""A host's way in and out: import, start-up tasklets, draining, stop tasklets."""

import asyncio
from collections.abc import Mapping
from math import inf

from ...core.assignments import Run
from ...core.deadlines import grace_of
from ...core.tasklets import LoadedTasklet
from ...model import messages as m
from ...model.errors import LoadError
from ...model.jobs import Outcome
from ...model.stack_dumps import thread_in_dump
from ...model.tasklets import Tasklet
from ...model.text import format_duration
from ..tasks import spawn, within
from .host_handle import HostHandle
from .supervisor import Supervisor

#: What an interrupted run gets to notice it.
INTERRUPT_GRACE = 1.0
EXIT_WITHIN = 2.0
#: How long jobs wait when a host of their own could not be started.
HOSTLESS_DELAY = 5.0
#: An import that lacks a file or a library may succeed later with the same code, as when a copy is under way.
_MISSING = ("FileNotFoundError:", "ModuleNotFoundError:")


class StartFailed(LoadError):
    """A failure that may pass, so the load is tried again."""


async def imported(supervisor: Supervisor, host: HostHandle) -> list[Tasklet]:
    limit = supervisor.limits.import_time
    if not await within(host.loaded, limit):
        dump = await host.process.dump_stacks()
        stack = thread_in_dump(dump, None) or ""
        raise StartFailed(
            f"still importing after {format_duration(limit)} (limits.import), at:\n{stack}".rstrip(),
            host.version.shown_origin,
        )
    if isinstance(loaded := host.loaded.result(), LoadError):
        raise (StartFailed if loaded.cause.startswith(_MISSING) else LoadError)(
            loaded.cause, loaded.file, loaded.line
        )
    return loaded


def holds_start(tasklet: Tasklet) -> bool:
    """Stacked on a schedule, `@run_on_start` is only an early first run."""
    return tasklet.on_start and not tasklet.schedules


async def start_up(supervisor: Supervisor, host: HostHandle, tasklets: Mapping[str, LoadedTasklet]) -> None:
    _check_wanted(host)
    host.state = "starting"
    runs = {
        spawn(supervisor.run_pinned(host, tasklets[t.name], "start-up")): t
        for t in host.version.tasklets
        if holds_start(t)
    }
    while runs:
        done, _ = await asyncio.wait(runs, return_when=asyncio.FIRST_COMPLETED)
        for future in done:
            tasklet, ending = runs.pop(future), future.result()
            if ending is None or ending.outcome is not Outcome.SUCCEEDED:
                error = ending and ending.error
                why = (
                    f"{error.type + ': ' if error.type else ''}{error.message}" if error else "it did not run"
                )
                raise StartFailed(
                    f"start-up tasklet {tasklet.name} failed: {why}",
                    host.version.shown(tasklet.file),
                    tasklet.line,
                )
    _check_wanted(host)
    host.tasklets, host.state = tasklets, "serving"


def _check_wanted(host: HostHandle) -> None:
    if host.state == "gone":
        raise StartFailed(f"its host {host.process.cause_of_death} as it started", host.version.shown_origin)
    if host.retiring:
        raise StartFailed(f"its host was ended as it started: {host.retired_for}", host.version.shown_origin)


def retire(
    supervisor: Supervisor, host: HostHandle, why: str, patience: float | None = None
) -> asyncio.Task[None]:
    """End a host once its runs have, or after `patience`. A second call may only shorten the wait."""
    if patience is not None:
        host.drain_by = min(host.drain_by or float("inf"), supervisor.now() + patience)
        host.changed.fire()
    if host.retiring is None:
        host.retiring = spawn(_wind_down(supervisor, host, why, host.state == "serving"))
        host.state = "gone" if host.state == "gone" else "draining"
    if patience is not None or not host.retired_for:
        host.retired_for = why
    return host.retiring


async def _wind_down(supervisor: Supervisor, host: HostHandle, why: str, started: bool) -> None:
    if started:
        for run in host.runs.values():
            # A shell command may outlast a reload, so its keeper says when it must stop.
            if run.loaded.tasklet.service and not run.loaded.tasklet.program:
                supervisor.stop_run(run, Outcome.CANCELLED, why, force=True)
        await _drain(supervisor, host)
        if host.state != "gone" and not host.killed_for:
            host.state = "stopping"
            await _run_stop_tasklets(supervisor, host)
        if not host.runs:
            host.killed_for = host.killed_for or why
            host.process.send(m.Exit())
            await within(host.exited, EXIT_WITHIN)
    host.kill(host.retired_for)
    await within(host.exited, None)


async def _drain(supervisor: Supervisor, host: HostHandle) -> None:
    while host.live_runs() and (left := _drain_deadline(supervisor, host) - supervisor.now()) > 0:
        await within(host.changed.next(), left if left < inf else None)
    if not (interrupted := host.live_runs()):
        return
    for run in interrupted:
        supervisor.stop_run(run, Outcome.INTERRUPTED, host.retired_for, force=False)
    waits = [grace_of(run.loaded.tasklet) for run in interrupted if run.loaded.tasklet.program]
    if not await host.changed.until(lambda: not host.live_runs(), max(waits, default=INTERRUPT_GRACE)):
        # Their processes have had SIGTERM, and get their grace. Signal zero is no signal.
        grace = max(grace_of(run.loaded.tasklet) for run in host.live_runs())
        await host.process.end_processes(
            [run.claimed for run in host.live_runs()], grace - INTERRUPT_GRACE, 0
        )


def _drain_deadline(supervisor: Supervisor, host: HostHandle) -> float:
    """Healthy runs may take as long as they need, unless a stuck thread needs the host dead."""
    stuck_since = [run.stop.abandoned_at for run in host.runs.values() if run.stop and run.stop.abandoned_at]
    return min(host.drain_by or inf, min(stuck_since, default=inf) + supervisor.limits.retire)


async def _run_stop_tasklets(supervisor: Supervisor, host: HostHandle) -> None:
    """Side by side. Each has its own `@hung_after`, or else the container's limit."""
    stopping = [loaded for loaded in host.tasklets.values() if loaded.tasklet.on_stop]
    if not stopping:
        return
    limit = max(
        t.tasklet.hung_after.after + 1 if t.tasklet.hung_after else supervisor.limits.stop for t in stopping
    )
    runs = [spawn(supervisor.run_pinned(host, loaded, "stop")) for loaded in stopping]

    def in_host() -> list[Run]:
        return [run for run in host.runs.values() if run.assignment.purpose == "stop"]

    # The time that a busy store takes to record them, or to be given up on, is not theirs.
    while len(in_host()) < sum(not run.done() for run in runs):
        await asyncio.wait(runs, timeout=0.02)
    if (await asyncio.wait(runs, timeout=max(limit, 1)))[1]:
        reason = f"still running after {format_duration(limit)} (limits.stop)"
        for run in in_host():
            supervisor.stop_run(run, Outcome.HUNG, reason, force=True, grace=INTERRUPT_GRACE)
        await asyncio.wait(runs, timeout=INTERRUPT_GRACE)
