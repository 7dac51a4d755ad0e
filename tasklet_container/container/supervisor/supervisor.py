"""Every host of this node: giving it work, hearing its reports, and stopping its overdue runs.

All but `run_pinned` works without the store.
"""

import asyncio
import logging
import signal
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from itertools import count
from math import inf

import msgspec

from ...config.container import Limits
from ...core import deadlines
from ...core.assignments import Assignment, Purpose, Run
from ...core.limits import count_late_start
from ...core.runs import Runs
from ...core.tasklets import LoadedTasklet
from ...model import messages as m
from ...model.environment import COPY_VARIABLE
from ...model.errors import ContainerError
from ...model.flows import StepWrite
from ...model.jobs import ClaimedRun, Ending, Outcome
from ...store import endings, pinned
from ...store.transaction import Transaction
from ..logbook import PluginLog
from ..store_driver import StoreDriver
from ..tasks import Alarm, Pulse, settle, spawn
from .crash_recovery import endings_after_death, unreported
from .host_handle import HostHandle, Launcher, Role
from .version import Version

#: The supervisor looks at its runs' deadlines no more often than this.
PATROL_EVERY = 0.1
#: No forked run can hold up its host, so a host that is late to stop one is most likely busy with others.
FORKING_HOST_PATIENCE = 30.0


