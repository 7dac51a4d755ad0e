"""Adding jobs and batches."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec import Struct, json

from ..model.errors import Unavailable
from ..model.tasklets import DEFAULT_PRIORITY, Tasklet
from . import blocking, causes, keys
from .blocking import Ties
from .catalog import Lane
from .keys import Holder, Key
from .schema import BLOCKED, LARGEST_IN_ROW, READY
from .transaction import Transaction

_COLUMNS = (
    "id INT, lane INT, state INT, priority INT, blockers INT, wake_at REAL, quiet INT, scheduled_for REAL,"
    " zone TEXT, actor TEXT, unique_key TEXT, ties BLOB, label BLOB, arguments BLOB"
)
_NAMES = ", ".join(column.split()[0] for column in _COLUMNS.split(","))
_INSERT = (
    f"INSERT INTO jobs ({_NAMES}, rank, batch, submitted_at, asked_by) SELECT r.*, priority, ?, ?, ? FROM r"
)
_lane_and_state = itemgetter(1, 2)


class NewJob(Struct, gc=False):
    lane: Lane
    arguments: bytes
    priority: int = DEFAULT_PRIORITY
    ties: Ties | None = None
    delay: float = 0.0
    unique: str | None = None
    unique_for: float | None = None
    actor: str | None = None
    scheduled_for: float | None = None
    zone: str | None = None
    #: JSON with a queue job's name and note.
    label: bytes | None = None
    #: When it is due, in place of a delay.
    at: float | None = None
    #: By when it must have started: an instant, or seconds from when it is due.
    expires_at: float | None = None
    expires_after: float | None = None

    @property
    def is_independent(self) -> bool:
        """Whether it can be added without regard to other jobs."""
        return not (self.ties or self.unique or self.actor)


class Added(Struct, gc=False):
    #: One for each job asked for. A job whose unique key was taken has the id of the job that took it.
    ids: list[int]
    borrowed: dict[int, int]
    #: Jobs to cancel, because what they must follow has already failed.
    doomed: dict[int, str]


def user_locks(*names: str | None) -> tuple[str, ...]:
    """The prefix keeps users' names from meeting an actor's or a schedule's."""
    return tuple({f"lock {name}" for name in names if name})


def job_with_first(profile: str, tasklet: Tasklet, value: Any) -> NewJob:
    """A job that passes an event or a path as the tasklet's first argument."""
    locks = user_locks(tasklet.lock)
    arguments = json.encode({tasklet.parameters[0].name: value})
    return NewJob(
        Lane(profile, tasklet.name, "demand"), arguments, tasklet.priority, Ties(locks) if locks else None
    )


def add(
    tx: Transaction, jobs: Sequence[NewJob], asked_by: str, quiet: bool = False, batch: int | None = None
) -> Added:
    """`quiet` jobs emit no `job.*` events."""
    added = _number(tx, jobs)
    new = list(zip(added.ids, jobs, strict=True))
    if added.borrowed:
        new = [pair for item, pair in enumerate(new) if item not in added.borrowed]
    blocked: dict[int, int] = {}
    if tied := [(job_id, job.ties) for job_id, job in new if job.ties]:
        blocked, doomed = blocking.tie(tx, tied)
        added.doomed.update(doomed)
    rows, large, expiries, lane, lane_id = [], [], [], None, 0
    for job_id, job in new:
        if job.lane is not lane:
            lane, lane_id = job.lane, tx.lane(job.lane)
        blockers, wake_at = blocked.get(job_id, 0), None
        if job.delay or job.at or job.expires_at or job.expires_after:
            due = job.at or tx.now + job.delay
            if due > tx.now:
                blockers, wake_at = blockers + 1, due
                tx.wake_at(due)
            if expires_at := job.expires_at or (job.expires_after and due + job.expires_after):
                expiries.append((job_id, expires_at))
                tx.check_expiries_at(expires_at)
        if is_large := len(job.arguments) > LARGEST_IN_ROW:
            large.append((job_id, job.arguments))
        rows.append(
            (job_id, lane_id, BLOCKED if blockers else READY, job.priority, blockers, wake_at, int(quiet),
             job.scheduled_for, job.zone, job.actor, job.unique, job.ties and json.encode(job.ties),
             job.label, None if is_large else job.arguments)
        )  # fmt: skip
    for (lane_id, state), alike in groupby(rows, _lane_and_state):
        tx.count(lane_id, batch, state, len(list(alike)))
        if state == READY:
            tx.made_ready(lane_id)
    tx.memory.queued += len(rows)
    tx.memory.bytes_added += sum(len(job.arguments) for job in jobs)
    tx.db.gather(_COLUMNS, rows, _INSERT, batch, tx.now, asked_by)
    if expiries:
        tx.db.each("job INT, at REAL", expiries, "UPDATE jobs SET expires_at = r.at FROM r WHERE id = r.job")
    if large:
        tx.db.each("job INT, data BLOB", large, "INSERT INTO large_arguments SELECT * FROM r")
    return added


def _number(tx: Transaction, jobs: Sequence[NewJob]) -> Added:
    """Give each job a new id, or that of the job which holds its unique key."""
    ids: list[int] = []
    borrowed: dict[int, int] = {}
    wanted = {item: Key.of(job.unique, job.lane, job.actor) for item, job in enumerate(jobs) if job.unique}
    if not wanted:
        return Added(tx.new_ids(len(jobs)), borrowed, {})
    tx.db.require_exclusive()
    stored = keys.holders(tx.db, set(wanted.values()))
    holders = dict(stored)
    for item, job in enumerate(jobs):
        key, unique_for = wanted.get(item), job.unique_for or 0
        holder = holders.get(key) if key else None
        kept_for = max(unique_for, holder.kept_for) if holder else unique_for
        if holder and holder.turns_away(unique_for, tx.now):
            borrowed[item] = holder.job
        else:
            tx.last_id += 1
            holder = Holder(tx.last_id, None, kept_for)
        ids.append(holder.job)
        if key:
            holders[key] = Holder(holder.job, holder.finished_at, kept_for)
    keys.give(tx, {key: holder for key, holder in holders.items() if holder != stored.get(key)})
    return Added(ids, borrowed, {})


def add_batch(
    tx: Transaction, lane: Lane, jobs: Sequence[NewJob], asked_by: str, quiet: bool
) -> tuple[int, Added]:
    tx.db.require_exclusive()  # Its jobs' ids must follow its own without a gap.
    [batch] = tx.new_ids(1)
    added = add(tx, jobs, asked_by, quiet, batch)
    tx.db.run(
        "INSERT INTO batches (id, last_job, profile, tasklet, submitted_at, borrowed, queue, asked_by)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        batch, tx.last_id, lane.profile, lane.tasklet, tx.now, json.encode(added.borrowed), lane.queue,
        asked_by,
    )  # fmt: skip
    tx.pin_last_id()
    if shared := {job for job in added.borrowed.values() if job < batch}:
        causes.share(tx, batch, shared)
    if tx.last_id == batch:  # It has no job of its own whose end would finish it.
        causes.finish_batches(tx, [batch])
    return batch, added


def check_room(tx: Transaction, n: int) -> None:
    if tx.memory.queued + n > tx.most_queued:
        tx.flush()
        tx.memory.rebuild(tx.db)
        if tx.memory.queued + n > tx.most_queued:
            raise Unavailable(
                f"{tx.memory.queued:,} jobs are queued, and {n:,} more would pass the limit of "
                f"{tx.most_queued:,} (limits.queued)"
            )
