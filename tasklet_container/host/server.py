"""A host's main thread: it loads the plugin, then does what the container says and reports back."""

from __future__ import annotations

import atexit
import faulthandler
import gc
import os
import select
import signal
import sys
import threading
from _socket import socket  # The `socket` module would cost each host 300 KB.
from collections import deque
from contextlib import ExitStack
from time import monotonic
from typing import TYPE_CHECKING, NoReturn

import msgspec

from ..authoring.runnable import Runnable
from ..model import messages as m
from ..model.errors import LoadError
from ..model.journal import PAGES, Journal, Page
from ..model.secrets import mask_text
from . import capture, loading, stacks
from .runs import HostRun
from .worker import Parked, Stopped, Worker, raise_in, unstarted

if TYPE_CHECKING:
    from .event_loop import EventLoop

#: How often logs and progress are sent.
REPORT_EVERY = 0.1
#: A job that takes this long is no longer short: the jobs behind it go back.
TURNED_SLOW = 0.01
PARK_AFTER = 1.0
#: How long jobs wait when no thread could be started for them.
THREADLESS_DELAY = 1.0

_READ = 1 << 16
_decode = msgspec.msgpack.Decoder(m.ToHost).decode


def serve(code: m.Code, channel: int, journal: int) -> NoReturn:
    faulthandler.enable(2)
    faulthandler.register(m.DUMP_SIGNAL, 2)
    os.set_inheritable(channel, False)
    host = Host(code, socket(fileno=channel), Journal(journal))
    os.close(journal)
    try:
        host.serve()
    except BaseException:
        # The plugin's signal handlers run on this thread. Its other threads must not keep a deaf host alive.
        sys.excepthook(*sys.exc_info())
        os._exit(1)


def _end_group() -> NoReturn:
    """The container is gone, or has lost its lease."""
    os.killpg(0, signal.SIGKILL)
    os._exit(1)


