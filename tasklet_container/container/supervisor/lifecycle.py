"""A host's way in and out: import, start-up tasklets, draining, stop tasklets."""

from __future__ import annotations

import asyncio
from time import monotonic
from typing import TYPE_CHECKING

from ...model import messages as m
from ...model.errors import LoadError
from ...model.jobs import Outcome
from ...model.tasklets import Tasklet
from ...model.text import format_duration
from ..dispatch.takers import Taker
from ..tasks import spawn, within
from .autopsy import thread_in_dump
from .host import Host

if TYPE_CHECKING:
    from ..node import Node

#: What an interrupted run gets to notice it.
INTERRUPT_GRACE = 1.0
EXIT_WITHIN = 2.0
#: How long jobs wait when a host of their own could not be started.
HOSTLESS_DELAY = 5.0
#: An import that lacks a file or a library may succeed later with the same code, as when a copy is under way.
_MISSING = ("FileNotFoundError:", "ModuleNotFoundError:")


class StartFailed(LoadError):
    """A failure that may pass, so the load is tried again."""


async def imported(node: Node, host: Host) -> list[Tasklet]:
    limit = node.settings.limits.import_time
    if not await within(host.loaded, limit):
        dump = await host.dump()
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


async def start_up(node: Node, host: Host, takers: dict[str, Taker]) -> None:
    _check_wanted(host)
    host.state = "starting"
    runs = {
        node.dispatcher.run_pinned(host, takers[t.name], "start-up"): t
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
                    node.home.shown(tasklet.file),
                    tasklet.line,
                )
    _check_wanted(host)
    host.takers, host.state = takers, "serving"


def _check_wanted(host: Host) -> None:
    if host.exited.done():
        raise StartFailed(f"its host {host.cause_of_death} as it started", host.version.shown_origin)
    if host.retiring:
        raise StartFailed(f"its host was ended as it started: {host.retired_for}", host.version.shown_origin)


def retire(node: Node, host: Host, why: str, patience: float | None = None) -> asyncio.Task[None]:
    """End a host once its runs have, or after `patience`. A second call may only shorten the wait."""
    if patience is not None:
        host.drain_by = min(host.drain_by or float("inf"), monotonic() + patience)
        host.changed.fire()
    if host.retiring is None:
        host.retiring = spawn(_wind_down(node, host, why, host.state == "serving"))
        host.state = "gone" if host.exited.done() else "draining"
    if patience is not None or not host.retired_for:
        host.retired_for = why
    return host.retiring


async def _wind_down(node: Node, host: Host, why: str, started: bool) -> None:
    if started:
        for job, (_, taker, _) in list(host.runs.items()):
            if taker.tasklet.service:
                node.supervisor.stop_run(host, job, Outcome.CANCELLED, why, force=True)
        await _drain(node, host)
        if not host.exited.done() and not host.killed_for:
            host.state = "stopping"
            await _run_stop_tasklets(node, host)
        if not host.runs:
            host.killed_for = host.killed_for or why
            host.send(m.Exit())
            await within(host.exited, EXIT_WITHIN)
    host.kill(host.retired_for)
    await within(host.exited, None)


async def _drain(node: Node, host: Host) -> None:
    while host.live_runs():
        if host.drain_by is not None and monotonic() >= host.drain_by:
            for job in host.live_runs():
                node.supervisor.stop_run(host, job, Outcome.INTERRUPTED, host.retired_for, force=False)
            await host.changed.until(lambda: not host.live_runs(), INTERRUPT_GRACE)
            return
        await within(host.changed.next(), host.drain_by and host.drain_by - monotonic())


async def _run_stop_tasklets(node: Node, host: Host) -> None:
    """Side by side. Each has its own `@hung_after`, or else the container's limit."""
    stopping = [taker for taker in host.takers.values() if taker.tasklet.on_stop]
    if not stopping:
        return
    limit = max(
        t.tasklet.hung_after.after + 1 if t.tasklet.hung_after else node.settings.limits.stop
        for t in stopping
    )
    runs = [node.dispatcher.run_pinned(host, taker, "stop", needs_record=False) for taker in stopping]

    def in_host() -> list[int]:
        return [job for job, (_, taker, turn) in host.runs.items() if turn.pinned and taker in stopping]

    # The time that a busy store takes to record them, or to be given up on, is not theirs.
    while len(in_host()) < sum(not run.done() for run in runs):
        await asyncio.wait(runs, timeout=0.02)
    if (await asyncio.wait(runs, timeout=max(limit, 1)))[1]:
        reason = f"still running after {format_duration(limit)} (limits.stop)"
        for job in in_host():
            node.supervisor.stop_run(host, job, Outcome.HUNG, reason, force=True, grace=INTERRUPT_GRACE)
        await asyncio.wait(runs, timeout=INTERRUPT_GRACE)
