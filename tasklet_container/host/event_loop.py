"""The one event loop that a host's `async def` tasklets share, so that they can share sessions too."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from ..model.context import current_run
from ..model.journal import Journal
from . import stacks, workdir
from .runs import HostRun


class EventLoop:
    def __init__(self, journal: Journal) -> None:
        self.loop, self._on_loop = asyncio.new_event_loop(), journal.on_loop
        #: The run whose code the loop is in.
        self.active: HostRun | None = None
        self._watch_callbacks()
        self.thread = threading.Thread(target=self._serve, name="event loop", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        workdir.prepare_thread()
        asyncio.set_event_loop(self.loop)
        while True:
            with suppress(BaseException):  # `sys.exit` in a stray task must not end every other run.
                self.loop.run_forever()

    def _watch_callbacks(self) -> None:
        """Every step of a run, and of the tasks that it starts, is a callback in a copy of its context.

        asyncio has no hook around a callback, so this wraps the private method that calls one.
        """
        call, loop, on_loop = asyncio.Handle._run, self.loop, self._on_loop

        def call_as_run(handle: Any) -> None:
            if handle._loop is not loop:
                call(handle)
                return
            try:
                if (run := handle._context.get(current_run)) is not None:
                    self.active, on_loop[0] = run, run.job_id  # As in `enter`, without the cost of a call.
                    if run.workdir:
                        workdir.enter(run)
                    if run.is_parked and getattr(handle._callback, "__self__", None) is run.task:
                        return
                call(handle)
            finally:
                if run := self.active:
                    self.active, on_loop[0] = None, 0
                    if run.workdir:
                        workdir.leave(run)

        asyncio.Handle._run = call_as_run  # type: ignore[method-assign, assignment]

    def enter(self, run: HostRun) -> None:
        """The rest of the current callback is this run's, which has just begun."""
        self.active, self._on_loop[0] = run, run.job_id

    def wait_for(self, coroutine: Coroutine[Any, Any, Any], run: HostRun) -> Any:
        """For a thread whose `def` has returned a coroutine: run that here, in the thread's context."""
        ended = threading.Lock()
        ended.acquire()
        value: Any = None
        failure: BaseException | None = None

        async def body() -> None:
            nonlocal value, failure
            try:
                run.task = asyncio.current_task()
                if not run.cancelled:
                    value = await coroutine
            except BaseException as error:
                failure = error
            finally:
                coroutine.close()
                ended.release()

        self.loop.call_soon_threadsafe(self.loop.create_task, body())
        ended.acquire()
        if failure is not None:
            raise failure
        return value

    def cancel(self, run: HostRun) -> None:
        if run.task:
            self.loop.call_soon_threadsafe(run.task.cancel)

    def stack_of(self, run: HostRun) -> str:
        if run.task is None or self.active is run:
            return stacks.of_running_task(self.thread.ident)
        return stacks.of_coroutine(run.task.get_coro())
