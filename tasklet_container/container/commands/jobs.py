"""Commands that show jobs, and that cancel, retry, suspend or delete them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import structs

from ...model.errors import InvalidInput, NotFound
from ...model.jobs import STATES, JobState, JobView
from ...store import listing, logs, steering, views
from ...store.database import Database
from ...store.listing import NEWEST, Selection
from ...store.transaction import Transaction
from .call import Call, Count, Id, command
from .explaining import explained
from .names import profile_named, tasklet_named
from .waiting import current

#: Jobs changed in one transaction, so that a million of them hold nothing else up.
STEP = 1000


@command("job")
async def job(call: Call, id: Id | None = None, unique: str | None = None, reveal: bool = False) -> JobView:
    """One job, by id or as the newest with a unique key. `reveal` gives its payload whole and unmasked."""
    if (id is None) == (unique is None):
        raise InvalidInput("Give a job's id or its unique key")
    if id is None and (id := await call.read(lambda db: listing.newest_with_key(db, unique or ""))) is None:
        raise NotFound(f"No job has the unique key {unique!r:.100}")
    return await current(call, id, reveal)


@command("jobs")
async def jobs(
    call: Call,
    profile: str | None = None,
    tasklet: str | None = None,
    states: tuple[JobState, ...] = STATES,
    queue: str | None = None,
    topic: str | None = None,
    batch: Id | None = None,
    actor: str | None = None,
    text: str | None = None,
    limit: Count = 20,
    before: Id = NEWEST,
) -> dict[str, Any]:
    """The newest jobs that match. `before` in the answer, if not null, asks for the next page."""
    selection = await _selection(call, Selection(profile, tasklet, states, queue, topic, batch, actor))
    following, now = None, call.node.engine.now()

    def find(db: Database) -> list[JobView]:
        nonlocal following
        if text:
            ids, following = listing.search(db, selection, text, limit, before)
        else:
            ids = listing.find(db, selection, limit + 1, before)
            following = ids[limit - 1] if len(ids) > limit else None
        return views.jobs(db, ids[:limit], now)

    return {"jobs": await explained(call, find), "before": following}


async def _selection(call: Call, selection: Selection, exact: bool = False) -> Selection:
    """Refuses names that match nothing, so that a typo is not taken for an empty list."""
    profile, name = selection.profile, selection.tasklet
    lanes = await call.read(listing.tallies) if profile or name else []
    if profile and not any(lane.profile == profile for _, lane, _ in lanes):
        await profile_named(call, profile)
    if name and profile and not set(name) & set("*?["):
        named = {
            lane.tasklet
            for _, lane, _ in lanes
            if lane.profile == profile and listing.matches(lane.tasklet, name)
        }
        if not named or (exact and len(named) > 1):
            return structs.replace(selection, tasklet=(await tasklet_named(call, profile, name)).tasklet.name)
    return selection


@command("runs")
async def runs(call: Call, id: Id) -> list[dict[str, Any]]:
    """Every attempt at a job, oldest first."""
    return await call.read(lambda db: views.runs(db, views.job(db, id, 0).id))


@command("log")
async def log(call: Call, id: Id, attempt: Id | None = None) -> str:
    """The whole log of one attempt; by default the latest."""
    return await call.read(lambda db: logs.whole(db, id, attempt or views.job(db, id, 0).attempts))


async def _each(
    call: Call,
    ids: list[int] | None,
    selection: Selection,
    everything: bool,
    change: Callable[[Transaction, list[int]], list[int]],
    oldest_first: bool = False,
) -> dict[str, Any]:
    """Apply `change` to the named jobs, or else to those selected when the command came."""
    if ids is None:
        if not (everything or selection.tasklet or selection.queue or selection.actor or selection.batch):
            raise InvalidInput("Name the jobs by ids, tasklet, queue, actor or batch, or give all")
        selection, ids = await _selection(call, selection, exact=True), []
        find = partial(listing.find, selection=selection, limit=20 * STEP)
        while page := await call.read(partial(find, before=ids[-1] if ids else NEWEST)):
            ids += page
    elif len(ids) == 1:
        await call.read(lambda db: views.job(db, ids[0], 0))
    ids.sort(reverse=not oldest_first)
    changed: list[int] = []
    for at in range(0, len(ids), STEP):
        changed += await call.step(partial(_apply, change, ids[at : at + STEP]))
    return {"count": len(changed), "ids": sorted(changed)[:STEP]}


def _apply(
    change: Callable[[Transaction, list[int]], list[int]], ids: list[int], tx: Transaction
) -> list[int]:
    return change(tx, ids)


@command("cancel")
async def cancel(
    call: Call,
    ids: list[Id] | None = None,
    profile: str | None = None,
    tasklet: str | None = None,
    queue: str | None = None,
    batch: Id | None = None,
    actor: str | None = None,
    all: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Queued jobs end at once, and running ones are asked to or, with `force`, made to."""
    selection = Selection(
        profile, tasklet, ("queued", "running"), queue, None, batch, actor, pinned=bool(tasklet)
    )
    why = f"cancelled by {call.asked_by}"
    return await _each(call, ids, selection, all, lambda tx, part: steering.cancel(tx, part, why, force))


@command("retry")
async def retry(
    call: Call,
    ids: list[Id] | None = None,
    profile: str | None = None,
    tasklet: str | None = None,
    queue: str | None = None,
    batch: Id | None = None,
    all: bool = False,
) -> dict[str, Any]:
    """Queue failed jobs again. A cancelled job is retried only by its id."""
    selection = Selection(profile, tasklet, ("failed",), queue, None, batch)
    answer = await _each(call, ids, selection, all, steering.retry, oldest_first=True)
    if ids and len(ids) == 1 and not answer["count"]:
        raise InvalidInput(_why_not(await current(call, ids[0])))
    return answer


def _why_not(job: JobView) -> str:
    if job.state not in ("failed", "cancelled"):
        return f"Job {job.id} is {job.state}; only a failed or cancelled job can be retried".replace(
            "is succ", "has succ"
        )
    if job.origin == "pinned":
        return f"Job {job.id} belonged to one host's start, stop or service; reload its plugin instead"
    if job.error and job.state == "cancelled" and not job.unique and not job.actor:
        return f"Job {job.id} was cancelled again: {job.error.message}"
    return f"Job {job.id} cannot be retried: its actor is gone, a newer job has its unique key, or its cause failed"


@command("delete")
async def delete(call: Call, ids: list[Id]) -> dict[str, Any]:
    """Remove jobs with their runs and logs. A running job must be cancelled first."""
    answer = await _each(call, ids, Selection(), False, steering.delete)
    if len(ids) == 1 and not answer["count"]:
        raise InvalidInput(f"Job {ids[0]} is running; cancel it first")
    return answer


@command("hold")
async def hold(call: Call, id: Id, held: bool = True) -> JobView:
    """Suspend one job, or resume it."""
    await call.step(lambda tx: steering.hold(tx, id, held))
    return await current(call, id)


@command("batches")
async def batches(call: Call, limit: Count = 20, before: Id = NEWEST) -> list[dict[str, Any]]:
    """The newest batches, with their counts."""
    return await call.read(lambda db: views.batches(db, listing.batches(db, limit, before)))


@command("batch.results")
async def batch_results(call: Call, id: Id) -> list[Any]:
    """For each item in the order given: its job's id, state and result."""
    return await call.read(lambda db: views.results(db, views.batch_jobs(db, id)))
