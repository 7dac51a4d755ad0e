"""Inside an isolated run's process: it parts from its host, runs the job, and tells how that went."""

import _thread
import atexit
import codecs
import faulthandler
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Coroutine
from contextvars import Context
from time import monotonic, sleep, time
from typing import Any, NamedTuple, NoReturn

from msgspec import Struct

from ..model import messages as m
from ..model.context import current_run
from ..model.jobs import Ending, Outcome, Progress
from ..system import inheritance
from ..system.lifeline import tie_group_to
from ..system.marks import mark_this_process, set_last_argument
from . import libraries
from .runner import Server, Stopped, exit_if_forked, set_forked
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


def text_decoder() -> Callable[[bytes], str]:
    return codecs.getincrementaldecoder("utf-8")("replace").decode


class _Run(HostRun):
    has_process = True
    events: int
    _secrets: tuple[str, ...] = ()
    _beat = 0.0

    def tell(self, event: Event) -> None:
        data = memoryview(m.frame(event))
        with self.__dict__.setdefault("_telling", _thread.allocate_lock()):
            while data:
                data = data[os.write(self.events, data) :]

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


def fork(server: Server, assignment: m.RunJobs, mark: str, ends: Ends, hosts_own: list[int]) -> int:
    """Returns the pid, in the host. A stop that comes before the process is ready for it waits."""
    held = {signal.SIGTERM, m.DUMP_SIGNAL}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, held)
    try:
        with warnings.catch_warnings():  # Python warns of the host's idle threads, which hold no lock.
            warnings.simplefilter("ignore", DeprecationWarning)
            if pid := os.fork():
                return pid
        try:
            _part_from_host(mark, ends, hosts_own)
            Context().run(_run, server, assignment, ends.events, mask)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(1)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _part_from_host(mark: str, ends: Ends, hosts_own: list[int]) -> None:
    set_forked(False)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for descriptor in hosts_own:
        os.close(descriptor)
    os.setpgid(0, 0)
    tie_group_to(ends.lifeline, os.getpid())
    for standard in (1, 2):
        os.dup2(ends.output, standard)
    os.close(ends.output)
    faulthandler.enable(ends.stacks)
    faulthandler.register(m.DUMP_SIGNAL, ends.stacks)
    mark_this_process(mark)
    inheritance.adopt_orphans()
    inheritance.unshare_descriptors()
    atexit._clear()  # Those functions clean up what the host and later runs still need.
    libraries.renew_after_fork()


def _run(server: Server, assignment: m.RunJobs, events: int, signal_mask: set[Any]) -> NoReturn:
    [claimed] = assignment.runs
    name, is_payload = assignment.lanes[claimed.lane]
    set_last_argument(f"job {claimed.job} {name}")
    run, runnable = _Run(claimed.job, claimed.claim, claimed.attempt, name), server.runnables[name]
    run.events, run.scheduled_for, run.zone = events, claimed.scheduled_for, claimed.zone
    run.history = claimed.history
    current_run.set(run)
    is_in_body = True

    def on_term(*_: object) -> None:
        # The host knows why, and puts that in the place of this outcome.
        run.stop = m.Stop(assignment.id, claimed.job, Outcome.CRASHED, "")
        _start_thread(run.cancel, ())  # This handler may have interrupted code that holds its lock.
        if run.task and not run.task.done():
            run.task.get_loop().call_soon_threadsafe(run.task.cancel)
        elif assignment.is_isolated and is_in_body:
            run.saw_cancel = True
            raise Stopped

    def reset_term() -> None:
        """A process that the run forks, as `multiprocessing` does, ends on SIGTERM as usual."""
        if signal.getsignal(signal.SIGTERM) is on_term:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    os.register_at_fork(after_in_child=reset_term)
    started, since = time(), monotonic()
    try:
        try:
            signal.signal(signal.SIGTERM, on_term)
            signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
            value = (runnable.call_with_first if is_payload else runnable.call)(claimed.arguments, run)
            value = run.wait_for(value) if runnable.is_async else value
            exit_if_forked()
            if assignment.is_isolated:  # As a program does, it waits for the threads that are no daemons.
                threading._shutdown()  # type: ignore[attr-defined]
        finally:
            is_in_body = False
            exit_if_forked()
        ending = run.returned(value, started, started + monotonic() - since)
    except BaseException as error:
        ending = run.raised(error, started, started + monotonic() - since)
    if assignment.is_isolated:
        atexit._run_exitfuncs()
    inheritance.flush_files()
    run.tell(Event(ending=ending))
    os._exit(0)


def has_holdings(own_threads: list[threading.Thread], own_descriptors: list[int]) -> bool:
    """Whether the plugin has threads or connections, which a forked process would have to do without."""
    threads = set(threading.enumerate()) - {threading.main_thread(), *own_threads}
    return any(each.name != STOPPER_NAME for each in threads) or bool(
        set(inheritance.connections()) - set(own_descriptors)
    )
