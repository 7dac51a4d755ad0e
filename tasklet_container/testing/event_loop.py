"""The event loop that a sandbox's `async def` tasklets share. `asyncio.sleep` takes fake time on it.

Timeouts stay real, or they would all expire the moment that a run waited for a socket.
"""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any

from ..model.context import current_run
from .clock import IdleSelector, outside_any_loop
from .runs import FakeTimeRun


class FakeTimeLoop(asyncio.SelectorEventLoop):
    """It has no thread: the run whose turn it is turns it, until that run has ended or is asleep."""

    def __init__(self) -> None:
        self._turns = IdleSelector()
        self._free: Future[None] = Future()
        super().__init__(self._turns)

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        run = current_run.get()
        is_sleep = getattr(callback, "__name__", "") == "_set_result_unless_cancelled"
        if not (is_sleep and isinstance(run, FakeTimeRun)):
            return super().call_later(delay, callback, *args, context=context)
        run.timers.append(timer := run.clock.timer(delay))
        timer.add_done_callback(lambda _: timer.cancelled() or self.call_soon_threadsafe(callback, *args))
        args[0].add_done_callback(lambda _: timer.cancel())
        return asyncio.TimerHandle(0, callback, args, self)

    def finish(self, coroutine: Coroutine[Any, Any, Any], run: FakeTimeRun) -> Any:
        outcome: Future[Any] = Future()

        async def body() -> None:
            try:
                outcome.set_result(await coroutine)
            except BaseException as error:  # A task would let `sys.exit` end the loop.
                outcome.set_exception(error)

        def pending() -> list[Future[Any]]:
            run.timers = [timer for timer in run.timers if not timer.done()]
            return run.timers + [wait for wait in run.waits if not wait.done()]

        def stop_if_paused() -> bool:
            if paused := outcome.done() or bool(pending()):
                self.stop()
            return paused

        task, told = None, False
        while True:
            while (
                self.is_running()
            ):  # Another run sleeps without `await`, which holds a real host's loop too.
                run.pause([self._free], heed_stop=False)
            if task is None:
                task = self.create_task(body())
            elif run.cancelled and not told:
                told = task.cancel()
            self._turns.on_idle, self._free = stop_if_paused, Future()
            self.run_forever()
            self._free.set_result(None)
            if outcome.done():
                return outcome.result()
            if futures := pending():
                run.pause([*futures, outcome], heed_stop=not told)

    def end(self) -> None:
        """Background tasks that the plugin left behind end with its host."""
        for task in asyncio.all_tasks(self):
            task.cancel()

        def stop() -> bool:
            self.stop()
            return True

        self._turns.on_idle = stop
        with outside_any_loop():
            self.run_forever()
        self.close()
