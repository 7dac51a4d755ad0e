"""Commands that wait for a job or a batch."""

import asyncio
from functools import partial

from ...model.jobs import JobView
from ...model.replies import BatchView, Followed, LogPage
from ...store import logs, views
from ...store.database import Database
from ..tasks import within
from .call import Call, Id, Timeout
from .deadline import Deadline
from .explaining import explained
from .permissions import EVERY_ROLE
from .run_waits import as_a_wait, obstacles_to
from .table import command

_CHECKED_OF_A_BATCH = 400


async def finished(call: Call, job: int, timeout: float | None, is_new: bool = False) -> JobView:
    """The job once it has finished, or as it stands when the time is up."""
    if timeout != 0:
        with call.node.watchers.finish_of(job, is_new) as future:
            if await within(future, timeout):
                view: JobView | None = future.result()
                if view is None:
                    raise views.no_such_job(job)
                if not call.masks_secrets:
                    return view
    return await current(call, job)


async def current(call: Call, job: int) -> JobView:
    now = call.store.now()
    return (await explained(call, lambda db: [views.outcome(db, job, now, call.masks_secrets)]))[0]


@command("wait", EVERY_ROLE)
async def wait(call: Call, id: Id, timeout: Timeout = None) -> JobView:
    """The job once it has finished, or as it stands when the time is up."""
    obstacles = await obstacles_to(call, timeout, lambda db: [id])
    return await as_a_wait(call, partial(finished, call, id, timeout), timeout, obstacles)


@command("follow", EVERY_ROLE)
async def follow(
    call: Call, id: Id, attempt: Id = 1, position: Id = 0, seen: str | None = None, timeout: Timeout = 30
) -> Followed:
    """The job and its next stretch of log, as soon as either differs from what the last answer had."""
    now = call.store.now
    page, next_attempt = LogPage(text="", position=position, more=False), attempt

    def look(db: Database) -> list[JobView]:
        nonlocal page, next_attempt
        view = views.outcome(db, id, now(), call.masks_secrets)
        page, next_attempt = logs.read(db, id, attempt, position), attempt
        if not page["more"] and attempt < view.attempts:
            page, next_attempt = page | {"position": 0, "more": True}, attempt + 1
        return [view]

    with call.node.watchers.change_of(id) as future:
        [job] = await explained(call, look)
        if not (page["text"] or page["more"] or job.finished_at) and _mark(job) == seen:
            obstacles = await obstacles_to(call, timeout, lambda db: [id])
            await as_a_wait(call, partial(within, future, timeout), timeout, obstacles)
            [job] = await explained(call, look)
    done = bool(job.finished_at) and not page["more"]
    return {"job": job, "seen": _mark(job), "done": done, **page, "attempt": next_attempt}


def _mark(job: JobView) -> str:
    return f"{job.state} {job.attempts} {job.cancel_requested} {hash(job.progress)}"


@command("batch", EVERY_ROLE)
async def batch(call: Call, id: Id, timeout: Timeout = 0) -> BatchView:
    """A batch's counts: at once, or, given a timeout or null, once its jobs have finished."""
    obstacles = await obstacles_to(call, timeout, lambda db: [id, *_some_unfinished(db, id)])
    return await as_a_wait(call, partial(_batch_finished, call, id, timeout), timeout, obstacles)


def _some_unfinished(db: Database, batch: int) -> list[int]:
    return sorted(views.unfinished(db, views.batch_jobs(db, batch)))[-_CHECKED_OF_A_BATCH:]


async def _batch_finished(call: Call, id: int, timeout: float | None) -> BatchView:
    deadline = Deadline(call, timeout)
    while True:
        with call.node.watchers.change_of(id) as future:
            found = await deadline.read(lambda db: views.batch(db, id))
            if found["done"] == found["total"] or deadline.has_passed:
                return found
            await within(future, deadline.left)
            if call.store.is_shared:  # There, any node's commit ends the wait above.
                await asyncio.sleep(0.02)
