"""A host's main thread: it loads the plugin, then does what the container says and reports back."""

from __future__ import annotations

import atexit
import ctypes
import faulthandler
import gc
import os
import select
import signal
import sys
import threading
from _socket import MSG_DONTWAIT, socket  # The `socket` module would cost each host 300 KB.
from collections.abc import Callable, Iterable
from contextvars import Context
from heapq import heappop, heappush
from itertools import count
from time import monotonic, sleep
from typing import TYPE_CHECKING, NoReturn

import msgspec

from ..authoring.runnable import Runnable
from ..model import messages as m
from ..model.errors import LoadError
from ..model.journal import Journal, Page
from ..model.secrets import mask_text
from ..model.tasklets import Way
from ..system.inheritance import release_free_memory
from . import capture, loading, stacks
from .output import MOST_UNDRAINED, LogBuffer
from .runner import ROOMLESS_DELAY, Runner, unstarted
from .runs import HostRun
from .step_channel import StepChannel
from .threads import ThreadRunner

if TYPE_CHECKING:
    from .coroutines import Coroutines
    from .event_loop import EventLoop
    from .forks import Forks

#: How often logs and progress are sent.
REPORT_EVERY = 0.1
#: A job that takes this long is no longer short: the jobs behind it go back.
TURNED_SLOW = 0.01

#: A run waits this long at most for its log to be drained, since it may hold a lock that the drain needs.
_LONGEST_HOLD = 1.0
_READ = 1 << 16
#: Unlike Python's own `send`, this keeps the GIL. It returns -1 for an error.
_send_at_once = ctypes.PyDLL(None).send
_decode = msgspec.msgpack.Decoder(list[m.ToHost]).decode


def serve(code: m.Code, channel: int, journal: int) -> NoReturn:
    faulthandler.enable(2)
    faulthandler.register(m.DUMP_SIGNAL, 2)
    os.set_inheritable(channel, False)
    server = HostServer(code, socket(fileno=channel), Journal(journal))
    os.close(journal)
    try:
        server.serve()
    except BaseException:
        # The plugin's signal handlers run on this thread. Its other threads must not keep a deaf host alive.
        sys.excepthook(*sys.exc_info())
        os._exit(1)


def _end_group() -> NoReturn:
    """The container is gone, or has lost its lease."""
    os.killpg(0, signal.SIGKILL)
    os._exit(1)


