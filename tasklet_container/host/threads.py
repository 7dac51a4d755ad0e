"""Running `def` tasklets: each slot has a thread."""

import threading
from contextvars import Context
from functools import partial
from operator import attrgetter
from time import monotonic, sleep, time

from ..model import messages as m
from ..model.context import current_run
from ..model.journal import Page
from . import stacks, workdir
from .runner import BUDGET, Body, Runner, Server, Stopped, exit_if_forked, grace_left, raise_in
from .runs import HostRun

THREAD_NAME = "worker"
IDLE_SECONDS = 60.0
#: A thread that is still in its run this long after the forced raise is parked.
PARK_AFTER = 1.0


class Parked(BaseException):
    """For a thread that swallowed `Stopped`: making this exception never returns."""

    def __init__(self) -> None:
        threading.Event().wait()


class ThreadRunner(Runner):
    def __init__(self, server: Server, page: Page) -> None:
        """Raises `RuntimeError` where the system has no room for another thread."""
        super().__init__(server, page)
        self._was_raised_in = self._is_in_body = False
        self._wake = threading.Lock()
        self._wake.acquire()
        self.thread = threading.Thread(target=self._serve, name=THREAD_NAME, daemon=True)
        self.thread.start()

    def give(self, assignment: m.RunJobs) -> None:
        super().give(assignment)
        self._wake.release()

    def _serve(self) -> None:
        workdir.prepare_thread()
        ids = threading.get_ident(), threading.get_native_id()
        while True:
            if self._wake.acquire(timeout=IDLE_SECONDS):
                self.page.open(self.assignment.id, *ids)
                self._work()
                self.server.report([self], is_done=True)
                self.page.rest()
            elif self.server.retire(self):
                return

    def _work(self) -> None:
        spent, has_slots = 0.0, any(map(attrgetter("scheduled_for"), self.assignment.runs))
        while spent < BUDGET:
            if has_slots and (early := self.time_to_slot()):
                sleep(early)
            elif following := self.begin_next():
                spent += Context().run(self._run, *following)
            else:
                return

    def _run(self, run: HostRun, body: Body, arguments: bytes) -> float:
        """Returns how long it took."""
        current_run.set(run)
        started = time()
        try:
            try:
                self._is_in_body = True
                value = body(arguments, run)
            finally:
                self._leave_body(run)
            took = monotonic() - self.since
            ending = run.returned(value, started, started + took)
        except BaseException as error:
            self._leave_body(run)  # The forced raise may have hit the first call.
            took = monotonic() - self.since
            ending = run.raised(error, started, started + took)
        self.current = None
        self.record(run, ending, is_sent_at_once=not self.pending)
        if run.workdir:
            workdir.leave(run)
        return took

    def _leave_body(self, run: HostRun) -> None:
        exit_if_forked()
        with self.guard:
            was_in_body, self._is_in_body = self._is_in_body, False
            if self._was_raised_in:
                self._was_raised_in = False
                raise_in(self.thread.ident, None)
        if was_in_body and run.stop and run.children:
            run.children.end(grace_left(run.stop))

    def stack_of(self, run: HostRun) -> str:
        return run.list_processes() if run.list_processes else stacks.of_thread(self.thread.ident)

    def interrupt(self, run: HostRun, stop: m.Stop, is_first: bool) -> m.Stopping:
        if run.children and (is_first or stop.force):
            run.children.stop_soon(stop.force)
        if stop.force:
            self.server.call_later(PARK_AFTER, partial(self._raise, run, Parked))
        return m.Stopping(run.job_id, None, forced=stop.force and self._raise(run, Stopped))

    def _raise(self, run: HostRun, exception: type[BaseException]) -> bool:
        """False where the run's function has ended meanwhile."""
        with self.guard:
            if is_in_body := self.current is run and self._is_in_body:
                self._was_raised_in = True
                raise_in(self.thread.ident, exception)
            return is_in_body
