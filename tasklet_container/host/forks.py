"""Running isolated jobs: each run has a process, forked from this host. The host only watches it."""

from __future__ import annotations

import os
import select
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic, sleep, time
from typing import TYPE_CHECKING

import msgspec

from ..model import messages as m
from ..model.jobs import Ending, Error, Outcome
from ..model.journal import Page
from ..model.policy import FULL_SUSPICION
from ..model.stack_dumps import thread_in_dump
from ..model.text import cause_of_exit, format_size
from ..system.files import shared_file
from ..system.marks import run_mark
from . import forked
from .output import text_decoder
from .runner import ROOMLESS_DELAY, Runner, Server, unstarted
from .runs import HostRun

if TYPE_CHECKING:  # psutil is imported when it is needed, as it makes each fork dearer.
    from ..system.processes import ProcessTree

#: How often a run's memory is compared with its limit.
WEIGH_EVERY = 0.02
#: Finding its descendants means reading every process, so they count only every so many times.
_DESCENDANTS_EVERY = 20
#: Runs that are given together are forked together, so many at most.
_MOST_AT_ONCE = 16
_HOLDINGS_NOTE = (
    "NOTE The plugin's import or start-up left connections, threads or an event loop, which do not work "
    "in an isolated run. If the run used one, such as a session or an executor, let it make its own.\n"
)
_read_event = msgspec.msgpack.Decoder(forked.Event).decode


class Forks:
    """The host's side of all its forked runs. Only its main thread uses this."""

    def __init__(self, poller: select.poll, private: list[int], has_holdings: Callable[[], bool]) -> None:
        """`private` are the host's descriptors that a run must not have."""
        self._poller, self._private, self.has_holdings = poller, private, has_holdings
        self.on_readable: dict[int, Callable[[], object]] = {}
        self.running: set[ForkRunner] = set()
        self._unforked: dict[ForkRunner, forked.ForkedRun] = {}
        bell, self._clapper = os.pipe()
        for end in (bell, self._clapper):
            os.set_blocking(end, False)
        self.watch(bell, partial(self._rung, bell))
        signal.set_wakeup_fd(self._clapper, warn_on_full_buffer=False)
        if signal.getsignal(signal.SIGCHLD) in (signal.SIG_DFL, signal.SIG_IGN):
            signal.signal(signal.SIGCHLD, lambda *_: None)
        # Python warns of the host's idle threads, which hold no lock.
        warnings.filterwarnings(
            "ignore", "This process .* is multi-threaded", DeprecationWarning, "tasklet_container"
        )
        forked.prepare_host()

    def watch(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self.on_readable[descriptor] = on_readable
        self._poller.register(descriptor, select.POLLIN)

    def unwatch(self, descriptor: int) -> None:
        if self.on_readable.pop(descriptor, None):
            self._poller.unregister(descriptor)

    def ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._clapper, b"\0")

    def _rung(self, bell: int) -> None:
        os.read(bell, 4096)
        self.reap()
        self.fork_now()

    def fork_soon(self, runner: ForkRunner, run: forked.ForkedRun) -> None:
        self._unforked[runner] = run
        if len(self._unforked) == 1:
            self.ring()
        elif len(self._unforked) == _MOST_AT_ONCE:
            self.fork_now()

    def fork_now(self) -> None:
        if unforked := self._unforked:
            self._unforked = {}
            of_runs = [each for runner in (*self.running, *unforked) for each in runner.descriptors]
            hosts_own = [*self._private, self._clapper, *self.on_readable, *of_runs]
            pids = forked.fork_all(list(unforked.values()), hosts_own)
            for runner, pid in zip(unforked, pids, strict=True):
                runner.note_fork(pid)

    def reap(self) -> None:
        """Endings travel together, so that the jobs that follow them arrive together."""
        if ended := [runner for runner in list(self.running) if runner.end_if_gone()]:
            _report(ended)


