"""One life of a sandbox's container. It decides nothing: it calls the real code in the real order.

The control socket's commands take it for their node, their profile and their plugin alike, so it has the
attributes that they read.
"""

import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext
from functools import partial
from math import inf
from types import SimpleNamespace
from typing import Any

from ..client.container import Container
from ..config.container import load_container_settings
from ..config.profile import load_profile_settings
from ..config.secrets import secrets_of
from ..container.dispatch.plan import Offer, Plan
from ..container.dispatch.round import Unrecorded
from ..container.dispatch.takers import Pool, Taker, Takers
from ..container.plugins import services
from ..container.plugins.fitting import fit, strays
from ..container.scheduler import agenda
from ..container.scheduler.in_force import InForce, install
from ..container.supervisor.deadlines import overdue
from ..container.supervisor.lifecycle import holds_start
from ..container.supervisor.supervisor import PATROL_EVERY
from ..container.tasks import Pulse
from ..host import importer, loading
from ..model import messages as m
from ..model.errors import LoadError, NotFound
from ..model.home import Home
from ..model.jobs import ClaimedRun, Outcome
from ..model.policy import backoff
from ..store import descriptions, endings, job_control, logs, owners, pinned, queues
from ..store.transaction import Transaction
from .engine import Engine
from .event_loop import FakeTimeLoop
from .runs import FakeTimeRun
from .sources import importable

PROFILE, NAME = "default", "sandbox"


