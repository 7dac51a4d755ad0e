"""A run on fake time. It has a thread so that it can sleep, but only one run moves at any moment."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable, Collection, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, Any, TextIO, cast

from ..host.runs import HostRun
from ..model import messages as m
from ..model.context import current_run
from ..model.jobs import ClaimedRun, Ending
from .clock import FakeTime

if TYPE_CHECKING:
    from ..client.container import Container

_MACHINERY = ("tasklet_container.", "concurrent.futures.")


class FakeTimeRun(HostRun):
    finish_on_loop: Callable[[Coroutine[Any, Any, Any], FakeTimeRun], Any]

    def __init__(
        self, claimed: ClaimedRun, tasklet: str, clock: FakeTime, client: Callable[[FakeTimeRun], Container]
    ) -> None:
        super().__init__(claimed.job, claimed.claim, claimed.attempt, tasklet)
        self.scheduled_for, self.zone = claimed.scheduled_for, claimed.zone
        self.clock, self._client = clock, client
        #: Its host has been killed, so it can no longer reach the container.
        self.is_cut_off = False
        self.ending: Ending | None = None
        #: Its sleeps, and its waits for other jobs.
        self.timers: list[Future[Any]] = []
        self.waits: list[Future[Any]] = []
        self._stopping: Future[None] = Future()
        self._pauses: list[Collection[Future[Any]]] = []
        self._turn = threading.Condition()

    def now(self) -> float:
        return self.clock.wall()

    def connect(self) -> Container:
        return self._client(self)

    def wait_for(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return self.finish_on_loop(coroutine, self)

    def begin(self, body: Callable[[], Any]) -> None:
        """Returns once the body has ended or paused."""
        with self._turn:
            threading.Thread(target=self._work, args=(body,), name=self.tasklet, daemon=True).start()
            self._await_pause()

    def _work(self, body: Callable[[], Any]) -> None:
        current_run.set(self)
        started = self.clock.wall()
        try:
            ending = self.returned(body(), started, self.clock.wall())
        except BaseException as error:
            ending = self.raised(_from_the_tasklet_on(error), started, self.clock.wall())
        with self._turn:
            self.ending = ending
            self._turn.notify_all()

    def _await_pause(self) -> None:
        self._turn.wait_for(lambda: self.ending or self._pauses)

    def pause(self, futures: Collection[Future[Any]], heed_stop: bool = True) -> None:
        """In the run's thread: let the others move until one of these is done, or the run is stopped."""
        wanted = [*futures, self._stopping] if heed_stop else [*futures]
        with self._turn:
            self._pauses.append(wanted)
            self._turn.notify_all()
            self._turn.wait_for(lambda: all(each is not wanted for each in self._pauses))

    def resume_if_due(self) -> bool:
        with self._turn:
            left = [wanted for wanted in self._pauses if not any(future.done() for future in wanted)]
            if len(left) == len(self._pauses):
                return False
            self._pauses = left
            self._turn.notify_all()
            self._await_pause()
            return True

    def wait_for_cancel(self, seconds: float) -> None:
        timer = self.clock.timer(seconds)
        self.pause([timer])
        timer.cancel()

    def halt(self, stop: m.Stop) -> None:
        if self.stop is None:
            self.stop = stop
            self.cancel()
            self._stopping.set_result(None)


def _from_the_tasklet_on(error: BaseException) -> BaseException:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith(_MACHINERY):
        trace = trace.tb_next
    return error.with_traceback(trace or error.__traceback__)


def _to_log(text: str) -> None:
    if isinstance(run := current_run.get(), FakeTimeRun) and not run.over:
        run.write(text)


class _Tee:
    """The stream gets the text too, so that a debugger and a failed test's report can show it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        _to_log(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _to_log(f"{record.levelname} {self.format(record)}\n")


@contextmanager
def output_in_logs() -> Iterator[None]:
    """Unlike a host's capture, it patches nothing for good, since the process is the test's."""
    handler, level = _Handler(), logging.root.level
    own_log = logging.getLogger("container")
    was_disabled, own_log.disabled = own_log.disabled, True
    logging.root.addHandler(handler)
    logging.root.setLevel(min(level, logging.INFO))
    try:
        with redirect_stdout(cast(TextIO, _Tee(sys.stdout))), redirect_stderr(cast(TextIO, _Tee(sys.stderr))):
            yield
    finally:
        logging.root.removeHandler(handler)
        logging.root.setLevel(level)
        own_log.disabled = was_disabled
