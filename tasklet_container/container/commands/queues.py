"""Commands about named queues, and the sessions of programs that claim from them."""

from functools import partial
from typing import Any, Literal

from msgspec import Raw, structs

from ...core.new_jobs import NO_OPTIONS, template
from ...model.durations import to_seconds
from ...model.encoding import check_name, encode, searchable, without_secret_marks
from ...model.errors import ClaimLost, InvalidInput
from ...model.job_options import JobOptions, Priority
from ...model.jobs import Ending, Error, Outcome
from ...model.replies import Added, AddedBatch, Claimed, QueueView
from ...model.secrets import Masker, mark_secrets
from ...model.tasklets import DEFAULT_PRIORITY
from ...model.tokens import is_by
from ...store import endings, intake, job_control, owners, queues, views
from ...store.catalog import Lane
from ...store.claims import ANY_PRIORITY
from ...store.transaction import Transaction
from .call import Call, Id, Timeout
from .jobs import cancel
from .names import queue_name
from .permissions import EVERY_ROLE, OPERATORS, SUBMITTERS
from .run_waits import pause
from .submitting import add_batch, add_one, decode_list, prepare_batch
from .table import command

_SESSION_GONE = "The session has ended, as it was silent for longer than its lease; its jobs have gone back"


@command("queues", EVERY_ROLE)
async def list_queues(call: Call) -> list[QueueView]:
    """Each queue with its counts."""
    return await call.read(lambda db: queues.describe(db, reach=call.reach))


@command(
    "queue",
    EVERY_ROLE,
    names={"name": "queue"},
    creates_if=lambda given: given.create,
    audit="unless_by_a_job",
)
async def queue(call: Call, name: str, create: bool = False) -> QueueView:
    """One queue, made first if `create` says so."""
    if create:
        await call.write(lambda tx: queues.create(tx, [queue_name(name)]))
    else:
        await call.await_queue(queue_name(name))
    return await call.read(lambda db: queues.describe_one(db, name, call.reach))


async def _template(call: Call, name: str, topic: str | None, options: JobOptions) -> intake.NewJob:
    await call.await_queue(queue_name(name))
    await call.require_jobs([*(options.after or ()), *(options.after_finished or ())])
    lane = Lane("", "", "queue", name, "" if topic is None else check_name(topic, "a topic"))
    locks = () if options.lock is None else intake.user_locks(check_name(options.lock, "a lock's name"))
    return template(lane, options, call.settings.timezone, DEFAULT_PRIORITY, locks)


def _encode_payload(call: Call, queue: str, payload: Any) -> bytes:
    secrets = call.store.switches.payload_secrets.get(queue)
    return call.encode(mark_secrets(payload, secrets) if secrets else payload, "the payload")


@command("queue.add", SUBMITTERS, audit="never")
async def add(
    call: Call,
    queue: str,
    payload: Any = None,
    topic: str | None = None,
    name: str | None = None,
    note: str | None = None,
    options: JobOptions = NO_OPTIONS,
) -> Added:
    """Add a job to a queue."""
    job = await _template(call, queue, topic, options)
    job.arguments = _encode_payload(call, queue, payload)
    job.label = encode((name, note), "the name and note", 64 * 1024) if name or note else None

    def store(tx: Transaction) -> Added:
        queues.admit(tx, job.lane, 1)
        return add_one(call, tx, job)

    return await call.write(store, is_plain_submit=job.is_independent)


@command("queue.add_many", SUBMITTERS, audit="never")
async def add_many(
    call: Call, queue: str, payloads: Raw, topic: str | None = None, options: JobOptions = NO_OPTIONS
) -> AddedBatch:
    """Add a batch to a queue, whole or not at all."""
    usual = await _template(call, queue, topic, options)

    def make(items: Raw) -> list[intake.NewJob]:
        return [
            structs.replace(usual, arguments=_encode_payload(call, queue, payload))
            for payload in decode_list(items, list[Any])
        ]

    jobs = await prepare_batch(call, options, payloads, make)

    def store(tx: Transaction) -> AddedBatch:
        queues.admit(tx, usual.lane, len(jobs))
        return add_batch(call, tx, usual.lane, jobs)

    return await call.write(store)


@command("queue.suspend", OPERATORS, names={"name": "queue"})
async def suspend(call: Call, name: str, suspended: bool = True) -> QueueView:
    """A suspended queue takes jobs, and gives none out."""
    await queue(call, name)
    await call.write(lambda tx: queues.suspend(tx, name, suspended))
    return await queue(call, name)


@command("queue.delete", OPERATORS, names={"name": "queue"})
async def delete(call: Call, name: str, force: bool = False) -> None:
    """Remove a queue. One with unfinished jobs needs `force`, which cancels them."""
    found = await queue(call, name)
    if readers := call.parts.tasklets.by_queue.get(name):
        raise InvalidInput(f"Queue {name} is read by {readers[0][0].tasklet.name}; remove that first")
    if (unfinished := found["queued"] + found["running"]) and not force:
        raise InvalidInput(f"Queue {name} has {unfinished:,} unfinished jobs; with force they are cancelled")
    await cancel(call, queue=name)
    await call.step(lambda tx: queues.drop(tx, name))


