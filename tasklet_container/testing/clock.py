"""Fake time, and the event loop on which a sandbox's node runs by it."""

import asyncio
import selectors
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from math import ceil, inf
from typing import Any

_PER_SECOND = 1_000_000


class FakeTime:
    """A wall clock that can be set, and a monotonic one that cannot. They count whole microseconds."""

    def __init__(self, wall: float) -> None:
        self._elapsed, self._wall_at_zero = 0, _microseconds(wall)
        self._timers: dict[Future[None], int] = {}

    def wall(self) -> float:
        return (self._wall_at_zero + self._elapsed) / _PER_SECOND

    def monotonic(self) -> float:
        return self._elapsed / _PER_SECOND

    def set_wall(self, instant: float) -> None:
        self._wall_at_zero = _microseconds(instant) - self._elapsed

    def timer(self, seconds: float) -> Future[None]:
        """Done once that much time has passed. Cancel it to take it back."""
        future: Future[None] = Future()
        self._timers[future] = self._elapsed + max(_microseconds(min(seconds, 1e10)), seconds > 0)
        future.add_done_callback(self._timers.pop)
        return future

    @property
    def next_timer(self) -> float:
        """On the monotonic clock."""
        return min(self._timers.copy().values(), default=inf) / _PER_SECOND

    def run_to(self, moment: float) -> None:
        self._elapsed = max(self._elapsed, round(moment * _PER_SECOND))
        for future, due in self._timers.copy().items():
            if due <= self._elapsed and not future.done():
                future.set_result(None)


def _microseconds(seconds: float) -> int:
    """Rounds up, but not for the error that a float of today's time carries."""
    return ceil(seconds * _PER_SECOND - 0.3)


class IdleSelector(selectors.DefaultSelector):
    """Calls `on_idle` when its loop is about to sleep. If that returns true, the loop does not."""

    on_idle: Callable[[], bool]

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return super().select(0 if timeout != 0 and self.on_idle() else timeout)


class _Timer(asyncio.TimerHandle):
    rings: Future[None]

    def cancel(self) -> None:
        self.rings.cancel()
        super().cancel()


class NodeLoop(asyncio.SelectorEventLoop):
    """It has no thread, and moves only in `settle`. Work for other threads is done at once."""

    resolution = 0.0

    def __init__(self, time: FakeTime) -> None:
        self._time, selector = time, IdleSelector()
        selector.on_idle = lambda: self.stop() or True  # type: ignore[func-returns-value]
        super().__init__(selector)

    def time(self) -> float:
        return self._time.monotonic()

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        return self.call_later(when - self.time(), callback, *args, context=context)

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        def ring() -> None:
            if not handle.cancelled():
                callback(*args)

        handle = _Timer(self.time() + delay, callback, args, self)
        handle.rings = self._time.timer(max(delay, 0))
        handle.rings.add_done_callback(lambda _: self.is_closed() or self.call_soon(ring, context=context))
        return handle

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        return done_with(lambda: func(*args))

    def settle(self) -> None:
        """Run until nothing is left to do at this instant."""
        with outside_any_loop():
            self.run_forever()


@contextmanager
def outside_any_loop() -> Iterator[None]:
    """Lets an `async def` test or tasklet turn another loop."""
    outer = asyncio._get_running_loop()
    # From Python 3.14 on, a thread has one current task, and not one for each loop.
    if task := asyncio.current_task(outer) if outer else None:
        asyncio._leave_task(task.get_loop(), task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(outer)
        if task:
            asyncio._enter_task(task.get_loop(), task)


def done_with(work: Callable[[], Any]) -> asyncio.Future[Any]:
    future = asyncio.get_running_loop().create_future()
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future
