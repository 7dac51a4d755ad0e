"""Commands that wait for a job or a batch."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from typing import TypeVar

from ...model.jobs import JobView
from ...model.replies import BatchView, Followed, LogPage
from ...store import logs, views
from ...store.database import Database, StoreAway
from ..tasks import within
from .call import Call, Id, Timeout
from .explaining import explained
from .permissions import EVERY_ROLE
from .run_waits import as_a_wait, obstacles_to
from .table import command

T = TypeVar("T")
_CHECKED_OF_A_BATCH = 400
_READ_AGAIN_AFTER = 0.2


def _deadline(call: Call, timeout: float | None) -> float:
    return inf if timeout is None else call.parts.clock.monotonic() + timeout


async def _through_outages(call: Call, read: Callable[[], Awaitable[T]], deadline: float) -> T:
    """A wait outlasts a restart of the database, unless its own time is up first."""
    while True:
        try:
            return await read()
        except StoreAway:
            if call.parts.clock.monotonic() >= deadline:
                raise
            await asyncio.sleep(_READ_AGAIN_AFTER)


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

    read, deadline = partial(explained, call, look), _deadline(call, timeout if seen else 0)
    with call.node.watchers.change_of(id) as future:
        [job] = await _through_outages(call, read, deadline)
        if not (page["text"] or page["more"] or job.finished_at) and _mark(job) == seen:
            obstacles = await obstacles_to(call, timeout, lambda db: [id])
            await as_a_wait(call, partial(within, future, timeout), timeout, obstacles)
            [job] = await _through_outages(call, read, _deadline(call, timeout))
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
    read, deadline = partial(call.read, lambda db: views.batch(db, id)), _deadline(call, timeout)
    while True:
        with call.node.watchers.change_of(id) as future:
            found = await _through_outages(call, read, deadline)
            left = None if timeout is None else deadline - call.parts.clock.monotonic()
            if found["done"] == found["total"] or (left is not None and left <= 0):
                return found
            await within(future, left)
            if call.store.is_shared:  # There, any node's commit ends the wait above.
                await asyncio.sleep(0.02)