class Node:
    def __init__(
        self, home: Home, code: m.Code, engine: Engine, client: Callable[[FakeTimeRun], Container]
    ) -> None:
        self.home, self.engine, self._clock, self._client = home, engine, engine.clock, client
        self.name = code.plugin.name
        self.settings = load_container_settings(home)
        limits = self.settings.limits
        self.profile = profile = load_profile_settings(home, PROFILE, limits.settings)
        self.pools = {name: Pool(name, size) for name, size in profile.pools.items()}
        self.scheduler = InForce(self.settings, engine.now)
        own = profile.settings.get(self.name, {})
        secrets = secrets_of(self.settings, profile)
        self._setup = m.Load(home.root, PROFILE, own, secrets, limits.size, limits.depth, limits.log)
        self.runs: list[FakeTimeRun] = []
        self.accepting = self.stopping = self.runs_services = False
        with ExitStack() as cleanup:
            cleanup.enter_context(importable(code))
            cleanup.callback(setattr, sys, "argv", sys.argv)
            self._runnables = loading.load(code, own).tasklets
            self.module = importer.import_target(code.plugin)
            declared = [runnable.description for runnable in self._runnables.values()]
            self.takers, self._declared = fit(
                home, PROFILE, profile, declared, self, self.scheduler.entries_of
            )
            for problem in strays(PROFILE, profile, [self.name], declared):
                raise LoadError(problem)
            self._cleanup = cleanup.pop_all()
        self.offered = Takers()
        self.offered.replace([], list(self.takers.values()))
        self._loop = FakeTimeLoop()
        self._again_at = inf
        #: For each service that has ended: how often, and the timer for its next start.
        self._backoffs: dict[str, tuple[int, Future[None]]] = {}

    def begin(self) -> list[FakeTimeRun]:
        """Recover from the last life, and start the start-up tasklets."""

        def arrive(tx: Transaction) -> None:
            for node in owners.nodes(tx.db, tx.now):
                owners.release(tx, node["id"], "its container was killed")
            tx.owner = owners.add(tx, "node", NAME, inf)
            queues.create(tx, self.settings.queues)
            descriptions.save(tx, PROFILE, self.name, [taker.tasklet for taker in self.takers.values()])

        self.engine.reopen(self.settings.limits.queued)
        self.engine.transact(arrive)
        return [self._pin(taker, "start-up") for taker in self.takers.values() if holds_start(taker.tasklet)]

    def put_schedules(self, first_runs: bool = False) -> None:
        early = [name for name, taker in self.takers.items() if first_runs and taker.tasklet.on_start]
        chosen = self.scheduler.choose(self._declared, self.engine.catalog.controls)
        self._move(lambda tx: install(tx, PROFILE, self.name, chosen, early))
        self.scheduler.entries = {taker.key: entries for taker, entries in chosen.items() if entries}

    async def publish(self) -> None:
        self.put_schedules()

    @property
    def _entries(self) -> list[agenda.Entry]:
        return [] if self.stopping else [entry for each in self.scheduler.entries.values() for entry in each]

    def _move(self, work: Callable[[Transaction], dict[agenda.Entry, float | None]]) -> None:
        for entry, due in self.engine.transact(work).items():
            entry.due = due

    def clock_went_back(self, step: float) -> None:
        self._move(lambda tx: agenda.step_back(tx, self._entries, step))

    @property
    def next_event(self) -> float:
        """When something is next due, on the wall clock."""
        clock = self._clock
        due = [self._again_at, self.engine.writer.memory.next_wake]
        due += [entry.due for entry in self._entries if entry.due is not None]
        for run in self.runs:
            if (limit := run.taker.tasklet.hung_after) and not (run.stop or limit.warn_only):
                left = (
                    (run.progressed_at if limit.without_progress else run.since)
                    + limit.after
                    - clock.monotonic
                )
                due.append(clock.wall + (left if left > 0 else PATROL_EVERY))
        return min(due)

    def step(self) -> bool:
        """Do one thing that is due at this instant. False when nothing is."""
        if any(run.resume_if_due() for run in self.runs) or self._stop_overdue() or self._round(claim=False):
            return True
        if due := [
            entry for entry in self._entries if entry.due is not None and entry.due <= self._clock.wall
        ]:
            self._move(lambda tx: agenda.fire(tx, due))
        return self._keep_services() or self._round(claim=True)

    def _stop_overdue(self) -> bool:
        for run in self.runs:
            late = overdue(run.taker.tasklet, run.since, run.progressed_at, self._clock.monotonic, inf)
            if late and late.action == "stop" and not (run.stop or run.ending):
                run.halt(Outcome.HUNG, late.reason)
                return True
        return False

    def _round(self, claim: bool) -> bool:
        news = self._collect()
        if not (claim or news.endings or news.logs or news.beats):
            return False
        free = {pool: pool.size - pool.used for pool in self.pools.values()}

        def work(tx: Transaction) -> tuple[Plan | None, dict[int, bool]]:
            logs.append(tx, tx.owner, news.logs, self.settings.limits.log)
            logs.set_progress(tx, tx.owner, list(news.beats.values()))
            endings.finish_if_claimed(tx, tx.owner, news.endings)
            plan = Plan(tx, Offer(tx.owner, NAME, self.offered, free, {})) if claim else None
            return plan, job_control.cancel_requests(tx, tx.owner) if self.runs else {}

        plan, cancels = self.engine.transact(work)
        stopped = [run for run in self.runs if run.job_id in cancels and not run.stop]
        for run in stopped:
            run.halt(Outcome.CANCELLED, "cancelled on request")
        if plan is None:
            return True
        self._again_at = plan.allowances.again_at
        for parcel in plan.parcels:
            [ticket] = parcel.tickets  # Runs are never measured here, so they are handed over one by one.
            self._start(ticket, *parcel.takers[ticket.lane], parcel.pool)
        return bool(plan.parcels or stopped or self._again_at <= self._clock.wall)

    def _collect(self) -> Unrecorded:
        news = Unrecorded()
        for run in self.runs[:]:
            news.logs += run.drain(last=True)
            if run.ending:
                run.over = True
                news.endings.append(run.ending)
                self.runs.remove(run)
                if run.taker.tasklet.service and not run.stop:
                    failures = self._backoffs.get(run.tasklet, (0,))[0]
                    delay = backoff(services.FIRST_BACKOFF, failures, longest=services.LONGEST_BACKOFF)
                    self._backoffs[run.tasklet] = failures + 1, self._clock.timer(run.ending.delay or delay)
            elif run.beat != run.reported and (progress := run.progress()):
                run.reported = run.beat
                news.beats[run.job_id] = m.Beat(run.job_id, run.claim, progress, run.beat)
        for pool in self.pools.values():
            pool.used = sum(run.pool is pool and all(wait.done() for wait in run.waits) for run in self.runs)
        return news

    def _keep_services(self) -> bool:
        for taker in self.takers.values() if self.runs_services else ():
            if taker.tasklet.service:
                running = [run for run in self.runs if run.taker is taker]
                wanted = self.accepting and not self.engine.catalog.is_suspended(taker.key)
                rest = self._backoffs.get(taker.tasklet.name)
                if running and not wanted and not running[0].stop:
                    running[0].halt(Outcome.CANCELLED, "the service was stopped")
                    return True
                if wanted and not running and (rest is None or rest[1].done()):
                    self._pin(taker, "service")
                    return True
        return False

    def _pin(self, taker: Taker, purpose: str) -> FakeTimeRun:
        ticket = self.engine.transact(lambda tx: pinned.begin(tx, taker.key, purpose, tx.owner, NAME, False))
        assert ticket is not None
        return self._start(ticket, taker, False, None)

    def _start(self, ticket: ClaimedRun, taker: Taker, is_payload: bool, pool: Pool | None) -> FakeTimeRun:
        run = FakeTimeRun(ticket, taker, pool, self._clock, self._client)
        vars(run)["setup"] = self._setup
        runnable = self._runnables[run.tasklet]
        call = partial(runnable.call_with_first if is_payload else runnable.call, ticket.arguments, run)
        self.runs.append(run)
        run.finish_on_loop = self._loop.finish
        run.begin((lambda: run.wait_for(call())) if runnable.is_async else call)
        return run

    def start_stop_tasklets(self) -> None:
        for taker in self.takers.values():
            if taker.tasklet.on_stop:
                self._pin(taker, "stop")

    def end(self, in_good_order: bool) -> None:
        """Otherwise the store hears nothing more, as after `kill -9`."""
        self.engine.is_open = False
        for run in self.runs:
            run.halt(Outcome.INTERRUPTED, "its container was killed")
        while any(run.resume_if_due() for run in self.runs):
            pass
        if in_good_order:
            self.engine.transact(lambda tx: owners.release(tx, tx.owner, "its container stopped"))
        self.engine.elsewhere(self._loop.end)
        self._cleanup.close()

    def as_commands_see_it(self) -> Any:
        plugin = SimpleNamespace(
            name=self.name, takers=self.takers, accepting=self.accepting, phase=None, error=None,
            hold_up="the plugin's start-up to end",
            all_hosts=[SimpleNamespace(runs={run.job_id: (None, run.taker) for run in self.runs})],
        )  # fmt: skip
        profile = SimpleNamespace(
            name=PROFILE, loaded=True, error=None, settings=self.profile, plugins={self.name: plugin}
        )

        async def scan() -> None:
            """Nothing on disk is watched here."""

        def get(name: str) -> Any:
            if name != PROFILE:
                raise NotFound(f"A sandbox has only the profile {PROFILE!r}, not {name!r}")
            return profile

        return SimpleNamespace(
            home=self.home, settings=self.settings, engine=self.engine, scheduler=self.scheduler,
            stopping=self.stopping, has_imported=True, changed=Pulse(),
            dispatcher=SimpleNamespace(takers=self.offered),
            waits=SimpleNamespace(change=lambda job: nullcontext()),
            supervisor=SimpleNamespace(host_of=lambda job: None),
            profiles=SimpleNamespace(scanned=True, by_name={PROFILE: profile}, scan=scan, get=get),
        )  # fmt: skip