@command("session", SUBMITTERS, names={"id": None}, audit="never")
async def session(
    call: Call,
    id: Id | None = None,
    name: str | None = None,
    attach: bool = False,
    holds: list[Id] | None = None,
) -> dict[str, Any]:
    """Open a session or, given its `id`, renew it. Claims last as long as their session.

    With `attach`, it ends as soon as this connection does. `holds` lists the jobs that the client knows it
    holds, so that a claim whose answer it never got goes back.
    """
    label = call.named(name, "a session's name") if name else call.asked_by

    def renew(tx: Transaction) -> int:
        if id is None:
            return owners.add(tx, "client", label, call.settings.lease)
        _renew(call, tx, id)
        if holds is not None:
            endings.give_back(tx, id, set(holds), older_than=call.settings.lease)
        return id

    owner = await (call.write if id is None else call.store.try_write)(renew)
    call.node.lease.expect_clients()
    if attach:
        release = partial(owners.release, owner=owner, why=f"the program that claimed it, {label}, went away")
        call.client.on_hang_up[owner] = lambda: call.store.write_until_stored(release)
    return {"id": owner, "lease": call.settings.lease}


def _renew(call: Call, tx: Transaction, session: int) -> str:
    name = owners.renew(tx, session, "client")
    if name is None or (call.token and not is_by(call.token.label, name)):
        raise ClaimLost(_SESSION_GONE)
    return name


@command("claim", SUBMITTERS, audit="never")
async def claim(
    call: Call,
    queue: str,
    session: Id,
    topic: str | None = None,
    min_priority: Priority | None = None,
    max_priority: Priority | None = None,
    timeout: Timeout = 0,
) -> Claimed | None:
    """The most urgent matching job and its claim number, or null when the time is up."""
    priorities = ANY_PRIORITY  # The store knows this very object, and takes a shorter way.
    if min_priority is not None or max_priority is not None:
        priorities = (
            ANY_PRIORITY[0] if min_priority is None else min_priority,
            ANY_PRIORITY[1] if max_priority is None else max_priority,
        )

    def take(tx: Transaction) -> Claimed | Literal[False]:
        queues.require(tx, queue_name(queue))
        run = queues.claim(tx, queue, topic, priorities, session, _renew(call, tx, session))
        if run is None:
            return False
        return {"claim": run.claim, "job": views.job(tx.db, run.job, tx.now, reveal=True)}

    deadline = None if timeout is None else call.parts.clock.monotonic() + timeout
    while True:
        with call.node.watchers.work_in(queue) as stirred:
            if claimed := await call.write(take, must_sync=False):
                return claimed
            left = None if deadline is None else deadline - call.parts.clock.monotonic()
            if (left is not None and left <= 0) or not await pause(call, stirred, left):
                return None


@command("finish", SUBMITTERS, names={"id": None}, audit="never")
async def finish(
    call: Call,
    id: Id,
    claim: Id,
    session: Id,
    outcome: Literal["succeeded", "failed", "cancelled", "deferred", "deleted"] = "succeeded",
    result: Any = None,
    message: str | None = None,
    error_type: str | None = None,
    traceback: str | None = None,
    delay: float | str = 0,
) -> Any:
    """End a claim, and answer with the job. `deferred` puts it back, to be ready after `delay`."""
    masker = Masker()
    data, marked = without_secret_marks(call.encode(result, "the result"))
    if result is not None or message or traceback:
        masker = Masker([*marked, *await call.read(lambda db: views.secrets_given(db, id))])
    text = message and masker.text(message)[:4000]
    ending = Ending(
        id, claim, Outcome.CANCELLED if outcome == "deleted" else Outcome(outcome), delay=to_seconds(delay)
    )
    if result is not None:
        ending.result, ending.result_secrets = data, masker.found_in(searchable(data))
    if outcome == "failed":
        trace = traceback and masker.text(traceback)[-20_000:]
        ending.error = Error(Outcome.FAILED, error_type and error_type[:200], text or "failed", trace)
    elif outcome == "cancelled":
        ending.error = Error(Outcome.CANCELLED, None, text or "cancelled on request")
    else:
        ending.message = text

    def store(tx: Transaction) -> Any:
        _renew(call, tx, session)
        if not endings.finish_if_claimed(tx, session, [ending]):
            raise ClaimLost(f"Job {id} is no longer held under this claim")
        [job] = views.jobs(tx.db, [id], tx.now)
        if outcome == "deleted":
            job_control.delete(tx, [id])
        return job

    return await call.write(store, must_sync=False)
