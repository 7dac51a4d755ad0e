"""Running `async def` tasklets: each slot has a task on the host's event loop, and no thread."""

import asyncio
import gc
import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context
from functools import partial
from time import monotonic, time
from typing import Any

from ..model import messages as m
from ..model.context import current_run
from ..model.journal import Page
from .event_loop import EventLoop
from .runner import BUDGET, Runner, Server, Stopped, Unreported, exit_if_forked, grace_left, raise_in
from .runs import HostRun

#: A task that is still going this long after a forced stop gets no more turns.
PARK_AFTER = 0.5
#: About how many objects a waiting run keeps alive.
_OBJECTS_OF_A_RUN = 20
#: Parked tasks. If they were collected, their code would run again.
_parked: list[object] = []


class Coroutines:
    """Carries runners to the loop and their endings back, many in one go."""

    def __init__(self, server: Server, event_loop: EventLoop) -> None:
        self._server, self.event_loop, self.loop = server, event_loop, event_loop.loop
        self.unreported = Unreported(server.journal.loop_page)
        self._given: deque[CoroutineRunner] = deque()
        self._done: deque[CoroutineRunner] = deque()
        self._will_start = self._will_report = False
        self._own_context = Context()
        self._at_work, self._usual_threshold = 0, gc.get_threshold()[0]

    def new_runner(self, page: Page) -> "CoroutineRunner":
        return CoroutineRunner(self._server, page, self)

    def start(self, runner: "CoroutineRunner") -> None:
        self._given.append(runner)
        if not self._will_start:
            self._will_start = True
            self.loop.call_soon_threadsafe(self._start_given, context=self._own_context)

    def _start_given(self) -> None:
        self._will_start, ids = False, (threading.get_ident(), threading.get_native_id())
        self._pace_collector()
        for _ in range(len(self._given)):
            runner = self._given.popleft()
            self._at_work += 1
            runner.page.open(runner.assignment.id, *ids)
            runner.go_on()

    def _pace_collector(self) -> None:
        """Or Python would spend half its time looking for garbage among runs that are merely waiting."""
        if self._usual_threshold:
            runs = self._at_work + len(self._given)
            gc.set_threshold(max(self._usual_threshold, runs * _OBJECTS_OF_A_RUN))

    def finish(self, runner: "CoroutineRunner") -> None:
        self._at_work -= 1
        self._done.append(runner)
        if not self._will_report:
            self._will_report = True
            self.loop.call_soon(self.report_done, context=self._own_context)

    def report_done(self) -> None:
        """The host's main thread calls it too, in case a run blocks the loop."""
        with self._server.reporting:
            self._will_report = False
            if done := [self._done.popleft() for _ in range(len(self._done))]:
                self._server.report(done, is_done=True)


class CoroutineRunner(Runner):
    def __init__(self, server: Server, page: Page, coroutines: Coroutines) -> None:
        super().__init__(server, page, coroutines.unreported)
        self._coroutines, self._event_loop, self._loop = coroutines, coroutines.event_loop, coroutines.loop
        self._task: asyncio.Task[None] | None = None
        self._spent = self._started = 0.0

    def give(self, assignment: m.RunJobs) -> None:
        super().give(assignment)
        self._spent = 0.0
        self._coroutines.start(self)

    def go_on(self) -> None:
        if not self.pending or self._spent >= BUDGET:
            self._coroutines.finish(self)
        elif early := self.time_to_slot():
            self._loop.call_later(early, self.go_on, context=Context())
        else:
            self._task = self._loop.create_task(self._run_next(), context=Context())

    async def _run_next(self) -> None:
        """The job counts as started only here, so one that waits behind a blocked loop can be recalled."""
        if (following := self.begin_next()) is None:
            self._coroutines.finish(self)
            return
        (run, body, arguments), self._started = following, time()
        current_run.set(run)
        run.task = self._task
        self._event_loop.enter(run)
        try:
            if run.stop:
                raise Stopped
            finish = partial(run.returned, await body(arguments, run))
            exit_if_forked()
        except BaseException as error:
            exit_if_forked()
            finish = partial(run.raised, error)
        with self.guard:
            task, run.task = run.task, None
        run.saw_cancel |= bool(task and task.cancelling())
        if run.stop and run.children:
            threading.Thread(target=self._outlast_children, args=(run, finish), daemon=True).start()
        else:
            self._record(run, finish, is_sent_at_once=False)
            self.go_on()

    def _outlast_children(self, run: HostRun, finish: Callable[..., Any]) -> None:
        if run.stop and run.children:
            run.children.end(grace_left(run.stop))
        self._record(run, finish, is_sent_at_once=True)  # Only the loop's thread writes to the loop's page.
        self.server.report([self])
        self.page.rest()
        self.server.report([self], is_done=True)

    def _record(self, run: HostRun, finish: Callable[..., Any], is_sent_at_once: bool) -> None:
        took = monotonic() - self.since
        self._spent, self.current = self._spent + took, None
        self.record(run, finish(self._started, self._started + took), is_sent_at_once)

    def stack_of(self, run: HostRun) -> str:
        return self._event_loop.stack_of(run)

    def interrupt(self, run: HostRun, stop: m.Stop, is_first: bool) -> m.Stopping:
        if is_first or stop.force:
            self._event_loop.cancel(run)
            if run.children:
                run.children.stop_soon(stop.force)
        if holds_loop := stop.force and self._event_loop.active is run:
            raise_in(self._event_loop.thread.ident, Stopped)
        if stop.force:
            self.server.call_later(PARK_AFTER, partial(self._park, run))
        return m.Stopping(run.job_id, None, forced=holds_loop, blocks_loop=holds_loop)

    def _park(self, run: HostRun) -> None:
        """A task that swallows its cancellation is ended by never calling it again, which hurts no other."""
        if run.task is None and not run.over:  # Only its processes are left, so it no longer blocks the loop.
            self.server.send(m.Stopping(run.job_id, None, forced=False))
        with self.guard:
            if run.task is None:
                return
            run.is_parked = True
            if self._event_loop.active is run:  # It is in a step that may never end.
                self.server.call_later(PARK_AFTER, partial(self._park, run))
                return
            _parked.append(run.task)
        self.server.send(m.Stopping(run.job_id, None, forced=True))
        finish = partial(run.raised, Stopped())
        threading.Thread(target=self._outlast_children, args=(run, finish), daemon=True).start()
