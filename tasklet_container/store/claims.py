"""Claiming ready jobs. Tasklets and outside programs share this one way."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby, starmap
from operator import attrgetter

from msgspec import json

from ..model.jobs import ClaimedRun
from ..model.policy import FULL_SUSPICION, Policy
from .database import Database
from .schema import READY, RUNNING, SUCCEEDED, WHOLE_ARGUMENTS
from .transaction import Transaction

#: The attempt to which a ready job's next run belongs. A flow that has waited goes on with the same one.
NEXT_ATTEMPT = "attempts + CASE WHEN started_at IS NULL THEN 1 ELSE 0 END"
#: The fields of a `ClaimedRun`, given the SQL for its arguments.
_run_with = (
    f"j.rank, j.id, j.lane, j.claim + 1, {NEXT_ATTEMPT}, {{}}, j.scheduled_for, j.zone, j.batch".format
)
# A job that is large, is under suspicion or is an actor's must travel alone. Empty arguments say so.
_PEEKED = _run_with(
    f"coalesce(CASE WHEN j.suspect < {FULL_SUSPICION} AND j.actor IS NULL THEN j.arguments END, ?)"
)
_PEEK_ONE = (
    f"SELECT {_PEEKED} FROM jobs j WHERE state = {READY} AND lane = ? AND rank BETWEEN ? AND ?"
    " ORDER BY rank, id LIMIT ? UNLESS TAKEN"
)
_PEEK_AFTER = (
    f"SELECT {_PEEKED} FROM jobs j WHERE state = {READY} AND lane = ? AND (rank, id) > (?, ?)"
    " ORDER BY rank, id LIMIT ? UNLESS TAKEN"
)
# The outer lock makes the query give a row as it is now, should it have changed since the query began.
_PEEK_MANY = (
    f"SELECT {_PEEKED} FROM r CROSS JOIN jobs j WHERE j.id IN [SELECT id FROM jobs WHERE state = {READY}"
    " AND lane = r.lane AND rank BETWEEN ? AND ? ORDER BY rank, id LIMIT ? UNLESS TAKEN] UNLESS TAKEN"
)
_TAKE = (
    f"UPDATE jobs SET state = {RUNNING}, rank = 0, claim = claim + 1, attempts = {NEXT_ATTEMPT}, owner = ?,"
    " run_by = ?, started_at = coalesce(started_at, ?), policy = ?, lane = coalesce(?, lane),"
    " finished_at = NULL, progress = NULL, report = NULL, result = NULL WHERE id"
)
_TAKE_LISTED, _TAKE_STRETCH = f"{_TAKE} IN [?]", f"{_TAKE} BETWEEN ? AND ?"
ANY_PRIORITY = (-(2**31), 2**31)
NO_POLICY = Policy()


def peek(
    tx: Transaction, lanes: Collection[int], limit: int, priorities: tuple[int, int] = ANY_PRIORITY
) -> dict[int, list[ClaimedRun]]:
    """The first ready jobs of each lane that has any, in order."""
    found: dict[int, list[ClaimedRun]] = defaultdict(list)
    if len(lanes) == 1:
        [lane] = lanes
        if rows := tx.db.run(_PEEK_ONE, b"", lane, *priorities, limit):
            found[lane] = list(starmap(ClaimedRun, rows))
    else:
        of_all = tx.db.each("lane INT", [(lane,) for lane in lanes], _PEEK_MANY, b"", *priorities, limit)
        for run in starmap(ClaimedRun, sorted(of_all)):
            found[run.lane].append(run)
    if priorities is ANY_PRIORITY:
        tx.memory.ready.difference_update(lane for lane in lanes if lane not in found)
    return found


def peek_after(tx: Transaction, lane: int, after: tuple[int, int], limit: int) -> list[ClaimedRun]:
    """Those that follow the job with this priority and id."""
    return list(starmap(ClaimedRun, tx.db.run(_PEEK_AFTER, b"", lane, *after, limit)))


def last_run_by(tx: Transaction, job: int) -> str | None:
    node: str | None = tx.db.value("SELECT run_by FROM jobs WHERE id = ?", job)
    return node


def in_full(tx: Transaction, job: int) -> tuple[ClaimedRun, bool]:
    """A ready job's next run, always with its arguments, and whether it is suspected of crashing a host."""
    [(*run, suspect)] = tx.db.run(
        f"SELECT {_run_with(WHOLE_ARGUMENTS)}, suspect FROM jobs j WHERE id = ?", job
    )
    return ClaimedRun(*run), suspect >= FULL_SUSPICION


def take(
    tx: Transaction,
    runs: Sequence[ClaimedRun],
    owner: int,
    run_by: str,
    policy: Policy = NO_POLICY,
    into: int | None = None,
) -> None:
    """Claim peeked jobs. `into` moves one queue lane's jobs to the lane of the tasklet that takes them."""
    jobs = [run.job for run in runs]
    stored = None if policy == NO_POLICY else json.encode(policy)
    first, last = min(jobs), max(jobs)
    if last - first + 1 == len(jobs):  # As in a batch. No look-up for each job saves a fifth.
        tx.db.run(_TAKE_STRETCH, owner, run_by, tx.now, stored, into, first, last)
    else:
        tx.db.run(_TAKE_LISTED, owner, run_by, tx.now, stored, into, tx.db.ids(jobs))
    for (lane, batch), group in groupby(runs, attrgetter("lane", "batch")):
        tx.count(lane, batch, READY, -(n := len(list(group))))
        tx.count(into or lane, batch, RUNNING, n)
    tx.moved += jobs
    tx.newsworthy |= tx.db.is_concurrent  # Other nodes may have skipped jobs that were peeked, and not taken.
    tx.sync |= policy.at_most_once


def running_by_lane(tx: Transaction) -> dict[int, int]:
    tx.db.require_exclusive()  # Or another node could be starting more.
    rows = tx.db.run(f"SELECT lane, count(*) FROM jobs WHERE state = {RUNNING} GROUP BY lane")
    return dict(rows)


def not_succeeded(db: Database, runs: Collection[tuple[int, int]]) -> set[tuple[int, int]]:
    """Of some runs, each as its job and claim: those whose job is on record, and was not done by them."""
    rows = db.run("SELECT id, claim, state FROM jobs WHERE id IN [?]", db.ids({job for job, _ in runs}))
    latest = {job: (claim, state) for job, claim, state in rows}
    return {(job, claim) for job, claim in runs if latest.get(job) not in (None, (claim, SUCCEEDED))}
