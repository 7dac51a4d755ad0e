"""One run of a command, from the start of its program until none of its processes is left."""

from __future__ import annotations

import codecs
import os
import select
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from io import StringIO
from math import inf
from subprocess import DEVNULL
from time import monotonic
from typing import TYPE_CHECKING

from ...model.jobs import Outcome
from ...model.signals import Cancelled, CommandFailed
from ...model.text import format_duration, format_size
from ...system.marks import run_mark, variables_of
from ..output import text_decoder
from ..runs import HostRun
from .guard import own_guard
from .launch import Launcher, start_apart

if TYPE_CHECKING:
    import psutil

#: With no output to wake it, a run looks at its process and for a stop ever less often, within these bounds.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.1
#: `cancel --force` does not sit out a long `stop_wait`.
_FORCED_WAIT = 5.0
_WEIGH_EVERY = 0.5
_READ = 1 << 16
_ERROR_LINES, _ERROR_CHARACTERS = 10, 2000
_LONGEST_MAIL = 1 << 20


class CommandProcess:
    def __init__(self, launcher: Launcher, run: HostRun) -> None:
        self._launcher, self._command, self._run = launcher, launcher.command, run
        # `tasklets debug` has no job, so its process id tells its runs from those of another terminal.
        self._mark = run_mark(run.setup.home, run.job_id, run.claim or os.getpid())
        self._readable = select.poll()
        #: The pipes that have yet to end, each with the decoder of its text.
        self._pipes: dict[int, codecs.IncrementalDecoder] = {}
        self._stderr_end, self._to_mail = "", StringIO()
        self._max_memory: int | None = self._command.override.options.get("max_memory")
        self._weighed_at = monotonic()
        #: Says by how much it has passed `max_memory`, once it has.
        self._excess: str | None = None

    def run_to_end(self, variables: dict[str, str]) -> None:
        """Raises `CommandFailed`, or `Cancelled` where the run was stopped."""
        with ExitStack() as cleanup:
            name_session = cleanup.enter_context(own_guard().watching(self._mark))
            self._start(variables | variables_of(self._mark), cleanup)
            name_session(self._process.pid)
            self._run.list_processes = partial(_list_processes, self._process.pid)
            has_succeeded = False
            try:
                self._read_until(lambda: self._has_exited() or self._run.cancelled or self._is_too_large())
                has_succeeded = self._process.returncode in self._command.ok_codes
                if has_succeeded and not self._command.service:
                    self._outwait_background()
            finally:
                if not has_succeeded or self._command.service or self._run.saw_cancel:
                    self._end_processes()
            self._read_what_is_left()
            # With no reader, a daemon that still holds a pipe would die of SIGPIPE.
            for pipe in self._pipes:
                start_apart(["/bin/sh", "-c", "exec cat"], stdin=pipe, stdout=DEVNULL, stderr=DEVNULL)
        if self._to_mail.tell():
            from .mail import mail_output

            mail_output(self._command, self._run, self._to_mail.getvalue())
        if self._run.saw_cancel:
            raise Cancelled
        if not has_succeeded:
            raise CommandFailed(self._describe_failure())

    def _start(self, variables: dict[str, str], cleanup: ExitStack) -> None:
        try:
            with ExitStack() as theirs:
                writing_ends = []
                for _ in ("stdout", "stderr"):
                    reading, writing = os.pipe()
                    cleanup.callback(os.close, reading)
                    theirs.callback(os.close, writing)
                    writing_ends.append(writing)
                    self._pipes[reading] = text_decoder()
                    self._readable.register(reading, select.POLLIN)
                self._stderr = reading
                self._process = self._launcher.start(variables, *writing_ends)
        except OSError as error:
            subject = f"{error.filename}: " if error.filename else ""
            raise CommandFailed(f"could not be started: {subject}{error.strerror}") from None

    def _has_exited(self) -> bool:
        return self._process.poll() is not None

    def _is_too_large(self) -> bool:
        if self._max_memory and monotonic() - self._weighed_at >= _WEIGH_EVERY:
            from ...system.processes import memory_over

            self._weighed_at = monotonic()
            if used := memory_over(self._process.pid, self._max_memory, with_descendants=True):
                self._excess = (
                    f"it used {format_size(used)}, over its max_memory of {format_size(self._max_memory)}"
                )
        return self._excess is not None

    def _session(self) -> list[psutil.Process]:
        from ...system.processes import session_members

        return session_members({self._process.pid})

    def _read_until(self, is_done: Callable[[], bool]) -> None:
        pause = _FIRST_PAUSE
        while not is_done():
            # The end of a pipe wakes the run, and a process is usually gone a moment after its pipes.
            has_read = self._read(_LONGEST_PAUSE if self._pipes else pause)
            pause = _FIRST_PAUSE if has_read else min(pause * 2, _LONGEST_PAUSE)

    def _read(self, timeout: float) -> bool:
        """Pass output on to the log. False where none came in time."""
        events = self._readable.poll(timeout * 1000)
        for pipe, event in events:
            data = os.read(pipe, _READ) if event & select.POLLIN else b""
            if text := self._pipes[pipe].decode(data, final=not data):
                self._run.write(text)
                self._run.beat = monotonic()
                if pipe == self._stderr:
                    self._stderr_end = (self._stderr_end + text)[-_READ:]
                if self._command.mail_to:
                    self._keep_for_mail(text)
            if not data:
                self._readable.unregister(pipe)
                del self._pipes[pipe]
        return bool(events)

    def _keep_for_mail(self, text: str) -> None:
        if self._to_mail.tell() < _LONGEST_MAIL:
            self._to_mail.write(text)
            if self._to_mail.tell() >= _LONGEST_MAIL:
                self._to_mail.write("\n[The rest is in the run's log.]\n")

    def _read_what_is_left(self) -> None:
        """Another run's program holds these pipes for a moment as it starts, and a daemon may for good."""
        deadline = monotonic() + _LONGEST_PAUSE
        self._read_until(lambda: not self._pipes or monotonic() >= deadline)

    def _outwait_background(self) -> None:
        """What the program started with `&` is part of its work, unless it has left the session."""
        try:
            os.killpg(self._process.pid, 0)
        except OSError:
            self._read_what_is_left()
            if not self._pipes:  # This spares nearly every run a look at all of the machine's processes.
                return
        self._outwait(self._session, lambda: self._run.cancelled)

    def _outwait(
        self, find: Callable[[], list[psutil.Process]], give_up: Callable[[], bool]
    ) -> list[psutil.Process]:
        """Read until `find` gives no process. Returns those that are left if it gives up first."""
        from ...system.processes import is_alive

        while (members := find()) and not give_up():
            self._read_until(lambda: give_up() or not any(map(is_alive, members)))
            self._read(_FIRST_PAUSE)
        return members

    def _end_processes(self) -> None:
        """The stop signal, then the wait, and then SIGKILL, for daemons and other strays too."""
        from ...system.processes import ProcessTree

        command, tree = self._command, ProcessTree([self._mark])
        began = monotonic()

        def is_out_of_time() -> bool:
            stop = self._run.stop
            is_cancelled_by_force = stop and stop.with_stack and stop.outcome is Outcome.CANCELLED
            return monotonic() - began >= min(
                command.stop_wait, _FORCED_WAIT if is_cancelled_by_force else inf
            )

        def find() -> list[psutil.Process]:
            tree.add_roots(member.pid for member in self._session())
            return tree.find()

        try:
            find()
            if not command.stop_group and not self._has_exited():
                self._process.send_signal(command.stop_signal)
                self._read_until(lambda: self._has_exited() or is_out_of_time())
            if not is_out_of_time():
                tree.ask_to_end(command.stop_signal)
            if self._outwait(find, is_out_of_time):
                waited = format_duration(monotonic() - began)
                self._run.write(f"Killing what is still running {waited} after {command.stop_signal.name}\n")
        finally:
            tree.kill()
            self._process.wait()

    def _describe_failure(self) -> str:
        code = self._process.returncode
        cause = f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
        with suppress(ValueError):
            cause = cause if code >= 0 else f"was killed by {signal.Signals(-code).name}"
        cause = self._excess or cause
        # Masking comes first, since the cut could go through a secret.
        lines = self._run.clean(self._stderr_end).strip()[-_ERROR_CHARACTERS:].splitlines()[-_ERROR_LINES:]
        return f"{cause}: " + "\n".join(lines) if lines else cause


def _list_processes(session: int) -> str:
    """It leaves out their arguments, which may hold passwords."""
    import psutil

    from ...system.processes import session_members

    lines = []
    for process in session_members({session}):
        with suppress(psutil.Error):
            lines.append(f"  process {process.pid}: {process.name()} ({process.status()})\n")
    return "".join(lines)