class Host:
    event_loop: EventLoop

    def __init__(self, code: m.Code, channel: socket, journal: Journal) -> None:
        self._code, self._channel, self._journal = code, channel, journal
        self.runnables: dict[str, Runnable] = {}
        self._sending = threading.RLock()
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._spare_pages: list[Page] = []
        self._reported = 0.0
        #: Runs that were forced, and when each is parked if it is still going.
        self._forced: deque[tuple[float, Worker, HostRun]] = deque()

    def serve(self) -> NoReturn:
        buffer, readable = bytearray(), select.poll()
        readable.register(self._channel, select.POLLIN)
        while True:
            busy = list(self._busy)
            wait = TURNED_SLOW if any(worker.tickets for worker in busy) else REPORT_EVERY
            if readable.poll(wait * 1000 if busy else None):
                if not (data := self._receive()):
                    _end_group()
                buffer += data
                if len(data) < _READ or not readable.poll(0):
                    self._obey_all(list(map(_decode, m.unframe(buffer))))
            if busy:
                self._look_around(busy, monotonic())

    def _receive(self) -> bytes:
        try:
            return self._channel.recv(_READ)
        except OSError:
            return b""

    def _send(self, message: m.Message) -> None:
        try:
            with self._sending:
                self._channel.sendall(m.frame(message))
        except OSError:
            _end_group()

    def _obey_all(self, messages: list[m.ToHost]) -> None:
        """A host that was held up finds a job and its stop together. Such a job never starts."""
        stopped = {message.job for message in messages if type(message) is m.Stop}
        for message in messages:
            if stopped and isinstance(message, m.HandOver):
                unwanted = [ticket for ticket in message.tickets if ticket.job in stopped]
                message.tickets = [ticket for ticket in message.tickets if ticket.job not in stopped]
                self._send(m.News(unstarted(unwanted)))
            self._obey(message)

    def _obey(self, message: m.ToHost) -> None:
        match message:
            case m.HandOver():
                self._hand_over(message)
            case m.Load():
                self._load(message)
            case m.Stop():
                self._stop(message)
            case m.Flag():
                self._flag(message)
            case m.ShowStacks():
                self._show_stacks()
            case m.Exit():
                atexit._run_exitfuncs()
                os._exit(0)  # Waits for no thread that the plugin left running.

    def _load(self, setup: m.Load) -> None:
        HostRun.setup = setup
        capture.install()
        try:
            self.runnables = loading.load(self._code, setup.settings).tasklets
        except LoadError as error:
            self._send(m.LoadFailed(_cleaned(error.cause)[:4000], error.file, error.line))
            return
        capture.set_baseline()
        if any(runnable.is_async for runnable in self.runnables.values()):
            self.event_loop = HostRun.event_loop()
        self._send(m.Loaded.of([runnable.description for runnable in self.runnables.values()]))
        gc.freeze()

    def _hand_over(self, hand_over: m.HandOver) -> None:
        self._check_lease(monotonic())
        try:
            worker = self._idle.pop()
        except IndexError:
            if (fresh := self._add_worker()) is None:
                self._decline(hand_over)
                return
            worker = fresh
        self._busy.add(worker)
        worker.give(hand_over)

    def _add_worker(self) -> Worker | None:
        """None where the system, or the journal, has no room for another thread."""
        if not self._spare_pages and len(self._journal.pages()) >= PAGES:
            return None
        worker = Worker(self, self._spare_pages.pop() if self._spare_pages else self._journal.add_page())
        try:
            worker.start()
        except RuntimeError:
            self._spare_pages.append(worker.page)
            return None
        return worker

    def _decline(self, hand_over: m.HandOver) -> None:
        print(f"No more threads can be started beside {threading.active_count()}; jobs wait", file=sys.stderr)
        self._send(m.News(unstarted(hand_over.tickets, THREADLESS_DELAY), done=hand_over.id))

    def let_go(self, worker: Worker) -> bool:
        """False where it has just been given work."""
        try:
            self._idle.remove(worker)
        except ValueError:
            return False
        self._spare_pages.append(worker.page)
        return True

    def report(self, worker: Worker, done: int | None = None, keep_tickets: bool = False) -> None:
        with worker.reporting:
            news = worker.collect(keep_tickets)
            if done is not None:
                news.done = done
                self._busy.discard(worker)
                self._idle.append(worker)
            self._send(news)

    def _check_lease(self, now: float) -> None:
        """Covers a container that is frozen while its hosts are not."""
        if 0 < self._journal.lease_ends < now:
            _end_group()

    def _look_around(self, busy: list[Worker], now: float) -> None:
        self._check_lease(now)
        while self._forced and self._forced[0][0] < now:
            _, worker, survivor = self._forced.popleft()
            worker.force(survivor, Parked)
        for worker in busy:
            if worker.current and now - worker.since > TURNED_SLOW and worker.has_news():
                self.report(worker)
        if now - self._reported >= REPORT_EVERY:
            self._reported = now
            self._report_progress({worker: run for worker in busy if (run := worker.current)})

    def _report_progress(self, runs: dict[Worker, HostRun]) -> None:
        news = m.News([], [], [])
        with ExitStack() as locks:
            for worker, run in runs.items():
                locks.enter_context(worker.reporting)
                news.logs += run.drain()
                if (beat := run.beat) != run.reported and (progress := run.progress()):
                    run.reported = beat
                    news.beats.append(m.Beat(run.job_id, run.claim, progress, beat))
            if news.logs or news.beats:
                self._send(news)

    def _find(self, job: int) -> tuple[Worker, HostRun] | None:
        """A job that has not started is given back instead."""
        for worker in list(self._busy):
            with worker.guard:
                waiting = any(ticket.job == job for ticket in worker.tickets)
            if waiting:
                self.report(worker)
            if (run := worker.current) and run.job_id == job:
                return worker, run
        return None

    def _stack(self, worker: Worker, run: HostRun) -> str:
        if run.list_processes:
            return run.list_processes()
        if self.runnables[run.tasklet].is_async:
            return self.event_loop.stack_of(run)
        return stacks.of_thread(worker.ident)

    def _flag(self, flag: m.Flag) -> None:
        if found := self._find(flag.job):
            run = found[1]
            run.write(f"WARNING {flag.reason}, at:\n{self._stack(*found)}")
            run.warnings += (flag.reason,) if flag.warn else ()

    def _stop(self, stop: m.Stop) -> None:
        answer = m.Stopping(stop.job, None, False)
        if found := self._find(stop.job):
            worker, run = found
            if stop.with_stack and run.stack is None:
                run.stack = self._stack(worker, run)
                run.write(f"Stopping the run ({stop.reason}), at:\n{run.stack}")
            is_first, run.stop = run.stop is None, stop
            run.cancel()
            is_async = self.runnables[run.tasklet].is_async
            if is_async and (is_first or stop.force):
                self.event_loop.cancel(run)
            if stop.force:
                answer.forced = self._force_async(run, answer) if is_async else self._force(worker, run)
            if run.children and (is_first or stop.force):
                run.children.stop_soon(stop.force)
            answer.stack = run.stack and run.clean(run.stack)
            self._report_progress({worker: run})
        self._send(answer)

    def _force(self, worker: Worker, run: HostRun) -> bool:
        self._forced.append((monotonic() + PARK_AFTER, worker, run))
        return worker.force(run, Stopped)

    def _force_async(self, run: HostRun, answer: m.Stopping) -> bool:
        if self.event_loop.is_held_by(run):
            raise_in(self.event_loop.thread.ident, Stopped)
            answer.blocks_loop = True
        return True

    def _show_stacks(self) -> None:
        threads, frames = [], sys._current_frames()
        helpers: dict[str, list[str]] = {}
        for thread in threading.enumerate():
            if isinstance(thread, Worker):
                if run := thread.current:
                    stack = run.clean(self._stack(thread, run))
                    threads.append(
                        {"thread": thread.name, "job": run.job_id, "tasklet": run.tasklet, "stack": stack}
                    )
            elif thread is not threading.main_thread():
                helpers.setdefault(stacks.of_frame(frames.get(thread.ident or 0)), []).append(thread.name)
        for stack, (name, *others) in helpers.items():
            label = _cleaned(f"{name} and {len(others)} more" if others else name)
            threads.append({"thread": label, "job": None, "tasklet": None, "stack": _cleaned(stack)})
        self._send(m.Stacks(threads))


def _cleaned(text: str) -> str:
    return mask_text(text, HostRun.setup.secrets).encode(errors="replace").decode()
