"""Commands that show jobs, and that cancel, retry, suspend or delete them."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta, structs

from ...model.errors import InvalidInput
from ...model.jobs import STATES, JobState, JobView
from ...model.replies import BatchView, Changed, JobPage, RunView
from ...store import events, flows, job_control, listing, logs, search, views
from ...store.database import Database
from ...store.listing import NEWEST, Selection
from ...store.transaction import Transaction
from .call import Call, Count, Id
from .explaining import explained
from .names import profile_named, tasklet_named
from .permissions import EVERY_ROLE, ONLY_FILTERS, OPERATORS, READERS, SUBMITTERS
from .table import command
from .waiting import current

#: Jobs changed in one transaction, so that a million of them hold nothing else up.
STEP = 1000


@command("job", EVERY_ROLE, names=ONLY_FILTERS)
async def job(
    call: Call,
    id: Id | None = None,
    unique: str | None = None,
    profile: str | None = None,
    tasklet: str | None = None,
    queue: str | None = None,
    actor: str | None = None,
    reveal: bool = False,
) -> JobView:
    """One job, by id or as the newest with a unique key. `reveal` leaves its payload unmasked.

    Where several tasklets or queues use the key, the other parameters say whose is meant.
    """
    if (id is None) == (unique is None):
        raise InvalidInput("Give a job's id or its unique key")
    if id is None:
        among = Selection(profile, tasklet, queue=queue, actor=actor, reach=call.reach)
        id = await call.read(lambda db: listing.newest_with_key(db, unique or "", among))
    found, now = id, call.store.now()
    return (await explained(call, lambda db: [views.job(db, found, now, reveal and not call.masks_secrets)]))[
        0
    ]


@command("jobs", EVERY_ROLE, names=ONLY_FILTERS)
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
    among: Annotated[list[Id], Meta(max_length=100)] | None = None,
) -> JobPage:
    """The newest jobs that match. `before` in the answer, if not null, asks for the next page."""
    selection = Selection(profile, tasklet, states, queue, topic, batch, actor)
    selection, now = await _selection(call, selection), call.store.now()
    found = search.Found([], None, 0)

    def find(db: Database) -> list[JobView]:
        nonlocal found
        found = search.page(db, selection, text, limit, before, among)
        return views.jobs(db, found.ids, now)

    return {"jobs": await explained(call, find), "before": found.stopped_at, "too_large": found.too_large}


@command("jobs.count", EVERY_ROLE, names=ONLY_FILTERS)
async def count_jobs(
    call: Call,
    profile: str | None = None,
    tasklet: str | None = None,
    states: tuple[JobState, ...] = STATES,
    queue: str | None = None,
    batch: Id | None = None,
    actor: str | None = None,
    text: str | None = None,
) -> dict[str, Any]:
    """How many jobs `cancel` or `retry` would select. Pass them `before` to spare jobs that come later."""
    selection = Selection(profile, tasklet, states, queue, None, batch, actor, pinned=bool(tasklet))
    ids = await _selected(call, selection, True, text, NEWEST)
    return {"count": len(ids), "before": max(ids, default=0) + 1}


@command("failures", READERS)
async def failures(call: Call, limit: Count = 5) -> list[JobView]:
    """The failed jobs that ended last, the latest first."""
    selection, now = Selection(reach=call.reach), call.store.now()
    found = await call.read(lambda db: views.jobs(db, listing.latest_failures(db, selection, limit), now))
    return sorted(found, key=lambda job: job.finished_at or "", reverse=True)


async def _selection(call: Call, selection: Selection, exact: bool = False) -> Selection:
    """Refuses names that match nothing, so that a typo is not taken for an empty list."""
    selection = structs.replace(selection, reach=call.reach)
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


@command("runs", EVERY_ROLE)
async def runs(call: Call, id: Id) -> list[RunView]:
    """Every attempt at a job, oldest first."""
    return await call.read(lambda db: views.runs(db, id))


@command("log", EVERY_ROLE)
async def log(call: Call, id: Id, attempt: Id | None = None) -> str:
    """The whole log of one attempt; by default the latest."""
    latest = await call.read(lambda db: views.attempts(db, id))
    return await call.read(lambda db: logs.whole(db, id, attempt or latest))


async def _each(
    call: Call,
    ids: list[int] | None,
    select: Callable[[], Awaitable[list[int]]] | None,
    change: Callable[[Transaction, list[int]], list[int]],
    oldest_first: bool = False,
    refusal: Callable[[Transaction, int], str] | None = None,
    counts_running: bool = False,
) -> Changed:
    """Apply `change` to the named jobs, or else to those selected when the command first came.

    Where one job is named and stays as it is, `refusal` says why. `counts_running` adds to the answer how
    many of the changed jobs still run.
    """
    only = ids[0] if ids and len(ids) == 1 else None
    found = await select() if select and ids is None else ids or []
    found, sign = sorted(set(found), reverse=not oldest_first), 1 if oldest_first else -1

    def step(part: list[int], tx: Transaction, so_far: dict[str, Any]) -> dict[str, Any]:
        last = so_far["last"]
        part = [job for job in part if job <= so_far["newest"] and (last is None or (job - last) * sign > 0)]
        if not part:
            return so_far
        changed = change(tx, part)
        if only is not None and not changed:
            views.attempts(tx.db, only)
            if refusal:
                raise InvalidInput(refusal(tx, only))
        if counts_running:
            so_far = so_far | {"running": so_far["running"] + job_control.count_running(tx, changed)}
        listed = sorted(so_far["ids"] + changed)[:STEP]
        return so_far | {"last": part[-1], "count": so_far["count"] + len(changed), "ids": listed}

    done: dict[str, Any] = {"newest": max(found, default=0), "last": None, "count": 0, "ids": []}
    done |= {"running": 0} if counts_running else {}
    for at in range(0, len(found) or 1, STEP):
        done = await call.advance(partial(step, found[at : at + STEP]), done)
    answer = Changed(count=done["count"], ids=done["ids"])
    return answer | {"running": done["running"]} if "running" in done else answer


async def _selected(
    call: Call, selection: Selection, everything: bool, text: str | None, before: int | None
) -> list[int]:
    if not (everything or selection.tasklet or selection.queue or selection.actor or selection.batch):
        raise InvalidInput("Name the jobs by ids, tasklet, queue, actor or batch, or give all")
    if batch := selection.batch:
        await call.read(lambda db: views.batch(db, batch))
    ids: list[int] = []
    selection = await _selection(call, selection, exact=True)
    while before is not None:
        found = await call.read(
            partial(search.page, selection=selection, text=text, limit=20 * STEP, before=before)
        )
        ids += found.ids
        before = found.stopped_at
    return ids


@command("cancel", SUBMITTERS, names=ONLY_FILTERS)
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
    states: tuple[Literal["queued", "running"], ...] = ("queued", "running"),
    text: str | None = None,
    before: Id = NEWEST,
) -> Changed:
    """Queued jobs end at once, and running ones are asked to or, with `force`, made to."""
    selection = Selection(profile, tasklet, states, queue, None, batch, actor, pinned=bool(tasklet))
    select = partial(_selected, call, selection, all, text, before)
    change = partial(job_control.cancel, why=f"cancelled by {call.asked_by}", force=force, reach=call.reach)
    return await _each(call, ids, select, change, counts_running=True)


@command("retry", OPERATORS, names=ONLY_FILTERS)
async def retry(
    call: Call,
    ids: list[Id] | None = None,
    profile: str | None = None,
    tasklet: str | None = None,
    queue: str | None = None,
    batch: Id | None = None,
    all: bool = False,
    actor: str | None = None,
    text: str | None = None,
    before: Id = NEWEST,
    followers: bool = False,
    from_step: str | None = None,
) -> Changed:
    """Queue failed jobs again. A cancelled job is retried by its id, or with `followers` of its cause."""
    if from_step is not None and len(ids or ()) != 1:
        raise InvalidInput("from_step is for one flow; name that by its id")
    selection, reach = Selection(profile, tasklet, ("failed",), queue, None, batch, actor), call.reach

    def queue_again(tx: Transaction, part: list[int]) -> list[int]:
        if from_step is not None:  # A refusal of the retry takes this back.
            flows.forget_from(tx, part[0], from_step)
        return job_control.retry(tx, part, events.is_quiet(tx, call.caller), followers, reach)

    return await _each(
        call, ids, partial(_selected, call, selection, all, text, before), queue_again, oldest_first=True,
        refusal=lambda tx, job: f"Job {job} cannot be retried: {job_control.why_not_retried(tx, job)}",
    )  # fmt: skip


@command("delete", OPERATORS)
async def delete(call: Call, ids: list[Id]) -> Changed:
    """Remove jobs with their runs and logs. A running job must be cancelled first."""
    return await _each(
        call, ids, None, job_control.delete,
        refusal=lambda tx, job: f"Job {job} is running; cancel it first",
    )  # fmt: skip


@command("hold", OPERATORS)
async def hold(call: Call, id: Id, held: bool = True) -> JobView:
    """Suspend one job, or resume it."""
    await call.write(lambda tx: job_control.hold(tx, id, held))
    return await current(call, id)


@command("batches", READERS)
async def batches(call: Call, limit: Count = 20, before: Id = NEWEST) -> list[BatchView]:
    """The newest batches, with their counts."""
    return await call.read(lambda db: views.batches(db, listing.batches(db, limit, before, call.reach)))


@command("batch.jobs", EVERY_ROLE)
async def batch_jobs(call: Call, id: Id) -> list[tuple[int, bool]]:
    """For each item in the order given: its job's id, and whether its unique key was taken."""
    return await call.read(lambda db: views.batch_items(db, id))


@command("batch.results", EVERY_ROLE)
async def batch_results(call: Call, id: Id) -> list[Any]:
    """For each item in the order given: its job's id, state and result."""
    jobs = await call.read(lambda db: views.batch_jobs(db, id))
    if call.reach.only_by:  # Through a unique key, a batch can share a job that someone else submitted.
        await call.require_jobs(jobs)
    reach = call.reach

    def read(db: Database) -> list[Any]:
        # A tasklet of another profile may once have read the queue. Its jobs are shown as gone.
        shown = set(reach.in_profiles(db, jobs))
        found = views.results(db, jobs, call.masks_secrets)
        return [each if each[0] in shown else (each[0], None, None) for each in found]

    return await call.read(read)
