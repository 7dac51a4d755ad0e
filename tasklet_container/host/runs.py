"""A run inside a host, and how its body's return or exception becomes an ending."""

from __future__ import annotations

import os
from collections.abc import Callable, Coroutine, MutableMapping
from time import monotonic
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec

from ..authoring.run import Run
from ..model.encoding import encode, searchable, without_secret_marks
from ..model.errors import InvalidInput
from ..model.flows import History, Step
from ..model.jobs import Ending, Error, Outcome, Progress
from ..model.messages import Flag, Load, LogChunk, Stop
from ..model.policy import full_name
from ..model.secrets import Masker, Secret, masker_for
from ..model.signals import Abort, Cancelled, CommandFailed, Defer, Waiting
from ..model.text import text_of_error
from . import stacks
from .hints import with_isolation_hint
from .output import MOST_UNDRAINED, LogBuffer

if TYPE_CHECKING:
    from asyncio import Task
    from codecs import IncrementalDecoder

    from ..client.container import Container
    from ..client.steps import Step as Waitable
    from ..model.journal import Page
    from .children import Children
    from .event_loop import EventLoop
    from .step_channel import StepChannel
    from .workdir import Workdir

_LONGEST_MESSAGE, _LONGEST_TRACEBACK = 4000, 20_000
_SUCCEEDED = Outcome.SUCCEEDED  # An enum's members are slow to look up.


