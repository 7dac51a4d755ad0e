"""Small helpers for work on the event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from itertools import count
from math import ceil, inf
from subprocess import Popen
from threading import Thread
from typing import Any, TypeVar

from ..model.policy import backoff

T = TypeVar("T")
_running: set[asyncio.Task[Any]] = set()


def spawn(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that is not collected while it runs, and whose failure is logged."""
    task = asyncio.create_task(coroutine, name=getattr(coroutine, "__qualname__", None))
    _running.add(task)
    task.add_done_callback(_finished)
    return task


def _finished(task: asyncio.Task[Any]) -> None:
    _running.discard(task)
    if not task.cancelled() and (error := task.exception()):
        report(error, task.get_name())


def report(error: BaseException, what: str) -> None:
    """A container logs it and shows it in `status`. A sandbox fails its test."""
    context = {"message": f"Internal error in {what}", "exception": error}
    asyncio.get_running_loop().call_exception_handler(context)


async def keep_going(work: Callable[[], Awaitable[None]], what: str) -> None:
    """For work that lasts as long as a container or a plugin: where it raises, it is started again."""
    for failures in count():
        try:
            await work()
            break
        except Exception as error:
            report(error, what)
        await asyncio.sleep(backoff(1.0, failures, longest=60.0))


def settle(future: asyncio.Future[T], value: T) -> None:
    if not future.done():
        future.set_result(value)


async def within(future: asyncio.Future[Any], timeout: float | None) -> bool:
    """Whether it was done in time. It is not cancelled either way."""
    if future.done():
        return True
    woken: asyncio.Future[object] = future.get_loop().create_future()
    future.add_done_callback(wake := partial(settle, woken))
    timer = None if timeout is None else _later(timeout + _resolution(), wake, None)
    try:
        await woken
    finally:
        future.remove_done_callback(wake)
        if timer:
            timer.cancel()
    return future.done()


def _resolution() -> float:
    """The step of the event loop's clock. A sandbox's loop names its own, and uvloop's is a millisecond."""
    return getattr(asyncio.get_running_loop(), "resolution", 0.001)


def _later(delay: float, callback: Callable[..., object], *args: object) -> asyncio.TimerHandle:
    """uvloop would round to the nearest step, and so ring early half of the time."""
    delay, step = min(max(delay, 0), 1e10), _resolution()
    return asyncio.get_running_loop().call_later(
        ceil(delay / step) * step if step else delay, callback, *args
    )


def on_a_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """For work that may block for long, and so must not wait for, or use up, a pool's threads."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def fail(error: Exception) -> None:
        if not future.done():
            future.set_exception(error)

    def do() -> None:
        try:
            call_back(loop, settle, future, work())
        except Exception as error:
            call_back(loop, fail, error)

    started(do, "waiting")
    return future


def on_exit(process: Popen[bytes]) -> asyncio.Future[int]:
    """Its exit, not the end of its output, tells of its death: a forked child holds the output open."""
    return on_a_thread(process.wait)


def call_back(loop: asyncio.AbstractEventLoop, callback: Callable[..., None], *args: Any) -> None:
    """From another thread."""
    try:  # noqa: SIM105 (`suppress` would hold the GIL while the woken loop waits for it)
        loop.call_soon_threadsafe(callback, *args)
    except RuntimeError:  # The loop has closed.
        pass


def started(target: Callable[[], None], name: str) -> Thread:
    thread = Thread(target=target, name=name, daemon=True)
    thread.start()
    return thread


class Pulse:
    """Wakes all who wait for something to change."""

    def __init__(self) -> None:
        self._next: asyncio.Future[None] | None = None

    def fire(self) -> None:
        if self._next:
            self._next.set_result(None)
            self._next = None

    def next(self) -> asyncio.Future[None]:
        self._next = self._next or asyncio.get_running_loop().create_future()
        return self._next

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        loop = asyncio.get_running_loop()
        deadline = None if timeout is None else loop.time() + timeout
        while not condition():
            if not await within(self.next(), None if deadline is None else deadline - loop.time()):
                return bool(condition())
        return True


class Alarm:
    """One timer that can be moved."""

    def __init__(self, ring: Callable[[], object]) -> None:
        self._ring = ring
        self._handle: asyncio.TimerHandle | None = None

    def set(self, delay: float | None) -> None:
        """None, or an endless delay, clears it."""
        if self._handle:
            self._handle.cancel()
            self._handle = None
        if delay is not None and delay < inf:
            self._handle = _later(delay, self._rung)

    def _rung(self) -> None:
        self._handle = None
        self._ring()
