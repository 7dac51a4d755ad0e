"""Inside an isolated run's process: it parts from its host, runs the job, and tells how that went.

A fork costs little but the pages that it then writes to, and Python writes to every object that it touches.
So the host prepares all that it can, and the process runs as little code as it can.
"""

import _signal  # type: ignore[import-not-found]  # The enums of `signal` would touch 25 more pages.
import _thread
import atexit
import faulthandler
import gc
import os
import signal
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import Context
from functools import partial
from time import monotonic, sleep, time
from typing import Any, NamedTuple, NoReturn

from msgspec import Struct

from ..authoring.runnable import Runnable
from ..model import messages as m
from ..model.context import current_run
from ..model.jobs import Ending, Outcome, Progress
from ..system import inheritance
from ..system.lifeline import tie_group_to
from ..system.marks import mark_this_process, set_last_argument
from . import libraries, streams
from .runner import Stopped, exit_if_forked, set_forked
from .runs import HostRun

STOPPER_NAME = "stopping"
_REPORT_EVERY = 0.1
#: Taken now, because a run may let gevent replace it.
_start_thread = _thread.start_new_thread


class Event(Struct, array_like=True):
    """What the process tells its host."""

    secrets: tuple[str, ...] = ()
    made_secret: str | None = None
    progress: Progress | None = None
    ending: Ending | None = None


class Ends(NamedTuple):
    """The process's descriptors."""

    output: int
    events: int
    lifeline: int
    stacks: int


