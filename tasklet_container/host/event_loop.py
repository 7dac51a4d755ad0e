"""The one event loop that a host's `async def` tasklets share, so that they can share sessions too."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from . import stacks, workdir
from .runs import HostRun


class EventLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self._serve, name="event loop", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        workdir.prepare_thread()
        asyncio.set_event_loop(self._loop)
        while True:
            with suppress(BaseException):  # `sys.exit` in a stray task must not end every other run.
                self._loop.run_forever()

    def wait_for(self, coroutine: Coroutine[Any, Any, Any], run: HostRun) -> Any:
        """Run it on the loop, in the calling thread's context."""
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
                if run.workdir:
                    workdir.leave(run)
                ended.release()

        self._loop.call_soon_threadsafe(self._loop.create_task, body())
        ended.acquire()
        if failure is not None:
            raise failure
        return value

    def cancel(self, run: HostRun) -> None:
        if run.task:
            self._loop.call_soon_threadsafe(run.task.cancel)

    def is_held_by(self, run: HostRun) -> bool:
        return bool(run.task and run.task.get_coro().cr_running)  # type: ignore[union-attr]

    def stack_of(self, run: HostRun) -> str:
        if run.task is None or self.is_held_by(run):
            return (
                stacks.of_thread(self.thread.ident).rpartition(f'  File "{__file__}"')[2].split("\n", 2)[-1]
            )
        return stacks.of_coroutine(run.task.get_coro())