class Supervisor:
    def __init__(self, runs: Runs, store: StoreDriver, launcher: Launcher, node: str, limits: Limits) -> None:
        self.runs, self._store, self._launcher, self._node, self.limits = runs, store, launcher, node, limits
        self.now = store.clock.monotonic
        self.hosts: dict[int, HostHandle] = {}
        #: By host: what to call when it can take no more work, because it has died or had a run forced.
        self._on_loss: dict[int, Callable[[HostHandle], None]] = {}
        #: By host: who waits for an answer, in order.
        self._questions: dict[int, deque[asyncio.Future[m.FromHost | None]]] = defaultdict(deque)
        #: Fires when any run has ended.
        self.run_ended = Pulse()
        self._stuck: set[HostHandle] = set()
        self._ids = count(1)
        self._patrol, self._patrols_at = Alarm(self._check_deadlines), inf
        #: On the monotonic clock. Zero where the node is alone with its store, and so has no lease.
        self._lease_ends = 0.0

    def start_host(
        self,
        version: Version,
        role: Role,
        actor: str | None,
        log: PluginLog,
        on_loss: Callable[[HostHandle], None],
    ) -> HostHandle:
        host = HostHandle(next(self._ids), version, role, actor, log, self.runs, self._store.clock)
        try:
            host.process = self._launcher.launch(
                version,
                log,
                partial(self._hear, host),
                partial(self._bury, host),
                inf if self._lease_ends else 0,
            )
        except OSError as error:
            self.runs.remove_host(host.id, [])
            raise version.error(f"no host could be started: {error}") from None
        self.hosts[host.id], self._on_loss[host.id] = host, on_loss
        host.process.send(msgspec.structs.replace(version.setup, actor=actor))
        return host

    def kill_all(self, why: str) -> None:
        for host in list(self.hosts.values()):
            host.kill(why)

    def extend_lease(self, ends_at: float) -> None:
        """Hosts end themselves at that time, in case the container is frozen.

        That holds only from a host's first job on, so that plugins can load while the store is away.
        """
        self._lease_ends = max(self._lease_ends, ends_at)
        for host in self.hosts.values():
            if host.process.journal.lease_ends < inf:
                host.process.journal.lease_ends = self._lease_ends

    @property
    def lease_has_lapsed(self) -> bool:
        return 0 < self._lease_ends < self.now()

    def ask(
        self, host: HostHandle, question: m.ShowStacks | m.ShowHoldings
    ) -> asyncio.Future[m.FromHost | None]:
        """The answer is None if the host dies first."""
        future = asyncio.get_running_loop().create_future()
        if host.state == "gone":
            future.set_result(None)
        else:
            self._questions[host.id].append(future)
            host.process.send(question)
        return future

    # Giving work

    def assign(self, host: HostHandle | None, assignment: Assignment, delay: float = 0) -> bool:
        """Without a host that can take them, the jobs go back, to be ready again after `delay`."""
        if host is None or not self._can_take(host, assignment):
            self.runs.give_back(assignment, delay)
            self._store.ask_for_round()
            return False
        lanes, now = {}, self.now()
        for lane, (loaded, is_queue) in assignment.lanes.items():
            lanes[lane] = loaded.tasklet.name, is_queue
            # No run is overdue before its limit. To look sooner would cost a visit to every other run.
            limit = hung_after.after if (hung_after := loaded.tasklet.hung_after) else self.limits.suspect
            self._patrol_by(now + limit - PATROL_EVERY)
        message = m.RunJobs(assignment.id, assignment.way, assignment.runs, lanes)
        if assignment.way == "process":
            [(loaded, _)] = assignment.lanes.values()
            message.max_memory, message.is_isolated = loaded.tasklet.max_memory, loaded.tasklet.isolated
        if self._lease_ends:
            host.process.journal.lease_ends = self._lease_ends
        host.process.send(message)
        self.runs.place(assignment, host.id, now)
        host.has_worked |= not assignment.purpose
        return True

    async def assign_late(self, host: HostHandle | None, assignment: Assignment, delay: float = 0) -> None:
        """For one job that had to wait for its host."""
        [(loaded, _)] = assignment.lanes.values()
        if host and (rate := loaded.tasklet.rate):
            count = partial(
                count_late_start, loaded=loaded, rate=rate, waited=self.now() - assignment.given_at
            )
            while pause := await self._store.write_until_stored(count):
                await asyncio.sleep(pause)
        self.assign(host, assignment, delay)

    def _can_take(self, host: HostHandle, assignment: Assignment) -> bool:
        """By now the job may have been cancelled, the lease lost or the plugin reloaded."""
        if host.state == "gone" or host.killed_for or assignment.is_cancelled:
            return False
        if assignment.owner != self._store.owner:
            return False
        for loaded, _ in assignment.lanes.values():
            if loaded.tasklet.name not in host.tasklets:
                return bool(assignment.purpose)
        return True

    async def run_pinned(
        self,
        host: HostHandle,
        loaded: LoadedTasklet,
        purpose: Purpose,
        is_sole: bool = False,
        copy: int | None = None,
        on_placed: Callable[[Run], None] | None = None,
    ) -> Ending | None:
        """Run a job that belongs to this host. None if it cannot, or `is_sole` and runs elsewhere.

        `copy` is the number of a service's copy, and `on_placed` gets the run once it is in the host.
        """
        arguments = msgspec.json.encode({} if copy is None else {COPY_VARIABLE: str(copy)})
        # Once its write is asked for, the job may be claimed, and must then be assigned or given back.
        return await asyncio.shield(
            spawn(self._run_pinned(host, loaded, purpose, is_sole, arguments, on_placed))
        )

    async def _run_pinned(
        self,
        host: HostHandle,
        loaded: LoadedTasklet,
        purpose: Purpose,
        is_sole: bool,
        arguments: bytes,
        on_placed: Callable[[Run], None] | None,
    ) -> Ending | None:
        store, node = self._store, self._node

        def begin(tx: Transaction) -> ClaimedRun | None:
            return pinned.begin(tx, loaded.key, purpose, tx.owner, node, is_sole, arguments)

        try:
            claimed = await (store.try_write if purpose == "stop" else store.write_until_stored)(begin)
        except ContainerError:  # A stop goes ahead without the store, under an id that no job has.
            claimed = ClaimedRun(0, -next(self._ids), 0, 0, 1, b"{}")
        if claimed is None:
            return None
        ended: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        assignment = Assignment(
            loaded.plugin, None, store.owner, loaded.way, actor=host.actor, purpose=purpose
        )
        assignment.on_end = partial(settle, ended)
        assignment.holds_up_jobs = purpose == "start-up" and host.role in ("main", "actor")
        assignment.add(loaded, [claimed])
        self.runs.accept(assignment, self.now())
        is_wanted = purpose == "stop" or host.retiring is None
        if not self.assign(host if is_wanted else None, assignment):
            return None
        if on_placed:
            on_placed(host.runs[claimed.job])
        return await ended

    # Hearing from hosts

    def _hear(self, host: HostHandle, message: m.FromHost) -> None:
        match message:
            case m.News():
                self.record(host, message)
            case m.SaveSteps():
                self.runs.note_steps(host.id, message.writes)
                self._store.ask_for_round()
            case m.Stopping():
                self._hear_stopping(host, message)
            case m.Loaded():
                host.version.exceptions = message.exceptions
                settle(host.loaded, message.tasklets)
            case m.LoadFailed():
                settle(host.loaded, host.version.error(message.cause, message.file, message.line))
            case _:
                settle(self._questions[host.id].popleft(), message)

    def record(self, host: HostHandle, news: m.News) -> None:
        if news.logs or news.beats:
            _copy_to_container_log(host, news.logs)
            self.runs.note_output(host.id, news.logs, news.beats)
            if any(host.runs[beat.job].flag is not None for beat in news.beats if beat.job in host.runs):
                self._patrol_by(self.now())  # A run that was reported as slow has a deadline again.
        self.runs.release(host.id, news.done)
        self._end_runs(host, news.endings)
        if not news.done and Outcome.UNSTARTED in [ending.outcome for ending in news.endings]:
            # A run has turned slow, and the jobs behind it came back.
            for run, entry in host.started_runs():
                self.runs.times.is_taking(run.loaded.key, self.now() - entry.since)

    def early_answer_to(self, write: StepWrite) -> Callable[[set[tuple[int, int]]], None] | None:
        """A flow that has a round to itself hears from the writer's thread, a tenth of a step sooner."""
        if not write.ticket or (host := self.hosts.get(write.host)) is None:
            return None
        send = host.process.send_from_thread

        def answer(saved: set[tuple[int, int]]) -> None:
            if (write.job, write.claim) in saved and send(m.StepsSaved([write.ticket])):
                write.ticket = 0

        return answer

    def answer_steps(self, writes: list[StepWrite], saved: set[tuple[int, int]]) -> None:
        """After the round that took these writes. Each host gets one message for all of its flows."""
        answers: dict[int, m.StepsSaved] = defaultdict(m.StepsSaved)
        for write in writes:
            if write.ticket:
                answers[write.host].tickets.append(write.ticket)
                if (write.job, write.claim) not in saved:
                    answers[write.host].refused.append(write.ticket)
        for host in answers.keys() & self.hosts.keys():
            self.hosts[host].process.send(answers[host])

    def _end_runs(self, host: HostHandle, ended: list[Ending]) -> None:
        for run, error in self.runs.end(host.id, ended):
            if not (run.assignment.purpose and error.outcome is Outcome.CANCELLED):
                prefix = f"job {run.job} ({run.loaded.tasklet.name}) {error.outcome}: "
                host.log.rationed(logging.WARNING, prefix, error.message[:500])
        self._store.ask_for_round_unless_busy(len(ended))
        host.changed.fire()
        self.run_ended.fire()

    def _hear_stopping(self, host: HostHandle, answer: m.Stopping) -> None:
        if (run := host.runs.get(answer.job)) and run.stop:
            run.stop.answered(self.now(), answer.stack, answer.blocks_loop)
        if answer.forced and not host.retiring:
            host.log.warning(
                "Job %d had to be stopped by force, so host %d is replaced", answer.job, host.pid
            )
            self._lose(host)

    def _bury(self, host: HostHandle) -> None:
        host.state = "gone"
        settle(host.loaded, host.version.error(f"its host {host.process.cause_of_death} while importing it"))
        for question in self._questions.pop(host.id, ()):
            settle(question, None)
        if self.lease_has_lapsed:
            host.killed_for = host.killed_for or "its node lost touch with the store"
        self.record(host, unreported(host))
        self._lose(host)
        spawn(self._end_cut_off_runs(host))

    async def _end_cut_off_runs(self, host: HostHandle) -> None:
        """Their processes end first, so that none runs beside its job's next run."""
        if cut_off := [run.claimed for run, _ in host.started_runs()]:
            await host.process.end_processes(cut_off, m.STRAYS_GRACE, signal.SIGTERM)
        ended, last_words = endings_after_death(host)
        self._end_runs(host, ended)
        self.runs.remove_host(host.id, last_words)
        del self.hosts[host.id]
        host.exited.set_result(None)

    def _lose(self, host: HostHandle) -> None:
        if on_loss := self._on_loss.pop(host.id, None):
            on_loss(host)

    # Stopping runs

    def stop_run(
        self, run: Run, outcome: Outcome, reason: str, force: bool, grace: float | None = None
    ) -> None:
        """Ask a run to stop. With `force`, it is made to once its grace is over."""
        if run.stop and (run.stop.is_forced or not force):
            return
        run.stop = deadlines.StopOrder(outcome, reason, has_process=run.assignment.way == "process")
        tasklet = run.loaded.tasklet
        # A service that is only being moved gets its whole grace, even in a host that is busy in C.
        is_overdue = force and not (tasklet.service and outcome is Outcome.CANCELLED)
        if force:
            grace = deadlines.grace_of(tasklet) if grace is None else grace
            run.stop.force(self.now(), grace, needs_answer=is_overdue)
            self._patrol_by(self.now())
        self.hosts[run.assignment.host].process.send(_stop_message(run, run.stop, is_overdue))
        self.runs.interrupt_waits(run)

    def _patrol_by(self, moment: float) -> None:
        """Look at the deadlines by then, or as soon after that as `PATROL_EVERY` allows."""
        if moment < self._patrols_at:
            now = self.now()
            if (moment := max(moment, now + PATROL_EVERY)) < self._patrols_at:
                self._patrols_at = moment
                self._patrol.set(moment - now)

    def _check_deadlines(self) -> None:
        now, soonest, self._patrols_at = self.now(), inf, inf
        for host in [host for host in self.hosts.values() if host.runs and host.state != "gone"]:
            started = {run: entry.since for run, entry in host.started_runs()}
            for run in list(host.runs.values()):
                soonest = min(soonest, self._check_deadline(host, run, started.get(run, now), now))
        self._patrol_by(soonest)

    def _check_deadline(self, host: HostHandle, run: Run, since: float, now: float) -> float:
        """Returns when the run must be looked at again."""
        if run.stop and run.stop.is_forced:
            self._escalate(host, run, run.stop, now)
            return inf if run.is_abandoned else now
        tasklet = run.loaded.tasklet
        due = deadlines.deadline(tasklet, since, run.beat.at if run.beat else None, self.limits.suspect)
        if now < due.at:
            return due.at
        if due.action == "stop":
            self.stop_run(run, Outcome.HUNG, due.reason, force=True)
            return now
        if run.flag is None:
            host.log.rationed(logging.WARNING, f"job {run.job} ({tasklet.name}): ", due.reason)
            host.process.send(m.Flag(run.assignment.id, run.job, due.reason, warn=due.action == "warn"))
        run.flag = due.reason
        return inf

    def _escalate(self, host: HostHandle, run: Run, order: deadlines.StopOrder, now: float) -> None:
        match order.next_step(now):
            case "raise":
                host.process.send(_stop_message(run, order, with_stack=True, force=True))
            case "kill host" if host not in self._stuck:
                self._stuck.add(host)
                spawn(self._kill_stuck(host, run, order)).add_done_callback(
                    lambda _: self._stuck.discard(host)
                )
            case "abandon":
                if order.blocks_loop:
                    host.kill(f"job {run.job} blocked the event loop of its host, and would not stop")
                if run.assignment.way != "process":  # A process that is slow to die leaves its host sound.
                    self._lose(host)
                # The run keeps its claim until its host is dead, but not its slot.
                self.runs.release_slot(run.assignment)
                self._store.write_until_stored(lambda tx: endings.abandon(tx, tx.owner, run.claimed.job))
                host.changed.fire()
                self.run_ended.fire()

    async def _kill_stuck(self, host: HostHandle, run: Run, order: deadlines.StopOrder) -> None:
        """A neighbour that holds the GIL gets as long to finish as the runs of a retired host do."""
        give_up_at = self.now() + self.limits.retire
        if run.assignment.way == "process":
            await host.changed.until(lambda: not order.awaits_answer, FORKING_HOST_PATIENCE)
        while order.awaits_answer and host.state != "gone" and self.now() < give_up_at:
            threads = {entry.native_thread for each, entry in host.started_runs() if not each.stop}
            if not threads or threads.isdisjoint(await host.process.busy_threads()):
                break
        if order.awaits_answer and host.state != "gone" and not host.killed_for:
            host.killed_for = f"its host did not answer when job {run.job} had to stop"
            host.log.warning("Killing host %d, which does not answer", host.pid)
            await host.process.dump_stacks()
            await host.process.end_processes(
                [each.claimed for each in host.runs.values()], m.STRAYS_GRACE, signal.SIGTERM
            )
            self._lose(host)
            host.kill(host.killed_for)


def _stop_message(run: Run, order: deadlines.StopOrder, with_stack: bool, force: bool = False) -> m.Stop:
    grace = deadlines.grace_of(run.loaded.tasklet)
    return m.Stop(run.assignment.id, run.job, order.outcome, order.reason, grace, with_stack, force)


def _copy_to_container_log(host: HostHandle, logs: list[m.LogChunk]) -> None:
    for chunk in logs:
        if not host.log.has_room():
            return
        name = run.loaded.tasklet.name.partition(".")[2] if (run := host.runs.get(chunk.job)) else "job"
        host.log.rationed(logging.INFO, f"[{name} {chunk.job}] ", chunk.data.decode(errors="replace"))
