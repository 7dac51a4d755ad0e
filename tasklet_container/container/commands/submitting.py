"""Commands that add jobs."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Raw

from ...core.new_jobs import NO_OPTIONS, JobMaker
from ...core.tasklets import LoadedTasklet
from ...core.waits import Obstacles, Wait, read_obstacles
from ...model.encoding import check_name, exact_decoder
from ...model.errors import InvalidInput, NotFound, Unavailable, did_you_mean
from ...model.job_options import JobOptions
from ...model.jobs import JobView
from ...model.replies import Added, AddedBatch
from ...model.reporting import return_code
from ...model.tasklets import BUILT_IN_EVENTS
from ...store import endings, events, inbox, intake, logs, receipts
from ...store.catalog import Lane
from ...store.transaction import Transaction
from .call import Call, EntryId, Timeout
from .names import tasklet_named
from .permissions import SUBMITTERS
from .run_waits import as_a_wait, obstacles_to
from .table import command
from .upkeep import keep_pace_with_archive
from .waiting import finished

#: A batch of this many bytes or more is checked off the event loop.
_LARGE_BATCH = 600
_RENEW_RECEIPT_EVERY = receipts.KEPT_FOR / 4


#: Keyword arguments, or positional ones, keyword ones and options.
Item = dict[str, Any] | tuple[list[Any], dict[str, Any], JobOptions]


async def prepare_batch(
    call: Call, options: JobOptions, items: Raw, make: Callable[[Raw], list[intake.NewJob]]
) -> list[intake.NewJob]:
    """All that comes before a batch's write, be it of a tasklet, a queue or a flow."""
    if options.unique is not None:
        raise InvalidInput("With one unique key, a batch would be one job; give each item a key of its own")
    jobs = make(items) if len(items) < _LARGE_BATCH else await asyncio.to_thread(make, items)
    if call.token:
        await _require_causes(call, jobs)
    await keep_pace_with_archive(call, len(jobs))
    return jobs


def jobs_of(maker: JobMaker, items: Raw) -> list[intake.NewJob]:
    made = []
    for item in decode_list(items, list[Item]):
        try:
            made.append(maker.job((), item) if isinstance(item, dict) else maker.job(*item))
        except InvalidInput as error:
            raise type(error)(f"Item {len(made)}: {error}. Nothing was submitted.") from None
    return made


def decode_list(items: Raw, shape: Any) -> Any:
    try:
        return exact_decoder(shape)(items)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"items: {str(error)[:300]}") from None


def add_one(call: Call, tx: Transaction, job: intake.NewJob) -> Added:
    added = intake.add(tx, [job], call.asked_by, events.is_quiet(tx, call.caller))
    endings.cancel_queued(tx, added.doomed)
    return {"id": added.ids[0], "duplicate": bool(added.borrowed)}


def add_batch(call: Call, tx: Transaction, lane: Lane, jobs: list[intake.NewJob]) -> AddedBatch:
    batch, added = intake.add_batch(tx, lane, jobs, call.asked_by, events.is_quiet(tx, call.caller))
    endings.cancel_queued(tx, added.doomed)
    return {"id": batch, "items": len(jobs), "duplicates": len(added.borrowed)}


async def _require_causes(call: Call, jobs: list[intake.NewJob]) -> None:
    ties = {job.ties for job in jobs if job.ties}
    await call.require_jobs({cause for each in ties for cause in (*each.after, *each.after_finished)})


async def _submit(
    call: Call,
    maker: JobMaker,
    job: intake.NewJob,
    wait: bool,
    timeout: float | None,
    entry: str | None = None,
) -> Any:
    if call.token:
        await _require_causes(call, [job])
    run = call.run if wait and timeout != 0 else None
    graph, tasklets = run and call.parts.runs.wait_graph(), call.parts.tasklets
    ended: list[int] | None = None
    obstacles = Obstacles()

    def add(tx: Transaction) -> Added:
        nonlocal ended, obstacles
        maker.admit(tx, 1)
        answer, ended = add_one(call, tx, job), tx.finished
        if entry:
            inbox.record_submit(tx.db, entry, answer["id"])
        if run and graph:  # Refused here, a wait that could never end leaves no job behind.
            obstacles = read_obstacles(tx.db, [answer["id"]], run.job)
            graph.refuse_if_endless(Wait(run, timeout is not None, obstacles, tasklets))
        return answer

    if not wait:
        return await call.write(add, is_plain_submit=job.is_independent)
    # The job runs while its commit is being synced. The answer waits for both.
    on_disk = asyncio.get_running_loop().create_future()
    answer = await call.write(add, must_sync=False, on_disk=on_disk, is_plain_submit=job.is_independent)
    if answer["duplicate"] and call.reach.only_by:  # Someone else may have submitted that job.
        await call.require_jobs([answer["id"]])
    if ended is None:  # This is a resend.
        obstacles = await obstacles_to(call, timeout, lambda db: [answer["id"]])
    is_new = ended is not None and not answer["duplicate"] and answer["id"] not in ended
    view = await as_a_wait(call, partial(_wait_for_own, call, answer, timeout, is_new), timeout, obstacles)
    if trouble := await on_disk:
        raise trouble
    return view