class ForkedRun(HostRun):
    """The host makes it, and the process calls `main`."""

    has_process = True
    _is_in_body = True
    _secrets: tuple[str, ...] = ()
    _beat = 0.0

    def __init__(self, assignment: m.RunJobs, runnable: Runnable, mark: str, ends: Ends) -> None:
        [claimed] = assignment.runs
        name, is_payload = assignment.lanes[claimed.lane]
        super().__init__(claimed.job, claimed.claim, claimed.attempt, name)
        self.scheduled_for, self.zone, self.history = claimed.scheduled_for, claimed.zone, claimed.history
        self._body = partial(runnable.call_with_first if is_payload else runnable.call, claimed.arguments)
        self._is_async, self._is_isolated = runnable.is_async, assignment.is_isolated
        # The host knows why the run was stopped, and puts that in the place of this outcome.
        self._stop_by_signal = m.Stop(assignment.id, claimed.job, Outcome.CRASHED, "")
        self._mark, self.ends, self._telling = mark, ends, _thread.allocate_lock()

    def tell(self, event: Event) -> None:
        data = memoryview(m.frame(event))
        with self._telling:
            while data:
                data = data[os.write(self.ends.events, data) :]

    def write(self, text: str) -> None:
        data = memoryview(text.encode(errors="replace"))
        while data:
            data = data[os.write(2, data) :]

    @property
    def secrets(self) -> tuple[str, ...]:
        return self._secrets

    @secrets.setter
    def secrets(self, secrets: tuple[str, ...]) -> None:
        """The host masks the log, and so must know them before any is written."""
        if fresh := secrets[len(self._secrets) :]:
            self.tell(Event(secrets=fresh))
        self._secrets = secrets

    def note_secret(self, secret: str) -> None:
        if secret not in self.made_secrets:
            self.tell(Event(made_secret=secret))
            super().note_secret(secret)

    @property
    def beat(self) -> float:
        return self._beat

    @beat.setter
    def beat(self, at: float) -> None:
        is_first, self._beat = not self._beat, at
        if is_first:
            _start_thread(self._tell_progress, ())

    def _tell_progress(self) -> None:
        while True:
            if self._beat != self.reported:
                self.reported = self._beat
                self.tell(Event(progress=self.progress()))
            sleep(_REPORT_EVERY)

    def wait_for(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        import asyncio

        async def body() -> Any:
            self.task = asyncio.current_task()
            return await coroutine

        return asyncio.run(body())

    def main(
        self, others_descriptors: list[int], shared: list[int] | None, signal_mask: set[int]
    ) -> NoReturn:
        try:
            self._part_from_host(others_descriptors, shared)
            self.tell(Event(ending=Context().run(self._run, signal_mask)))
            os._exit(0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(1)

    def _part_from_host(self, others_descriptors: list[int], shared: list[int] | None) -> None:
        output, _, lifeline, stacks = self.ends
        gc.freeze()  # The search for unflushed files then touches only the run's own objects.
        set_forked(False)
        signal.set_wakeup_fd(-1)
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        for descriptor in others_descriptors:
            os.close(descriptor)
        os.setpgid(0, 0)
        tie_group_to(lifeline, os.getpid())
        for standard in (1, 2):
            os.dup2(output, standard)
        os.close(output)
        faulthandler.enable(stacks)
        faulthandler.register(m.DUMP_SIGNAL, stacks)
        mark_this_process(self._mark)
        set_last_argument(f"job {self.job_id} {self.tasklet}")
        inheritance.adopt_orphans()
        inheritance.unshare(inheritance.shareable(()) if shared is None else shared)
        atexit._clear()  # Those functions clean up what the host and later runs still need.
        libraries.renew_after_fork()
        os.register_at_fork(after_in_child=self._reset_term)

    def _run(self, signal_mask: set[int]) -> Ending:
        current_run.set(self)
        started, since = time(), monotonic()
        try:
            try:
                _signal.signal(_signal.SIGTERM, self._on_term)
                _signal.pthread_sigmask(_signal.SIG_SETMASK, signal_mask)
                value = self._body(self)
                value = self.wait_for(value) if self._is_async else value
                exit_if_forked()
                # As a program does, it waits for the threads that are no daemons.
                if self._is_isolated and threading.active_count() > 1:
                    threading._shutdown()  # type: ignore[attr-defined]
            finally:
                self._is_in_body = False
                exit_if_forked()
            ending = self.returned(value, started, started + monotonic() - since)
        except BaseException as error:
            ending = self.raised(error, started, started + monotonic() - since)
        if self._is_isolated:
            atexit._run_exitfuncs()
        inheritance.flush_files()
        return ending

    def _on_term(self, *_: object) -> None:
        self.stop = self._stop_by_signal
        _start_thread(self.cancel, ())  # This handler may have interrupted code that holds its lock.
        if self.task and not self.task.done():
            self.task.get_loop().call_soon_threadsafe(self.task.cancel)
        elif self._is_isolated and self._is_in_body:
            self.saw_cancel = True
            raise Stopped

    def _reset_term(self) -> None:
        """A process that the run forks, as `multiprocessing` does, ends on SIGTERM as usual."""
        if signal.getsignal(signal.SIGTERM) == self._on_term:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def prepare_host() -> None:
    """Do once what each process would otherwise do for itself."""
    inheritance.find_frozen_files()
    for stream in (streams.STDOUT, streams.STDERR):
        streams.line_writer(stream)


def fork_all(runs: list[ForkedRun], hosts_own: list[int]) -> list[int | OSError]:
    """Returns each run's pid, or why it has none.

    After a fork, the host too copies each page that it writes to. So it does nothing else between these.
    """
    inheritance.flush_files()
    held = {*hosts_own, *(end for run in runs for end in run.ends)}
    shared = None  # Each process then looks for itself.
    if threading.active_count() == 1:  # Another thread could open a connection just before a fork.
        with suppress(OSError):
            shared = inheritance.shareable(held)
    plans = [(run, list(held.difference(run.ends))) for run in runs]
    pids: list[int | OSError] = []
    # A stop that comes before a process is ready for it waits.
    mask = _signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, m.DUMP_SIGNAL})
    try:
        for run, others_descriptors in plans:
            try:
                pids.append(os.fork() or run.main(others_descriptors, shared, mask))
            except OSError as error:
                pids.append(error)
    finally:
        _signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return pids


def has_holdings(own_threads: list[threading.Thread], own_descriptors: list[int]) -> bool:
    """Whether the plugin has threads or connections, which a forked process would have to do without."""
    threads = set(threading.enumerate()) - {threading.main_thread(), *own_threads}
    return any(each.name != STOPPER_NAME for each in threads) or any(
        map(inheritance.is_connection, inheritance.shareable(own_descriptors))
    )
