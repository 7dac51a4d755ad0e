"""Owns every host, and the deadlines of their runs. It works without the store."""

from __future__ import annotations

import logging
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

from ...model import messages as m
from ...model.environment import CODE_VARIABLE
from ...model.jobs import Outcome
from ..logbook import PluginLog
from ..tasks import Alarm, spawn
from . import survivors
from .autopsy import endings_after_death
from .deadlines import overdue
from .host import Halt, Host, Role
from .process import HostProcess
from .usage import Usage
from .version import Version

if TYPE_CHECKING:
    from ..node import Node

PATROL_EVERY = 0.1
DEFAULT_GRACE = 5.0
#: A host that has not answered a stop by then is taken to be stuck with the GIL held.
ANSWER_WITHIN = 2.0
#: What a run gets, after the forced raise, for its `finally` blocks.
UNWIND_WITHIN = 1.0


class Supervisor:
    def __init__(self, node: Node) -> None:
        self._node = node
        self.hosts: set[Host] = set()
        #: Called when a host can take no more work: it has died, or had a run forced.
        self._on_loss: dict[Host, Callable[[Host], None]] = {}
        self._patrol = Alarm(self._look)
        self._pace: float | None = None
        self.usage = Usage()
        #: A host that has no plugin yet. There is one while the container starts.
        self.spare: HostProcess | None = None

    def start(
        self, version: Version, role: Role, actor: str | None, log: PluginLog, on_loss: Callable[[Host], None]
    ) -> Host:
        try:
            host = Host(self._process_for(version), version, role, actor, log, self)
        except OSError as error:
            raise version.error(f"no host could be started: {error}") from None
        survivors.record(self._node.home, host.pid)
        host.journal.lease_ends = self._node.life.lease_ends
        self.hosts.add(host)
        self._on_loss[host] = on_loss
        return host

    def _process_for(self, version: Version) -> HostProcess:
        """The spare has no profile's environment, and has imported the container's own libraries."""
        if (spare := self.spare) and not (version.env or version.site):
            if spare.give_code(version.path):
                self.spare = None
                return spare
            self.discard_spare()
        return HostProcess(self._node.home, version.label, version.env | {CODE_VARIABLE: version.path})

    def discard_spare(self) -> None:
        if self.spare:
            self.spare.discard()
            self.spare = None

    def host_of(self, job: int | None) -> Host | None:
        return next((host for host in list(self.hosts) if job in host.runs), None)

    def watch(self) -> None:
        """Call after handing work over."""
        if self._pace != PATROL_EVERY:
            self._pace = PATROL_EVERY
            self._patrol.set(PATROL_EVERY)

    def stop_run(
        self, host: Host, job: int, outcome: Outcome, reason: str, force: bool, grace: float | None = None
    ) -> None:
        """Ask a run to stop. With `force`, it is made to once its grace is over."""
        halt = host.halts.get(job)
        if job not in host.runs or (halt and (halt.force_at or halt.abandon_at or not force)):
            return
        halt = host.halts[job] = Halt(outcome, reason)
        _, taker, turn = host.runs[job]
        is_overdue = force and not (taker.tasklet.service and outcome is Outcome.CANCELLED)
        if force:
            limit, now = taker.tasklet.hung_after, monotonic()
            halt.force_at = now + (grace if grace is not None else limit.grace if limit else DEFAULT_GRACE)
            # A service that is only being moved gets its whole grace, even in a host that is busy in C.
            halt.answer_by = now + ANSWER_WITHIN if is_overdue else None
            self.watch()
        host.send(m.Stop(job, outcome, reason, with_stack=is_overdue))
        for wait in turn.waits:
            wait.cancel()

    def _look(self) -> None:
        now, suspect = monotonic(), self._node.settings.limits.suspect
        pace = None
        for host in list(self.hosts):
            if not host.runs:
                continue
            for entry in host.running():
                tasklet, beat = host.runs[entry.job][1].tasklet, host.beats.get(entry.job)
                if late := overdue(tasklet, entry.since, beat.at if beat else None, now, suspect):
                    self._act(host, entry.job, *late)
                elif entry.job in host.flagged:
                    host.flagged[entry.job] = ""
            for job, halt in list(host.halts.items()):
                self._escalate(host, job, halt, now)
            timed = host.halts or any(run[1].tasklet.hung_after for run in host.runs.values())
            pace = PATROL_EVERY if timed else pace or min(1.0, suspect / 2)
        self._pace = pace
        self._patrol.set(pace)

    def _act(self, host: Host, job: int, action: str, reason: str) -> None:
        name = host.runs[job][1].tasklet.name
        if action == "stop":
            self.stop_run(host, job, Outcome.HUNG, reason, force=True)
            return
        if job not in host.flagged:
            host.log.rationed(logging.WARNING, f"job {job} ({name}): ", reason)
            host.send(m.Flag(job, reason, warn=action == "warn"))
        host.flagged[job] = reason

    def _escalate(self, host: Host, job: int, halt: Halt, now: float) -> None:
        if halt.answer_by and now > halt.answer_by:
            halt.answer_by = None
            spawn(self._kill_stuck(host, job))
        elif halt.force_at and now >= halt.force_at:
            halt.force_at, halt.answer_by = None, halt.answer_by or now + ANSWER_WITHIN
            halt.abandon_at = now + UNWIND_WITHIN
            host.send(m.Stop(job, halt.outcome, halt.reason, with_stack=True, force=True))
        elif halt.abandon_at and now >= halt.abandon_at and not (halt.abandoned or halt.answer_by):
            halt.abandoned = True
            if halt.blocks_loop:
                host.kill(f"job {job} blocked the event loop of its host, and would not stop")
            self._lose(host)
            self._node.dispatcher.abandon(host, job)
            host.changed.fire()

    async def _kill_stuck(self, host: Host, job: int) -> None:
        if not host.killed_for:
            host.killed_for = f"its host did not answer when job {job} had to stop"
            host.log.warning("Killing host %d, which does not answer", host.pid)
            self._lose(host)
            await host.dump()
            host.kill(host.killed_for)

    def _lose(self, host: Host) -> None:
        if on_loss := self._on_loss.pop(host, None):
            on_loss(host)

    def on_news(self, host: Host, news: m.News) -> None:
        self._node.dispatcher.on_news(host, news)

    def on_stopping(self, host: Host, answer: m.Stopping) -> None:
        if halt := host.halts.get(answer.job):
            halt.answer_by, halt.stack = None, answer.stack or halt.stack
            halt.blocks_loop = answer.blocks_loop
        if answer.forced and host in self._on_loss:
            host.log.warning(
                "Job %d had to be stopped by force, so host %d is replaced", answer.job, host.pid
            )
            self._lose(host)

    def on_exit(self, host: Host) -> None:
        self.hosts.discard(host)
        self.usage.forget(host.pid)
        survivors.forget(self._node.home, host.pid)
        if self._node.life.has_lapsed:
            host.killed_for = host.killed_for or "its node lost touch with the store"
        endings, notes = endings_after_death(host)
        self._node.dispatcher.on_death(host, endings, notes)
        self._lose(host)

    def kill_all(self, why: str) -> None:
        for host in list(self.hosts):
            host.kill(why)