async def _wait_for_own(call: Call, answer: Added, timeout: float | None, is_new: bool) -> JobView:
    # However long the wait, a resend must still find its receipt.
    while timeout is None or timeout > _RENEW_RECEIPT_EVERY:
        if (view := await finished(call, answer["id"], _RENEW_RECEIPT_EVERY, is_new)).finished_at:
            return view
        with suppress(Unavailable):
            await call.advance(lambda tx, kept: kept, answer)
        timeout, is_new = timeout and timeout - _RENEW_RECEIPT_EVERY, False
    return await finished(call, answer["id"], timeout, is_new)


@command("submit", SUBMITTERS, audit="never")
async def submit(
    call: Call,
    tasklet: str,
    profile: str = "default",
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
    words: list[str] | None = None,
    cwd: str | None = None,
    options: JobOptions = NO_OPTIONS,
    actor: str | None = None,
    wait: bool = False,
    timeout: Timeout = None,
    entry: EntryId | None = None,
) -> Any:
    """Add a job. `words` are a command line's `ARG ... NAME=VALUE ...`. `wait` waits for it too."""
    loaded = await tasklet_named(call, profile, tasklet)
    maker = call.job_maker(loaded, options, actor, cwd)
    job = maker.job(args, kwargs or {}) if words is None else maker.job(*maker.split_words(words))
    return await _submit(call, maker, job, wait, timeout, entry)


@command("submit_many", SUBMITTERS, audit="never")
async def submit_many(
    call: Call,
    tasklet: str,
    items: Raw,
    profile: str = "default",
    cwd: str | None = None,
    options: JobOptions = NO_OPTIONS,
    actor: str | None = None,
) -> AddedBatch:
    """Add a batch, whole or not at all."""
    maker = call.job_maker(await tasklet_named(call, profile, tasklet), options, actor, cwd)
    jobs = await prepare_batch(call, options, items, partial(jobs_of, maker))

    def add(tx: Transaction) -> AddedBatch:
        maker.admit(tx, len(jobs))
        return add_batch(call, tx, maker.template.lane, jobs)

    return await call.write(add)


@command("emit", SUBMITTERS, audit="never")
async def emit(call: Call, event: str, data: Any = None) -> list[int]:
    """Add a job for each handler of the event, and answer with their ids."""
    if check_name(event, "an event's name") in BUILT_IN_EVENTS or event.startswith("job."):
        raise InvalidInput(f"{event!r} is reserved for the container's own events")
    value = Raw(call.encode(data, "the event's data"))
    # A plugin that is loading for the first time may be about to listen, unless it is the one that emits.
    await call.parts.changed.until(lambda: call.node.profiles.have_imported or call.caller)

    def add(tx: Transaction) -> list[int]:
        intake.check_room(tx, len(tx.catalog.listeners.get(event, ())))
        return events.emit(tx, event, [value], events.is_quiet(tx, call.caller), call.token)

    return await call.write(add)


@command("trigger", SUBMITTERS, names={"id": None}, audit="never")
async def trigger(
    call: Call,
    id: str,
    parameters: dict[str, Any] | None = None,
    sync: bool | None = None,
    verbose: bool = False,
    wait: bool = True,
    linger: Annotated[float, Meta(ge=0, le=1)] = 0,
) -> dict[str, Any]:
    """Start the tasklet that has this trigger id. Parameter names match in any letter case.

    Without `wait`, a synchronous one is waited for only for `linger`, and the rest is left to the caller.
    """

    def known() -> list[tuple[str, bool, LoadedTasklet]]:
        reach = call.reach
        tasklets = (each for each in call.parts.tasklets.by_key.values() if reach.covers(each.profile))
        return [(each.id, each.sync, loaded) for loaded in tasklets for each in loaded.tasklet.triggers]

    await call.parts.changed.until(
        lambda: call.node.profiles.have_imported or any(each[0] == id for each in known())
    )
    found = [each for each in known() if each[0] == id]
    if not found:
        raise NotFound(
            f"There is no trigger {id[:100]!r}{did_you_mean(id[:100], (each[0] for each in known()))}"
        )
    if len(found) > 1:
        raise InvalidInput(
            f"The trigger {id!r} is claimed by {' and '.join('/'.join(each[2].key) for each in found)}"
        )
    [(_, is_sync, loaded)] = found
    spellings = {p.name.casefold(): p.name for p in loaded.tasklet.parameters}
    exact = {p.name for p in loaded.tasklet.parameters}
    kwargs: dict[str, Any] = {}
    for given, value in (parameters or {}).items():
        if (name := given if given in exact else spellings.get(given.casefold(), given)) in kwargs:
            raise InvalidInput(f"{loaded.tasklet.name}: {name[:100]} is given twice")
        kwargs[name] = value
    maker = call.job_maker(loaded, NO_OPTIONS, None, None)
    is_sync = is_sync if sync is None else sync
    waits = is_sync and wait
    timeout = None if waits else linger if is_sync else 0
    job: JobView = await _submit(call, maker, maker.job((), kwargs), True, timeout)
    log = await call.read(lambda db: logs.whole(db, job.id, job.attempts)) if waits and verbose else None
    code = return_code(job.state, bool(job.warnings)) if waits else 0
    return {"return_code": code, "job": job, "log": log, "sync": is_sync}