class HostRun(Run):
    setup: ClassVar[Load]
    #: Gives the loop that the host's coroutines share. A plugin with none never imports asyncio.
    shared_loop: ClassVar[Callable[[], EventLoop] | None] = None
    #: A run with a process of its own, or in a sandbox, has none, and saves its steps by a request.
    step_channel: ClassVar[StepChannel | None] = None
    #: Returns once a log that has grown too long is drained. Only a host has one.
    hold_back: ClassVar[Callable[[LogBuffer], None] | None] = None
    _container: ClassVar[Container | None] = None

    #: Once it is over, what its leftover threads write goes to the plugin's log.
    over = False
    stop: Stop | None = None
    #: Where it was when it was told to stop.
    stack: str | None = None
    #: A shell command sets this, to list its processes wherever a function's stack would be shown.
    list_processes: Callable[[], str] | None = None
    log: LogBuffer | None = None
    #: Where the end of its log survives a crash.
    page: Page | None = None
    #: It has a process of its own, and with that its own descriptors and children.
    has_process = False
    #: A coroutine that would not stop, and is given no more turns.
    is_parked = False
    children: Children | None = None
    #: Its folder and umask, and its `sys.stdout` and `sys.stderr`, once they may differ from the plugin's.
    workdir: Workdir | None = None
    streams: dict[str, Any] | None = None
    #: For the bytes that it writes to `sys.stdout.buffer`.
    decoder: IncrementalDecoder | None = None
    task: Task[None] | None = None
    reported: object = None
    #: Where the coroutine that a `def` returned is running.
    _awaits_on: EventLoop | None = None

    def __init__(self, job: int, claim: int, attempt: int, tasklet: str) -> None:
        self.job_id, self.claim, self.attempt, self.tasklet = job, claim, attempt, tasklet

    def take_history(self, history: History) -> None:
        self.history = history
        if history.log_size:
            self.log = LogBuffer(self.setup.log_limit, history.log_size)

    def save_steps(self, steps: list[Step]) -> Waitable | None:
        if self.step_channel and not self.has_process:
            return self.step_channel.save(self.job_id, self.claim, steps)
        if self.job_id <= 0:
            return None
        from ..client.steps import Ask

        records = msgspec.to_builtins(steps)
        return Ask(self.connect(), "flow.save", id=self.job_id, claim=self.claim, records=records)

    def write(self, text: str) -> None:
        if self.over:
            os.write(2, self.clean(text).encode())
            return
        log = self.log or self.__dict__.setdefault("log", LogBuffer(self.setup.log_limit))
        log.written.append(text)
        log.undrained += len(text)
        if self.page:  # The container masks the profile's secrets in what it reads there, but not the run's.
            self.page.note(
                (self.clean(text) if self.secrets or Secret.outside_runs else text).encode(errors="replace")
            )
        if log.undrained > MOST_UNDRAINED and HostRun.hold_back:
            HostRun.hold_back(log)

    def flag(self, flag: Flag, stack: str | None) -> None:
        self.write(f"WARNING {flag.reason}" + (f", at:\n{stack}" if stack else "\n"))
        self.warnings += (flag.reason,) if flag.warn else ()

    def drain(self, last: bool = False) -> list[LogChunk]:
        if self.log is None:
            return []
        noted = self.page.noted if self.page else 0
        chunks = self.log.drain(self._masker(), monotonic(), last)
        if self.page and (held := self.log.held_back) is not None:
            self.page.mark_sent(noted - held)
        return [LogChunk(self.job_id, self.claim, position, data) for position, data in chunks]

    def progress(self) -> Progress | None:
        if (plain := super().progress()) is None:
            return None
        name, status = (text and self.clean(text) for text in (plain.name, plain.status))
        return Progress(name, plain.done, plain.total, status)

    def wait_for(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        if HostRun.shared_loop is None:
            return super().wait_for(coroutine)
        self._awaits_on = HostRun.shared_loop()
        return self._awaits_on.wait_for(coroutine, self)

    def cancel(self) -> None:
        is_first = not self._asked_to_stop
        super().cancel()
        if self._awaits_on and (is_first or (self.stop and self.stop.force)):
            self._awaits_on.cancel(self)

    def connect(self) -> Container:
        if HostRun._container is None:
            from ..client.container import connect

            HostRun._container = connect(self.setup.home, profile=self.setup.profile)
        return HostRun._container

    def open_values(self) -> MutableMapping[str, Any]:
        from ..client.values import Values

        setup = self.setup
        scope = (
            {"actor": setup.actor}
            if setup.actor
            else {"profile": setup.profile, "plugin": self.tasklet.split(".")[0]}
        )
        return Values(self.connect(), scope)

    def returned(self, value: object, started: float, finished: float) -> Ending:
        ending = Ending(self.job_id, self.claim, _SUCCEEDED, started, finished)
        if value is not None:
            self._add_result(ending, value)
        return self._complete(ending) if self.beat or self.warnings or self.stop else ending

    def raised(self, error: BaseException, started: float, finished: float) -> Ending:
        ending = Ending(self.job_id, self.claim, Outcome.FAILED, started, finished)
        if isinstance(error, SystemExit) and error.code in (0, None):
            ending.outcome = Outcome.SUCCEEDED
        elif isinstance(error, Waiting) and not self.stop:
            ending.outcome = Outcome.WAITING
        elif self.stop:
            if isinstance(error, Exception) and not isinstance(error, CommandFailed):
                self.write(self._traceback(error))
        elif isinstance(error, Defer):
            ending.outcome, ending.delay = Outcome.DEFERRED, error.seconds
        elif isinstance(error, Cancelled):
            ending.outcome = Outcome.CANCELLED
            ending.error = Error(Outcome.CANCELLED, None, "the tasklet raised Cancelled")
        else:
            text = f"sys.exit({error.code!r})" if isinstance(error, SystemExit) else text_of_error(error)
            trace = None
            if isinstance(error, Abort):
                ending.own_fault = True
                if error.result is not None:
                    self._add_result(ending, error.result)
            elif not isinstance(error, CommandFailed):
                self.write(trace := self._traceback(error))
                text = with_isolation_hint(text, error)
                ending.raised = tuple(map(full_name, type(error).__mro__))
            message, kind = self.clean(text)[:_LONGEST_MESSAGE], type(error)
            ending.error = Error(Outcome.FAILED, kind.__name__, message, trace, full_name(kind))
        return self._complete(ending)

    def _complete(self, ending: Ending) -> Ending:
        if self.history and self.history.is_resumed:
            ending.started = None  # The attempt began with an earlier run.
        ending.progress = self.progress()
        ending.warnings = tuple(map(self.clean, self.warnings))
        if (stop := self.stop) and (ending.outcome is not Outcome.SUCCEEDED or self._was_cut_short(stop)):
            ending.outcome, ending.delay, ending.own_fault = stop.outcome, 0, False
            ending.error = Error(stop.outcome, None, stop.reason, self.stack and self.clean(self.stack))
        return ending

    def _was_cut_short(self, stop: Stop) -> bool:
        """A run that returns in time, and never learnt of the stop, has done all of its work."""
        task_was_cancelled = self.task is not None and self.task.cancelling() > 0
        lost_processes = self.children is not None and self.children.were_signalled
        return (
            self.saw_cancel
            or task_was_cancelled
            or lost_processes
            or stop.force
            or stop.outcome is Outcome.HUNG
        )

    def _add_result(self, ending: Ending, value: object) -> None:
        try:
            data = encode(value, "the result", self.setup.size_limit, self.setup.depth_limit)
        except InvalidInput as error:
            ending.result_error = self.clean(str(error))[:_LONGEST_MESSAGE]
            self.warnings += (ending.result_error,)
            self.write(f"WARNING {ending.result_error}\n")
            return
        if data[-1] in b"]}":  # A mark is an object.
            data, marked = without_secret_marks(data)
            self.secrets += marked
        ending.result, ending.result_secrets = data, self.secrets_in(data)

    def encode(self, value: object, what: str) -> bytes:
        return encode(value, what, self.setup.size_limit, self.setup.depth_limit)

    def secrets_in(self, data: bytes) -> tuple[str, ...]:
        if self.secrets or self.made_secrets or self.setup.secrets or Secret.outside_runs:
            return self._masker().found_in(searchable(data))
        return ()

    def _traceback(self, error: BaseException) -> str:
        """Long messages are shortened first, or one of them would push the whole stack out."""
        parts = (
            part if len(part) <= _LONGEST_MESSAGE else f"{part[:_LONGEST_MESSAGE]}... (shortened)\n"
            for part in map(self.clean, stacks.of_error(error))
        )
        return "".join(parts)[-_LONGEST_TRACEBACK:]

    def _masker(self) -> Masker:
        return masker_for(*self.setup.secrets, *self.secrets, *self.made_secrets)

    def clean(self, text: str) -> str:
        """The one way to mask what a run says, before it is stored or shown."""
        return self._masker().text(text).encode(errors="replace").decode()
