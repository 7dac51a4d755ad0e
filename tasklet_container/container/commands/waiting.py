"""Commands that wait for a job or a batch."""

import asyncio
from time import monotonic
from typing import Any

from ...model.errors import InvalidInput
from ...model.jobs import JobView
from ...model.signals import Cancelled
from ...store import blocking, logs, views
from ...store.database import Database
from ..tasks import within
from .call import Call, Id, Timeout, command
from .explaining import explained

#: Each run that waits holds a thread of its host.
MOST_WAITING = 2000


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


def refuse_endless_wait(call: Call, db: Database, jobs: list[int]) -> None:
    """Runs off the event loop, so it only looks things up."""
    node, caller = call.node, call.caller
    host = node.supervisor.host_of(caller)
    if not (caller and host and (run := host.runs.get(caller))):
        return
    tasklet, profile = run[1].tasklet, run[1].profile
    mine = views.jobs(db, [caller], 0)
    for job in views.jobs(db, blocking.with_obstacles(db, jobs), 0):
        why = None
        same_plugin = job.profile == profile and (job.tasklet or "").startswith(f"{tasklet.plugin}.")
        if job.id == caller:
            why = "is that run itself" if caller in jobs else "waits for that run's lock, actor or end"
        elif job.state != "queued" or not same_plugin:
            continue
        elif host.state == "starting" and (job.actor == host.actor if host.role != "alone" else False):
            why = "cannot start before the plugin's start-up has ended"
        elif job.tasklet == tasklet.name and tasklet.concurrency == 1:
            why = "is of the same tasklet, which has concurrency=1"
        elif job.tasklet == tasklet.name and {job.origin, *(each.origin for each in mine)} == {
            "demand",
            "schedule",
        }:
            why = "is of the same tasklet, whose scheduled runs and runs by hand do not overlap"
        if why:
            raise InvalidInput(f"Job {caller} would wait for ever: the job that it waits for {why}")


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


async def current(call: Call, job: int, reveal: bool = False) -> JobView:
    now = call.node.engine.now()
    return (await explained(call, lambda db: [views.job(db, job, now, reveal)]))[0]


@command("wait")
async def wait(call: Call, id: Id, timeout: Timeout = None) -> JobView:
    """The job once it has finished, or as it stands when the time is up."""
    if call.caller:
        await call.read(lambda db: refuse_endless_wait(call, db, [id]))
    return await finished(call, id, timeout)


@command("follow")
async def follow(
    call: Call, id: Id, attempt: Id = 1, position: Id = 0, seen: str | None = None, timeout: Timeout = 30
) -> dict[str, Any]:
    """The job and its next stretch of log, as soon as either differs from what the last answer had."""
    now = call.node.engine.now
    page: dict[str, Any] = {}

    def look(db: Database) -> list[JobView]:
        view = views.job(db, id, now())
        page.update(logs.read(db, id, attempt, position), attempt=attempt)
        if not page["more"] and attempt < view.attempts:
            page.update(attempt=attempt + 1, position=0, more=True)
        return [view]

    with call.node.waits.change(id) as future:
        [job] = await explained(call, look)
        if (
            not (page["text"] or page["more"] or job.finished_at)
            and _mark(job) == seen
            and await within(future, timeout)
        ):
            [job] = await explained(call, look)
    done = bool(job.finished_at) and not page["more"]
    return {"job": job, "seen": _mark(job), "done": done, **page}


def _mark(job: JobView) -> str:
    return f"{job.state} {job.attempts} {job.cancel_requested} {hash(job.progress)}"


@command("batch")
async def batch(call: Call, id: Id, timeout: Timeout = 0) -> dict[str, Any]:
    """A batch's counts: at once, or, given a timeout or null, once its jobs have finished."""
    deadline = None if timeout is None else monotonic() + timeout
    if call.caller and timeout != 0:
        await call.read(lambda db: refuse_endless_wait(call, db, views.batch_jobs(db, id)[:100]))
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
