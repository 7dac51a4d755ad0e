"""A round: the one transaction in which a node records what has happened, and claims what it can start.

It reads nothing but the store and a snapshot, so it can run on the writer's thread, and run again.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec import Struct

from ..model.jobs import JobView
from ..store import endings, expiry, job_control, logs, owners, rates, receipts, steps, topics, views
from ..store.database import StoreError
from ..store.transaction import Transaction
from ..store.writer import Writer
from .claiming import Capacity, Claims, claim_ready_jobs
from .reports import Reports
from .switches import Switches

#: A notice wakes every node, so rounds that follow each other without a gap send one only this often.
_NOTIFY_EVERY = 0.02


class Write(Struct):
    """A change that a command or the container asks for. The round fills in `result` or `error`."""

    work: Callable[[Transaction], Any]
    must_sync: bool = False
    #: The request whose receipt the work looks for.
    request: receipts.Request | None = None
    #: Whether the work keeps the rules of a concurrent transaction, which `store/writer.py` gives.
    may_be_concurrent: bool = False
    #: Whether all it does is add one independent job.
    is_plain_submit: bool = False
    result: Any = None
    error: Exception | None = None


class NodeProcess(Struct, frozen=True):
    name: str
    #: Tells this process from one of the same name on another machine.
    started_at: float
    #: How long the node may stay silent.
    lease: float
    #: The name and start of each process that ran in this home before, and so is dead.
    former: tuple[tuple[str, float], ...] = ()


class Snapshot(Struct):
    """All that a round knows of its node."""

    node: NodeProcess
    #: The node's present life as an owner of claims, or zero where the round must begin one.
    owner: int
    reports: Reports
    log_limit: int
    #: None where the node may start nothing.
    capacity: Capacity | None = None
    #: Whether another node, or a round that failed, may have written since the last round.
    is_stale: bool = False
    #: Given only after the store was in trouble: the jobs that the node knows it holds. A commit whose
    #: answer was lost may have claimed others, which never reached a host.
    held: Collection[int] | None = None
    renews_lease: bool = False
    #: Whether it serves only submits, ahead of a full round that has been put off.
    only_submits: bool = False
    #: Jobs whose end a client waits for, and those of them that may have finished in an earlier round.
    watched: set[int] = set()
    unchecked: set[int] = set()
    #: The writer's thread calls it with `Effects.saved_steps`, before the event loop hears of the commit.
    answer_early: Callable[[set[tuple[int, int]]], None] | None = None


class Effects(Struct):
    """What the node must do once the round is committed."""

    owner: int
    claims: Claims
    #: This node's runs that must stop, and whether by force.
    cancels: list[tuple[int, bool]]
    #: The job and claim of the runs whose steps are now on disk.
    saved_steps: set[tuple[int, int]]
    #: Jobs and batches that finished, and jobs whose log, progress or state changed.
    finished: list[int]
    moved: list[int]
    #: The watched jobs that are finished or gone, and a call that gives the finished ones.
    done: set[int]
    outcomes: Callable[[], list[JobView]]
    #: The queues that have a ready job. None where the round has changed nothing.
    ready_queues: set[str] | None
    switches: Switches
    #: The store's time at which the next delay ends, or the next job expires.
    next_wake: float
    #: The store's clock, less this machine's.
    skew: float
    round_trip: float
    has_new_measures: bool
    is_synced: bool
    #: After trouble: why larger writes will still fail, although this one got through.
    shortage: str | None


def run_round(tx: Transaction, snapshot: Snapshot, writes: Sequence[Write]) -> Effects:
    tx.owner = snapshot.owner or _begin_life(tx, snapshot.node)
    saved_steps = steps.save_if_claimed(tx, snapshot.reports.steps) if snapshot.reports.steps else set()
    _record(tx, snapshot.reports, snapshot.log_limit)
    if snapshot.held is not None:
        endings.give_back(tx, tx.owner, spare=snapshot.held)

    _apply(tx, writes)
    expiry.cancel_overdue(tx)

    capacity = snapshot.capacity
    has_ready_jobs = tx.memory.ready or tx.memory.parked
    claims = claim_ready_jobs(tx, capacity) if capacity and has_ready_jobs else Claims()
    cancels = job_control.cancel_requests(tx, tx.owner) if tx.cancel_requested or snapshot.is_stale else []
    if snapshot.renews_lease:
        owners.renew_node(tx.db, tx.owner)

    # Reading finished jobs here spares each of their waiters a read of its own.
    done = snapshot.watched.intersection(tx.finished) if snapshot.watched else set()
    if snapshot.unchecked:
        done |= snapshot.unchecked - views.unfinished(tx.db, snapshot.unchecked)
    has_news, catalog = tx.newsworthy or snapshot.is_stale, tx.catalog
    return Effects(
        owner=tx.owner,
        claims=claims,
        cancels=cancels,
        saved_steps=saved_steps,
        finished=tx.finished,
        moved=tx.moved,
        done=done,
        outcomes=views.outcomes_by_commit(tx.db, done) if done else list,
        ready_queues=topics.ready_queues(tx) if has_news else None,
        switches=Switches(
            catalog.epoch,
            catalog.queues,
            catalog.controls,
            catalog.queue_readers,
            catalog.payload_secrets,
            catalog.tokens,
            catalog.versions,
        ),
        next_wake=min(tx.memory.next_wake, tx.memory.next_expiry),
        skew=tx.skew,
        round_trip=tx.db.round_trip,
        has_new_measures=bool(tx.runs),
        is_synced=tx.sync or tx.db.shared,
        shortage=None if snapshot.held is None else tx.db.shortage(),
    )


def commit_round(
    writer: Writer, snapshot: Snapshot, writes: list[Any], arrivals: deque[Any] | None = None
) -> Effects:
    """`arrivals` wait for the next round. Requests that came while others held the store join `writes`."""

    def work(tx: Transaction) -> Effects:
        if arrivals and tx.has_company and not tx.db.is_concurrent and (late := _take_requests(arrivals)):
            writes.extend(late)
            receipts.look_up(tx, _requests_of(late))
        effects = run_round(tx, snapshot, writes)
        is_in_a_stream = bool(arrivals) and tx.now < writer.notified_at + _NOTIFY_EVERY
        tx.leaves_notice_to_next = snapshot.only_submits or is_in_a_stream
        return effects

    def transact() -> Effects:
        may_be_concurrent = snapshot.held is None and all(write.may_be_concurrent for write in writes)
        new_jobs = sum(write.is_plain_submit for write in writes)
        return writer.transact(work, _requests_of(writes), may_be_concurrent, new_jobs)

    writer.owner = snapshot.owner
    writer.memory.stale |= snapshot.is_stale
    try:
        return transact()
    except _Refused:
        return transact()


def _take_requests(arrivals: deque[Write]) -> list[Write]:
    """During a round, the event loop only appends to `arrivals`, and only this takes from it.

    The container's own writes stay behind, as they may count on reports that only the next round brings.
    """
    taken = []
    for _ in range(len(arrivals)):
        if not arrivals[0].request:
            break
        taken.append(arrivals.popleft())
    return taken


class _Refused(Exception):
    """A write raised, and may have left changes behind. The round is rolled back and run again."""


def _apply(tx: Transaction, writes: Sequence[Write]) -> None:
    """Savepoints are slow, so only a round that has already met a refusal uses them."""
    is_careful = any(write.error for write in writes)
    for write in writes:
        if write.error:
            continue
        try:
            write.result = tx.undoing_on_error(write.work) if is_careful else write.work(tx)
        except StoreError:
            raise
        except Exception as error:
            write.error = error
            if not is_careful:
                raise _Refused from None
        else:
            tx.sync |= write.must_sync


def _record(tx: Transaction, reports: Reports, log_limit: int) -> None:
    if reports.logs:
        logs.append(tx, tx.owner, reports.logs, log_limit)
    for words in reports.last_words:
        logs.add_note(tx, tx.owner, words.job, words.claim, words.text, log_limit)
    if reports.beats:
        logs.set_progress(tx, tx.owner, list(reports.beats.values()))
    if reports.endings:
        endings.finish_if_claimed(tx, tx.owner, reports.endings)
    for settlement in reports.settlements:
        rates.settle(tx, *settlement)


def _begin_life(tx: Transaction, node: NodeProcess) -> int:
    """Release the claims of this home's earlier lives, and become an owner of claims."""
    for owner, *process in owners.processes(tx.db):
        if not tx.db.shared or tuple(process) in (*node.former, (node.name, node.started_at)):
            owners.release(tx, owner, "its container was killed")
    return owners.add(tx, "node", node.name, node.lease, node.started_at)


def _requests_of(writes: Sequence[Write]) -> set[receipts.Request]:
    return {write.request for write in writes if write.request}
