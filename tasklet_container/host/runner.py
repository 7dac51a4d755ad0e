"""What the three ways to run have in common: one slot, which does the jobs of an assignment in order."""

from __future__ import annotations

import os
import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from math import inf
from time import monotonic, time
from typing import Any, Protocol

from ..authoring.runnable import Runnable
from ..model import messages as m
from ..model.jobs import ClaimedRun, Ending, Outcome
from ..model.journal import Journal, Page
from ..model.signals import Cancelled
from . import streams
from .runs import HostRun

Body = Callable[[bytes, HostRun], Any]
#: Once an assignment's jobs have taken this long, those not yet started go back.
BUDGET = 0.02
#: How long jobs wait when the host has no room for them: no page, thread or process.
ROOMLESS_DELAY = 1.0
#: The container may send a scheduled job a little ahead of its slot, so that it starts on time.
_FURTHEST_AHEAD = 0.3
_NO_LOGS: list[m.LogChunk] = []
_is_fork = False


class Stopped(Cancelled):
    """Raised in a run that did not stop when asked."""


class Server(Protocol):
    """What a runner needs of its host."""

    runnables: dict[str, Runnable]
    journal: Journal
    #: Held to drain a log and to send, so that a log arrives in order and before its ending.
    reporting: threading.RLock

    def report(
        self, runners: Iterable[Runner], is_done: bool = False, keep_pending: bool = False
    ) -> None: ...
    def send(self, message: m.FromHost) -> None: ...
    def retire(self, runner: Runner) -> bool: ...
    def call_later(self, delay: float, callback: Callable[[], object]) -> None: ...


class Unreported:
    """The endings that a host has yet to send, and the rest of their logs. `page` has a copy of them."""

    def __init__(self, page: Page) -> None:
        self.page, self.endings, self.logs = page, list[Ending](), list[m.LogChunk]()

    def move_to(self, news: m.News) -> None:
        """Another thread may be adding. A log is added first and taken last, so no ending overtakes it."""
        news.endings += (endings := self.endings[:])
        news.logs += (logs := self.logs[:])
        del self.endings[: len(endings)], self.logs[: len(logs)]


class Runner(ABC):
    """A runner keeps its page of the journal, and is given one assignment after another."""

    assignment: m.RunJobs

    def __init__(self, server: Server, page: Page, unreported: Unreported | None = None) -> None:
        self.server, self.page, self._unreported = server, page, unreported or Unreported(page)
        #: Held to start a run, to end one, and to raise in one, so that a raise never hits other code.
        self.guard = threading.Lock()
        self.current: HostRun | None = None
        self.since = 0.0
        self.pending: deque[ClaimedRun] = deque()

    def give(self, assignment: m.RunJobs) -> None:
        self.assignment = assignment
        self.pending.extend(assignment.runs)

    @abstractmethod
    def stack_of(self, run: HostRun) -> str: ...

    @abstractmethod
    def interrupt(self, run: HostRun, stop: m.Stop, is_first: bool) -> m.Stopping:
        """Do what this way of running can do to end the run, which has been told to stop."""

    def time_to_slot(self) -> float:
        """How long the next job must wait for its schedule's instant."""
        try:
            slot = self.pending[0].scheduled_for
        except IndexError:  # The host's main thread has just given the jobs back.
            return 0
        return early if slot and 0 < (early := slot - time()) < _FURTHEST_AHEAD else 0

    def begin_next(self) -> tuple[HostRun, Body, bytes] | None:
        """The next run, body and arguments. None where no job is left, or they have been recalled."""
        with self.guard:
            if not self.pending:
                return None
            claimed, self.since = self.pending[0], monotonic()
            self.page.start(claimed.job, self.since)
            if self.server.journal.recalled >= self.assignment.id:
                self.page.rest()
                return None
            self.pending.popleft()
            name, is_payload = self.assignment.lanes[claimed.lane]
            run = self.current = HostRun(claimed.job, claimed.claim, claimed.attempt, name)
        run.page = self.page
        if claimed.scheduled_for:
            run.scheduled_for, run.zone = claimed.scheduled_for, claimed.zone
        if claimed.history:
            run.take_history(claimed.history)
        runnable = self.server.runnables[name]
        return run, runnable.call_with_first if is_payload else runnable.call, claimed.arguments

    def record(self, run: HostRun, ending: Ending, is_sent_at_once: bool) -> None:
        """Unless the ending is about to be sent, the journal keeps it in case the host dies first."""
        logs, unreported = _NO_LOGS, self._unreported
        if run.children or run.log or run.streams:
            logs = self._close_output(run)
        run.over = True
        unreported.endings.append(ending)
        if not is_sent_at_once:
            if not unreported.page.keep(ending, logs):
                self.server.report([self], keep_pending=True)
                unreported.page.forget_endings()
            self.page.rest()

    def _close_output(self, run: HostRun) -> list[m.LogChunk]:
        if run.streams:
            streams.flush(run)
        if run.children:
            run.children.close_output()
        with self.server.reporting:
            logs = run.drain(last=True)
            self._unreported.logs += logs
            return logs

    def collect(self, news: m.News, keep_pending: bool) -> None:
        """Add what has ended so far and, unless they are kept, the jobs not yet started."""
        if self._unreported.endings:
            self._unreported.move_to(news)
        if self.pending and not keep_pending:
            with self.guard:
                news.endings += unstarted(self.pending)
                self.pending.clear()

    def collect_progress(self, run: HostRun, news: m.News) -> None:
        news.logs += run.drain()
        if (beat := run.beat) != run.reported and (progress := run.progress()):
            run.reported = beat
            news.beats.append(m.Beat(run.job_id, run.claim, progress, beat))


def unstarted(runs: Iterable[ClaimedRun], delay: float = 0.0) -> list[Ending]:
    return [Ending(run.job, run.claim, Outcome.UNSTARTED, delay=delay) for run in runs]


def grace_left(stop: m.Stop) -> float:
    """For the processes of a run whose function has ended. The container forces an overdue run itself."""
    return 0 if stop.force else inf if stop.with_stack else stop.grace


def set_forked(is_fork: bool) -> None:
    global _is_fork
    _is_fork = is_fork


def exit_if_forked() -> None:
    """A child that the tasklet forked has left the body. It must not report its parent's run."""
    if _is_fork:
        error = sys.exception()
        code = error.code if isinstance(error, SystemExit) else error
        os._exit(code if isinstance(code, int) else int(code is not None))


os.register_at_fork(after_in_child=partial(set_forked, True))


def raise_in(thread: int | None, exception: type[BaseException] | None) -> None:
    """None takes back an exception that has not been delivered."""
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread or 0), exception and ctypes.py_object(exception)
    )
