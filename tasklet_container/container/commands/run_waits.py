"""A command that waits on behalf of a run. The run gives up its pool slot meanwhile, and wakes on a stop."""

import asyncio
import resource
from collections.abc import Callable, Collection, Coroutine
from functools import partial
from typing import Any, TypeVar

from ...core.waits import Obstacles, Wait, read_obstacles
from ...model.errors import InvalidInput
from ...model.signals import Cancelled
from ...store.database import Database
from ..tasks import settle, within
from .call import Call

T = TypeVar("T")
#: A run that waits holds a thread of its host, and a connection. Other things need descriptors too.
MOST_WAITING = min(2000, resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4)


async def obstacles_to(
    call: Call, timeout: float | None, jobs: Callable[[Database], Collection[int]]
) -> Obstacles:
    """Reads nothing unless a run is about to wait."""
    if timeout == 0 or (run := call.run) is None:
        return Obstacles()
    caller = run.job
    return await call.read(lambda db: read_obstacles(db, jobs(db), caller))


async def as_a_wait(
    call: Call, waiting: Callable[[], Coroutine[Any, Any, T]], timeout: float | None, obstacles: Obstacles
) -> T:
    """The result of `waiting`, which must heed the timeout itself. Refuses a wait that could never end."""
    if timeout == 0 or (run := call.run) is None or obstacles.are_gone:
        return await waiting()
    runs, now = call.parts.runs, call.parts.clock.monotonic
    if run.stop:
        raise Cancelled
    if len(runs.waits) >= MOST_WAITING:
        raise InvalidInput(
            f"Runs have {MOST_WAITING} waits for jobs, which is the limit; wait for a batch, or use after="
        )
    stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    wait = Wait(run, timeout is not None, obstacles, call.parts.tasklets, partial(settle, stopped, None))
    runs.begin_wait(wait)
    call.store.ask_for_round()

    async def wait_then_resume() -> T:
        began, result = now(), await waiting()
        has_slot: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        runs.ask_for_slot(wait, partial(settle, has_slot, None), now())
        call.store.ask_for_round()
        await within(has_slot, timeout and began + timeout - now())
        return result

    task = asyncio.create_task(wait_then_resume())
    stopped.add_done_callback(lambda _: task.cancel())
    try:
        return await task
    except asyncio.CancelledError:
        if stopped.done():
            raise Cancelled from None
        raise
    finally:
        runs.end_wait(wait)


async def pause(call: Call, future: asyncio.Future[Any], timeout: float | None) -> bool:
    """Wait for something other than a job. Returns whether it came in time."""
    return await as_a_wait(call, partial(within, future, timeout), timeout, Obstacles())
