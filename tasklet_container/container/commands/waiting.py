"""Commands that wait for a job or a batch."""

import asyncio
from time import monotonic
from typing import Any

from ...model.errors import InvalidInput
from ...model.jobs import JobView
from ...model.signals import Cancelled
from ...store import logs, views
from ...store.database import Database
from ..tasks import within
from .call import Call, Id, Timeout, command
from .deadlocks import declared_wait
from .explaining import explained

#: Each run that waits holds a thread of its host.
MOST_WAITING = 2000
_CHECKED_OF_A_BATCH = 400


async def outwait(call: Call, future: asyncio.Future[Any], timeout: float | None) -> bool:
    """Whether it came in time. A run that waits gives up its pool slot meanwhile, and wakes on cancel."""
    node = call.node
    if timeout == 0 or not call.caller or (host := node.supervisor.host_of(call.caller)) is None:
        return await within(future, timeout)
    if call.caller in host.halts:
        raise Cancelled
    if len(host.turns) > MOST_WAITING:
        raise InvalidInput(
            f"Over {MOST_WAITING} runs of this plugin wait for other jobs; use after= in place of waiting"
        )
    turn = host.runs[call.caller][2]
    if turn.pool and not turn.waits:
        turn.pool.used -= 1
    turn.waits.append(future)
    node.engine.poke()
    try:
        await within(future, timeout)
    finally:
        turn.waits.remove(future)
        if turn.pool and not turn.waits:
            turn.pool.used += 1
    if future.cancelled():
        raise Cancelled
    return future.done()


async def finished(call: Call, job: int, timeout: float | None, is_new: bool = False) -> JobView:
    """The job once it has finished, or as it stands when the time is up."""
    if timeout != 0:
        with call.node.waits.finish(job, is_new) as future:
            if await outwait(call, future, timeout):
                view: JobView | None = future.result()
                if view is None:
                    raise views.no_such_job(job)
                return view
    return await current(call, job)


async def current(call: Call, job: int) -> JobView:
    now = call.node.engine.now()
    return (await explained(call, lambda db: [views.outcome(db, job, now)]))[0]


@command("wait")
async def wait(call: Call, id: Id, timeout: Timeout = None) -> JobView:
    """The job once it has finished, or as it stands when the time is up."""
    with declared_wait(call, timeout) as check:
        if check:
            await call.read(lambda db: check(db, [id]))
        return await finished(call, id, timeout)


@command("follow")
async def follow(
    call: Call, id: Id, attempt: Id = 1, position: Id = 0, seen: str | None = None, timeout: Timeout = 30
) -> dict[str, Any]:
    """The job and its next stretch of log, as soon as either differs from what the last answer had."""
    now = call.node.engine.now
    page: dict[str, Any] = {}

    def look(db: Database) -> list[JobView]:
        view = views.outcome(db, id, now())
        page.update(logs.read(db, id, attempt, position), attempt=attempt)
        if not page["more"] and attempt < view.attempts:
            page.update(attempt=attempt + 1, position=0, more=True)
        return [view]

    with call.node.waits.change(id) as future:
        [job] = await explained(call, look)
        if (
            not (page["text"] or page["more"] or job.finished_at)
            and _mark(job) == seen
            and await outwait(call, future, timeout)
        ):
            [job] = await explained(call, look)
    done = bool(job.finished_at) and not page["more"]
    return {"job": job, "seen": _mark(job), "done": done, **page}


def _mark(job: JobView) -> str:
    return f"{job.state} {job.attempts} {job.cancel_requested} {hash(job.progress)}"


@command("batch")
async def batch(call: Call, id: Id, timeout: Timeout = 0) -> dict[str, Any]:
    """A batch's counts: at once, or, given a timeout or null, once its jobs have finished."""
    with declared_wait(call, timeout) as check:
        if check:
            await call.read(lambda db: check(db, [id, *views.batch_jobs(db, id)[-_CHECKED_OF_A_BATCH:]]))
        return await _batch_finished(call, id, None if timeout is None else monotonic() + timeout)


async def _batch_finished(call: Call, id: int, deadline: float | None) -> dict[str, Any]:
    watched = id
    while True:
        with call.node.waits.change(watched) as future:
            found = await call.read(lambda db: views.batch(db, id))
            left = None if deadline is None else deadline - monotonic()
            if found["done"] == found["total"] or (left is not None and left <= 0):
                return found
            # Once its own jobs are done, it still waits for those that it shares with earlier submits.
            shared = found["shared"]
            following = shared[0] if found["total"] - found["done"] == len(shared) else id
            if following == watched:
                await outwait(call, future, left)
                await asyncio.sleep(0.02 * call.node.engine.shared)  # Any node's commit wakes it there.
            watched = following
