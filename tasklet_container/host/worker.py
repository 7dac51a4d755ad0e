"""A thread that runs the jobs of one hand-over after another."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Iterable
from contextvars import Context
from math import inf
from time import monotonic, sleep, time
from typing import TYPE_CHECKING, NoReturn

from ..model.context import current_run
from ..model.jobs import ClaimedRun, Ending, Outcome
from ..model.journal import Page
from ..model.messages import HandOver, LogChunk, News, Stop
from ..model.signals import Cancelled
from . import streams, workdir
from .runs import HostRun

if TYPE_CHECKING:
    from .children import Children
    from .server import Host

IDLE_SECONDS = 60.0
#: Once a hand-over's jobs have taken this long, those not yet started go back.
BUDGET = 0.02
#: The container may send a scheduled job a little ahead of its slot, so that it starts on time.
_FURTHEST_AHEAD = 0.3
#: What a cancelled run's processes get between SIGTERM and SIGKILL, unless its tasklet names a grace.
_GRACE = 5.0
_is_fork = False


class Stopped(Cancelled):
    """Raised in a thread that did not stop when asked."""


class Parked(BaseException):
    """For a thread that swallowed `Stopped`: making this exception never returns."""

    def __init__(self) -> None:
        threading.Event().wait()


class Worker(threading.Thread):
    def __init__(self, host: Host, page: Page) -> None:
        super().__init__(name="worker", daemon=True)
        self.host, self.page = host, page
        #: Held to start a run, to end one, and to raise in one, so that a raise never hits other code.
        self.guard = threading.Lock()
        #: Held to drain a log and to send, so that a run's log arrives in order and before its ending.
        self.reporting = threading.RLock()
        self.current: HostRun | None = None
        self.since = 0.0
        self.tickets: deque[ClaimedRun] = deque()
        self._endings: list[Ending] = []
        self._logs: list[LogChunk] = []
        self._raised_in = self._only_children_left = False
        self._wake = threading.Lock()
        self._wake.acquire()

    def give(self, hand_over: HandOver) -> None:
        self._id, self._lanes = hand_over.id, hand_over.lanes
        self.tickets.extend(hand_over.tickets)
        self._wake.release()

    def run(self) -> None:
        workdir.prepare_thread()
        while True:
            if self._wake.acquire(timeout=IDLE_SECONDS):
                self.page.open(self._id, threading.get_ident())
                self._work(self._lanes)
                self.host.report(self, self._id)
                self.page.rest()
            elif self.host.let_go(self):
                return

    def _work(self, lanes: dict[int, tuple[str, bool]]) -> None:
        tickets, guard, page = self.tickets, self.guard, self.page
        runnables, spent = self.host.runnables, 0.0
        while spent < BUDGET:
            with guard:
                if not tickets:
                    return
                slot = tickets[0].scheduled_for
                early = slot and slot - time()
                if not (early and 0 < early < _FURTHEST_AHEAD):
                    early = None
                    claimed = tickets.popleft()
                    name, is_payload = lanes[claimed.lane]
                    run = self.current = HostRun(claimed.job, claimed.claim, claimed.attempt, name)
                    self.since = since = monotonic()
            if early:
                sleep(early)
                continue
            if slot:
                run.scheduled_for, run.zone = slot, claimed.zone
            context = Context()
            context.run(current_run.set, run)
            started = time()
            try:
                try:
                    page.start(claimed.job, since)
                    runnable = runnables[name]
                    call = runnable.call_with_first if is_payload else runnable.call
                    value = context.run(call, claimed.arguments, run)
                    if runnable.is_async:
                        value = context.run(self.host.event_loop.wait_for, value, run)
                finally:
                    self._leave_body()
                took = monotonic() - since
                ending = run.returned(value, started, started + took)
            except BaseException as error:
                self._leave_body()
                took = monotonic() - since
                ending = run.raised(error, started, started + took)
            spent += took
            value = None
            if run.children or run.log or run.streams:
                context.run(self._close_output, run)
            run.over = True
            if run.workdir:
                workdir.leave(run)
            self._endings.append(ending)
            if not tickets:
                return
            if not page.keep(ending):
                self.host.report(self, keep_tickets=True)
                page.forget()
            page.rest()

    def _leave_body(self) -> None:
        if _is_fork:
            _end_fork()
        with self.guard:
            run, self.current = self.current, None
            if self._raised_in:
                self._raised_in = False
                raise_in(self.ident, None)
        if run and run.stop and run.children:
            self._outlast_children(run, run.children, run.stop)

    def _close_output(self, run: HostRun) -> None:
        if run.streams:
            streams.flush(run)
        if run.children:
            run.children.close_output()
        with self.reporting:
            self._logs += run.drain(last=True)

    def _outlast_children(self, run: HostRun, children: Children, stop: Stop) -> None:
        """The run is current again meanwhile, so that its log flows and a forced stop finds it."""
        limit = self.host.runnables[run.tasklet].description.hung_after
        # The container forces an overdue run when its grace is over. No force follows a plain cancel.
        grace = 0 if stop.force else inf if stop.with_stack else limit.grace if limit else _GRACE
        with self.guard:
            self.current, self._only_children_left = run, True
        children.end(grace)
        with self.guard:
            self.current, self._only_children_left = None, False

    def force(self, run: HostRun, exception: type[BaseException]) -> bool:
        """False where the run has ended meanwhile."""
        with self.guard:
            in_body = self.current is run and not self._only_children_left
            if in_body:
                self._raised_in = True
                raise_in(self.ident, exception)
            return in_body

    def has_news(self) -> bool:
        return bool(self.tickets or self._endings)

    def collect(self, keep_tickets: bool) -> News:
        """What has ended so far and, unless they are kept, the jobs not yet started."""
        endings = self._endings[:]
        del self._endings[: len(endings)]
        logs, self._logs = self._logs, []
        if not keep_tickets and self.tickets:
            with self.guard:
                endings += unstarted(self.tickets)
                self.tickets.clear()
        return News(endings, logs)


def unstarted(tickets: Iterable[ClaimedRun], delay: float = 0.0) -> list[Ending]:
    return [Ending(ticket.job, ticket.claim, Outcome.UNSTARTED, delay=delay) for ticket in tickets]


def _note_fork() -> None:
    global _is_fork
    _is_fork = True


def _end_fork() -> NoReturn:
    """A child that the tasklet forked has left the body. It must not report its parent's run."""
    error = sys.exception()
    code = error.code if isinstance(error, SystemExit) else error
    os._exit(code if isinstance(code, int) else int(code is not None))


os.register_at_fork(after_in_child=_note_fork)


def raise_in(thread: int | None, exception: type[BaseException] | None) -> None:
    """None takes back an exception that has not been delivered."""
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread or 0), exception and ctypes.py_object(exception)
    )