def _report(ended: list[ForkRunner]) -> None:
    ended[0].server.report(ended, is_done=True)
    for runner in ended:
        runner.page.rest()


class ForkRunner(Runner):
    def __init__(self, server: Server, page: Page, forks: Forks) -> None:
        super().__init__(server, page)
        self._forks = forks
        self._stacks = shared_file("stacks")
        self.descriptors: list[int] = []

    def give(self, assignment: m.RunJobs) -> None:
        super().give(assignment)
        self.page.open(assignment.id, 0, 0)
        if (following := self.begin_next()) is None:
            self.server.report([self], is_done=True)
            return
        self._run, self._started = following[0], time()
        self._mark = run_mark(self._run.setup.home, self._run.job_id, self._run.claim)
        self._ending: Ending | None = None
        self._exit_code: int | None = None
        self._received, self._stoppers = bytearray(), list[threading.Thread]()
        self._tree: ProcessTree | None = None
        self._excess: str | None = None
        self._decode = text_decoder().decode
        #: The ends of the pipes that are for the process.
        self._theirs: list[int] = []
        try:
            for writes in (True, True, False):  # The run's output, its events, and its lifeline.
                reading, writing = os.pipe()
                self.descriptors.append(reading if writes else writing)
                self._theirs.append(writing if writes else reading)
            self._stacks.truncate(0)
            self._stacks.seek(0)
        except OSError as error:
            self.note_fork(error)
            return
        ends = forked.Ends._make([*self._theirs, self._stacks.fileno()])
        runnable = self.server.runnables[self._run.tasklet]
        self._forks.fork_soon(self, forked.ForkedRun(assignment, runnable, self._mark, ends))

    def note_fork(self, pid: int | OSError) -> None:
        for descriptor in self._theirs:
            os.close(descriptor)
        if isinstance(pid, OSError):
            print(f"No process can be forked ({pid}); jobs wait", file=sys.stderr)
            self._finish(unstarted(self.assignment.runs, ROOMLESS_DELAY)[0])
            _report([self])
            return
        self._pid = pid
        self._forks.running.add(self)
        self._output, self._events, _ = self.descriptors
        for descriptor, read in ((self._output, self._read_output), (self._events, self._read_events)):
            os.set_blocking(descriptor, False)
            self._forks.watch(descriptor, read)
        if self.assignment.max_memory:
            self._weigh(self._run, self.assignment.max_memory)

    def _read(self, descriptor: int) -> bytes:
        with suppress(BlockingIOError):
            if not (data := os.read(descriptor, 1 << 20)):
                self._forks.unwatch(descriptor)
            return data
        return b""

    def _read_output(self) -> None:
        if data := self._read(self._output):
            self._read_events()  # They name the secrets that this output may hold.
            self._run.write(self._decode(data))

    def _read_events(self) -> None:
        run = self._run
        while data := self._read(self._events):
            self._received += data
        for event in map(_read_event, m.unframe(self._received)):
            run.secrets += event.secrets
            if event.made_secret:
                run.note_secret(event.made_secret)
            self._ending = event.ending or self._ending
            if progress := event.progress:
                run.activity, run.done, run.total, run.status = msgspec.structs.astuple(progress)
                run.beat = monotonic()

    # Stopping

    def stack_of(self, run: HostRun) -> str:
        """The process writes it without its interpreter's help."""
        self._forks.fork_now()
        if self._exit_code is not None:
            return ""
        before, deadline = os.fstat(self._stacks.fileno()).st_size, monotonic() + 0.2
        os.kill(self._pid, m.DUMP_SIGNAL)
        size = before
        while monotonic() < deadline:
            sleep(0.002)
            size, last = os.fstat(self._stacks.fileno()).st_size, size
            if before < size == last:
                break
        return self._dumped_stack(before) or ""

    def _dumped_stack(self, start: int) -> str | None:
        return thread_in_dump(os.pread(self._stacks.fileno(), 1 << 20, start).decode(errors="replace"), None)

    def interrupt(self, run: HostRun, stop: m.Stop, is_first: bool) -> m.Stopping:
        self._forks.fork_now()
        if stop.force:
            self._end_tree(0)
        elif is_first:
            # A job that is only under suspicion keeps its usual right to ignore a plain cancel.
            self._end_tree(stop.grace if self.assignment.is_isolated and not stop.with_stack else inf)
        return m.Stopping(run.job_id, None, forced=False)

    def _end_tree(self, grace: float) -> None:
        from ..system.processes import ProcessTree

        tree = self._tree = self._tree or ProcessTree(
            [self._mark], [self._pid] if self._exit_code is None else []
        )

        def end() -> None:
            try:
                tree.end(grace) if grace else tree.kill()
            finally:
                self._stoppers.remove(thread)
                self._forks.ring()

        self._stoppers.append(thread := threading.Thread(target=end, name=forked.STOPPER_NAME, daemon=True))
        thread.start()

    def _weigh(self, run: HostRun, most: int, turn: int = 1) -> None:
        from ..system.processes import memory_over

        if self.current is not run or self._exit_code is not None:
            return
        if used := memory_over(self._pid, most, with_descendants=turn % _DESCENDANTS_EVERY == 0):
            self._excess = f"it used {format_size(used)}, over its max_memory of {format_size(most)}"
            self._end_tree(0)
        else:
            self.server.call_later(WEIGH_EVERY, lambda: self._weigh(run, most, turn + 1))

    # Ending

    def end_if_gone(self) -> bool:
        """No process of a run that was stopped or has crashed is left when its ending is reported."""
        if self._exit_code is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            if not pid:
                return False
            self._exit_code = os.waitstatus_to_exitcode(status)
            self._read_events()
            if (stop := self._run.stop) or self._ending is None:
                self._end_tree(stop.grace if stop else m.STRAYS_GRACE)
            else:  # Nothing ties the run's group to the container any longer.
                with suppress(OSError):
                    os.killpg(self._pid, signal.SIGKILL)
        if self._stoppers:
            return False
        self._read_output()
        self._finish(self._ending_of(self._run, self._exit_code))
        return True

    def _ending_of(self, run: HostRun, exit_code: int) -> Ending:
        ending = self._ending or Ending(run.job_id, run.claim, Outcome.CRASHED, self._started, time())
        ending.warnings += run.warnings
        ending.progress = ending.progress or run.progress()
        if self._excess and not self._ending:
            ending.outcome, ending.error = Outcome.FAILED, Error(Outcome.FAILED, "MemoryError", self._excess)
            run.write(f"The run was killed: {self._excess}\n")
        elif (stop := run.stop) and (ending.outcome is Outcome.CRASHED or stop.outcome is Outcome.HUNG):
            ending.outcome = stop.outcome
            ending.error = Error(stop.outcome, None, stop.reason, run.stack and run.clean(run.stack))
        elif ending.outcome is Outcome.CRASHED:
            stack, how = (
                self._dumped_stack(0),
                "was sent SIGTERM" if self._ending else cause_of_exit(exit_code),
            )
            ending.error = Error(Outcome.CRASHED, None, f"its process {how}", stack and run.clean(stack))
            ending.own_fault, ending.suspicion = True, FULL_SUSPICION
            run.write(f"The run's process {how}" + (f", at:\n{stack}" if stack else "\n"))
        if (ending.raised or ending.outcome is Outcome.HUNG) and self._forks.has_holdings():
            run.write(_HOLDINGS_NOTE)
        return ending

    def _finish(self, ending: Ending) -> None:
        self._forks.running.discard(self)
        while self.descriptors:
            self._forks.unwatch(descriptor := self.descriptors.pop())
            os.close(descriptor)
        self.current = None
        self.record(self._run, ending, is_sent_at_once=True)