class HostServer:
    def __init__(self, code: m.Code, channel: socket, journal: Journal) -> None:
        self._code, self._channel, self.journal = code, channel, journal
        self.runnables: dict[str, Runnable] = {}
        self.reporting = threading.RLock()
        self._poller = select.poll()
        self._idle: dict[Way, list[Runner]] = {"thread": [], "coroutine": [], "process": []}
        #: By the id of their assignment, and those of them that were given several jobs.
        self._busy: dict[int, Runner] = {}
        self._in_batches: set[Runner] = set()
        self._spare_pages: list[Page] = []
        self._reported_at = 0.0
        #: Until then the main thread looks around often, since a run's output is waiting for it.
        self._hurry_until = 0.0
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._timer_numbers = count()
        self._steps = HostRun.step_channel = StepChannel(self.send)
        HostRun.hold_back = self._hold_back
        # Each of these is made when it is first needed.
        self._coroutines: Coroutines | None = None
        self._forks: Forks | None = None

    def serve(self) -> NoReturn:
        buffer, channel = bytearray(), self._channel.fileno()
        self._poller.register(channel, select.POLLIN)
        while True:
            is_in_a_hurry = self._in_batches or self._timers or monotonic() < self._hurry_until
            wait = TURNED_SLOW if is_in_a_hurry else REPORT_EVERY if self._busy else None
            for descriptor, _ in self._poller.poll(wait and wait * 1000):
                if descriptor == channel:
                    self._receive(buffer)
                elif self._forks and (on_readable := self._forks.on_readable.get(descriptor)):
                    on_readable()
            # A thread that has just been woken waits for the GIL meanwhile, so this is done only when due.
            now = monotonic()
            if self._in_batches or self._timers or (self._busy and now - self._reported_at >= REPORT_EVERY):
                self._look_around(now)

    def call_later(self, delay: float, callback: Callable[[], object]) -> None:
        heappush(self._timers, (monotonic() + delay, next(self._timer_numbers), callback))

    def send(self, message: m.FromHost, keeps_gil: bool = False) -> None:
        """A sender that gives up the GIL holds `reporting` until all other runners have had their turns.

        `keeps_gil` avoids that, but is not for a run's own code, where a forced stop could cut it short.
        """
        data = m.frame(message)
        try:
            with self.reporting:
                sent = (
                    _send_at_once(self._channel.fileno(), data, len(data), MSG_DONTWAIT) if keeps_gil else 0
                )
                if sent < len(data):
                    self._channel.sendall(memoryview(data)[max(sent, 0) :])
        except OSError:
            _end_group()

    # Hearing from the container

    def _receive(self, buffer: bytearray) -> None:
        try:
            data = self._channel.recv(_READ)
        except OSError:
            data = b""
        if not data:
            _end_group()
        buffer += data
        # A host that was held up reads all that has come before it acts, to find a job and its stop together.
        if len(data) < _READ or self._channel.fileno() not in dict(self._poller.poll(0)):
            self._obey_all([message for body in m.unframe(buffer) for message in _decode(body)])

    def _obey_all(self, messages: list[m.ToHost]) -> None:
        stopped = {message.job for message in messages if type(message) is m.Stop}
        for message in messages:
            if stopped and isinstance(message, m.RunJobs):
                self.send(m.News(unstarted(run for run in message.runs if run.job in stopped)))
                message.runs = [run for run in message.runs if run.job not in stopped]
            self._obey(message)

    def _obey(self, message: m.ToHost) -> None:
        match message:
            case m.RunJobs():
                self._run_jobs(message)
            case m.StepsSaved():
                self._steps.hear(message)
            case m.Load():
                self._load(message)
            case m.Stop():
                self._stop(message)
            case m.Flag():
                if found := self._find(message.assignment, message.job):
                    found[1].flag(message, found[0].stack_of(found[1]))
            case m.ShowStacks():
                self._show_stacks()
            case m.ShowHoldings():
                self.send(m.Holdings(self._has_holdings()))
            case m.Exit():
                atexit._run_exitfuncs()
                os._exit(0)  # Waits for no thread that the plugin left running.

    def _load(self, setup: m.Load) -> None:
        HostRun.setup, HostRun.shared_loop = setup, self._event_loop
        capture.install()
        try:
            self.runnables = loading.load(self._code, setup.settings).tasklets
        except LoadError as error:
            self.send(m.LoadFailed(_cleaned(error.cause)[:4000], error.file, error.line))
            return
        capture.set_baseline()
        self.send(m.Loaded.of([runnable.description for runnable in self.runnables.values()]))
        gc.freeze()
        release_free_memory()

    # Runners

    def _run_jobs(self, assignment: m.RunJobs) -> None:
        try:
            runner = self._idle[assignment.way].pop()
        except IndexError:
            if (fresh := self._new_runner(assignment.way)) is None:
                self.send(m.News(unstarted(assignment.runs, ROOMLESS_DELAY), done=[assignment.id]))
                return
            runner = fresh
        self._check_lease(monotonic())
        self._busy[assignment.id] = runner
        if len(assignment.runs) > 1:
            self._in_batches.add(runner)
        runner.give(assignment)

    def _new_runner(self, way: Way) -> Runner | None:
        if (page := self._spare_pages.pop() if self._spare_pages else self.journal.add_page()) is None:
            print(f"This host has no room for more than {len(self._busy)} runs; jobs wait", file=sys.stderr)
            return None
        try:
            if way == "thread":
                return ThreadRunner(self, page)
            if way == "coroutine":
                return (self._coroutines or self._with_event_loop()).new_runner(page)
            from .forks import ForkRunner, Forks

            self._forks = self._forks or Forks(self._poller, [self._channel.fileno()], self._has_holdings)
            return ForkRunner(self, page, self._forks)
        except (RuntimeError, OSError) as error:
            print(
                f"No more runs can be started beside {len(self._busy)} ({error}); jobs wait", file=sys.stderr
            )
            self._spare_pages.append(page)
            return None

    def _with_event_loop(self) -> Coroutines:
        with self.reporting:  # A thread whose `def` has returned a coroutine may ask too.
            if self._coroutines is None:
                from .coroutines import Coroutines
                from .event_loop import EventLoop

                self._coroutines = Context().run(lambda: Coroutines(self, EventLoop(self.journal)))
            return self._coroutines

    def _event_loop(self) -> EventLoop:
        return self._with_event_loop().event_loop

    def retire(self, runner: Runner) -> bool:
        """For a thread that has long been idle. False where it has just been given work."""
        try:
            self._idle["thread"].remove(runner)
        except ValueError:
            return False
        self._spare_pages.append(runner.page)
        return True

    # Reporting

    def report(self, runners: Iterable[Runner], is_done: bool = False, keep_pending: bool = False) -> None:
        news, runners = m.News([], [], [], []), list(runners)
        with self.reporting:
            for runner in runners:
                runner.collect(news, keep_pending)
                if not keep_pending:
                    self._in_batches.discard(runner)
                if is_done:
                    news.done.append(runner.assignment.id)
                    del self._busy[runner.assignment.id]
                    if runner.assignment.way == "thread":  # Its own thread opens its page, after this send.
                        self._idle["thread"].append(runner)
            self.send(news, keeps_gil=True)
        for runner in runners if is_done and runners[0].assignment.way != "thread" else ():
            self._idle[runner.assignment.way].append(runner)

    def _check_lease(self, now: float) -> None:
        """Covers a container that is frozen while its hosts are not."""
        if 0 < self.journal.lease_ends < now:
            _end_group()

    def _look_around(self, now: float) -> None:
        self._check_lease(now)
        while self._timers and self._timers[0][0] < now:
            heappop(self._timers)[2]()
        if slow := [
            each for each in list(self._in_batches) if each.current and now - each.since > TURNED_SLOW
        ]:
            self.report(slow)
        if now - self._reported_at >= REPORT_EVERY:
            self._reported_at = now
            self._report_progress(list(self._busy.values()))
            self._steps.report_running()
            if self._coroutines:
                self._coroutines.report_done()
            if self._forks:
                self._forks.reap()  # In case the plugin has taken SIGCHLD for itself.

    def _report_progress(self, runners: list[Runner]) -> None:
        news = m.News([], [], [])
        with self.reporting:
            for runner in runners:
                if (run := runner.current) and (run.log or run.beat):
                    runner.collect_progress(run, news)
            if news.logs or news.beats:
                self.send(news)

    def _hold_back(self, log: LogBuffer) -> None:
        """Only the main thread drains, as a forced stop could hit another in the middle of a send."""
        if threading.current_thread() is threading.main_thread():
            self._report_progress(list(self._busy.values()))
            return
        self._hurry_until = deadline = monotonic() + _LONGEST_HOLD
        self._reported_at = 0.0
        while log.undrained > MOST_UNDRAINED and monotonic() < deadline:
            sleep(TURNED_SLOW / 10)

    # Stopping and showing runs

    def _find(self, assignment: int, job: int) -> tuple[Runner, HostRun] | None:
        """A job that has not started is given back instead."""
        if (runner := self._busy.get(assignment)) is None:
            return None
        with runner.guard:
            is_pending = any(claimed.job == job for claimed in runner.pending)
        if is_pending:
            self.report([runner])
        return (runner, run) if (run := runner.current) and run.job_id == job else None

    def _stop(self, stop: m.Stop) -> None:
        answer = m.Stopping(stop.job, None, False)
        if found := self._find(stop.assignment, stop.job):
            runner, run = found
            if stop.with_stack and run.stack is None:
                run.stack = runner.stack_of(run)
                run.write(f"Stopping the run ({stop.reason}), at:\n{run.stack}")
            is_first, run.stop = run.stop is None, stop
            run.cancel()
            answer = runner.interrupt(run, stop, is_first)
            answer.stack = run.stack and run.clean(run.stack)
            self._report_progress([runner])
        self.send(answer)

    def _own_threads(self) -> list[threading.Thread]:
        runners = [*self._idle["thread"], *list(self._busy.values())]
        return [runner.thread for runner in runners if isinstance(runner, ThreadRunner)]

    def _has_holdings(self) -> bool:
        from .forked import has_holdings

        return has_holdings(self._own_threads(), [self._channel.fileno()])

    def _show_stacks(self) -> None:
        shown = [
            {
                "thread": "worker",
                "job": run.job_id,
                "tasklet": run.tasklet,
                "stack": run.clean(runner.stack_of(run)),
            }
            for runner in list(self._busy.values())
            if (run := runner.current)
        ]
        frames, helpers = sys._current_frames(), dict[str, list[str]]()
        for thread in set(threading.enumerate()) - {threading.main_thread(), *self._own_threads()}:
            helpers.setdefault(stacks.of_frame(frames.get(thread.ident or 0)), []).append(thread.name)
        for stack, (name, *others) in helpers.items():
            label = _cleaned(f"{name} and {len(others)} more" if others else name)
            shown.append({"thread": label, "job": None, "tasklet": None, "stack": _cleaned(stack)})
        self.send(m.Stacks(shown))


def _cleaned(text: str) -> str:
    return mask_text(text, HostRun.setup.secrets).encode(errors="replace").decode()
