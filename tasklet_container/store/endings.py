"""How jobs leave the running state, and all that follows when one finishes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby, repeat, starmap
from math import inf
from operator import attrgetter
from random import random
from typing import NamedTuple

from msgspec import Struct, json, structs

from ..model.jobs import Ending, Error, Outcome, Report
from ..model.policy import CUT_OFF, MOST_CRASHES, Policy, Verdict, judge
from . import blocking, causes, events, slots, steps
from .catalog import Lane
from .claims import NO_POLICY
from .database import Row
from .schema import BLOCKED, CANCELLED, FAILED, READY, RUNNING, SUCCEEDED
from .transaction import Runs, Transaction

ASKED, FORCED = 1, 2  # The stored cancel request.
#: How many of its earlier runs a job keeps. One that defers itself can have any number.
RUNS_KEPT = 100
_STORED = {"succeeded": SUCCEEDED, "failed": FAILED, "cancelled": CANCELLED}
_EVENTS = {SUCCEEDED: "job.succeeded", FAILED: "job.failed"}
#: These end a run, but not an attempt.
_OFF_THE_RECORD = (Outcome.UNSTARTED, Outcome.WAITING)
_read_policy = json.Decoder(Policy).decode
_REPORTED = "job INT, number INT, fate INT, started REAL, finished REAL, value BLOB, shown BLOB"
# A plain success is done with this. Any other run stays RUNNING, without its owner, until it is judged.
_RECORD = (
    f"UPDATE jobs SET state = CASE cancel WHEN 0 THEN fate ELSE {RUNNING} END, owner = NULL,"
    " started_at = coalesce(started, started_at), finished_at = coalesce(finished, ?), result = value,"
    " progress = coalesce(shown, progress) FROM r"
    " WHERE id = job AND claim + 0 = number + 0 AND owner + 0 * job = ?"
    " RETURNING state, lane, coalesce(batch, 0), quiet, id, finished_at - started_at,"
    " started_at - scheduled_for, awaited, ties"
)
_kind_of = attrgetter("state", "lane", "batch", "quiet")
_TO_JUDGE = "SELECT id, claim, cancel, failures, crashes, policy FROM jobs WHERE id IN [?]"


class Finished(NamedTuple):
    """A finished job that others may be waiting on."""

    job: int
    state: int
    awaited: int
    ties: bytes | None


class _Recorded(Struct, gc=False):
    """A row of `_RECORD`."""

    state: int
    lane: int
    batch: int
    quiet: bool
    job: int
    seconds: float
    lateness: float | None
    awaited: int
    ties: bytes | None


class _Cancelled(NamedTuple):
    job: int
    lane: int
    batch: int | None
    awaited: int
    ties: bytes | None


class _Return(NamedTuple):
    job: int
    lane: int
    batch: int | None
    outcome: Outcome
    verdict: Verdict
    suspicion: int


class _Group(NamedTuple):
    """Runs of one lane and batch that ended alike."""

    outcome: Outcome
    state: int
    quiet: bool
    rows: list[_Recorded]


def finish_if_claimed(tx: Transaction, owner: int, endings: Sequence[Ending]) -> list[int]:
    """Returns the jobs whose endings were accepted; the others have since been given to another run."""
    succeeded = Outcome.SUCCEEDED
    reported = [
        (it.job, it.claim,
         RUNNING if it.outcome is not succeeded or it.warnings or it.message or it.result_secrets
         else SUCCEEDED,
         it.started, it.finished, it.result, it.progress and json.encode(it.progress))
        for it in endings
    ]  # fmt: skip
    returned = sorted(tx.db.each(_REPORTED, reported, _RECORD, tx.now, owner))  # By kind, then by job.
    recorded = list(starmap(_Recorded, returned))
    tx.memory.bytes_added += sum([len(it.result) for it in endings if it.result])
    groups: list[_Group] = []
    unjudged: list[_Recorded] = []
    for (state, _, _, quiet), rows in groupby(recorded, _kind_of):
        if state == SUCCEEDED:
            groups.append(_Group(succeeded, state, quiet, list(rows)))
        else:
            unjudged += rows
    if unjudged:
        groups += _judge_all(tx, unjudged, endings)
    tx.newsworthy = True
    _follow_up(tx, groups)
    return sorted([row.job for row in recorded])


def _judge_all(tx: Transaction, rows: list[_Recorded], endings: Sequence[Ending]) -> list[_Group]:
    """Give each job its report, and finish it or put it back."""
    recorded = {row.job: row for row in rows}
    sent = {(ending.job, ending.claim): ending for ending in endings}
    alike: dict[tuple[Outcome, int, bool, int, int], list[_Recorded]] = defaultdict(list)
    reports: list[Row] = []
    returns: list[_Return] = []
    unstarted: list[int] = []
    for job, claim, cancel, failures, crashes, stored in tx.db.run(_TO_JUDGE, tx.db.ids(list(recorded))):
        row = recorded[job]
        ending, policy = sent[job, claim], _read_policy(stored) if stored else NO_POLICY
        has_run = ending.outcome is not Outcome.UNSTARTED
        verdict = judge(ending, policy, failures, crashes, bool(cancel), random())
        ending = _as_recorded(ending, policy, verdict)
        state = _STORED.get(verdict.state, RUNNING)
        report = Report(
            ending.outcome, ending.error, ending.warnings, ending.message,
            ending.result_error, ending.result_secrets,
        )  # fmt: skip
        reports.append((job, state, json.encode(report)))
        if state == RUNNING:
            returns.append(_Return(job, row.lane, row.batch, ending.outcome, verdict, ending.suspicion))
        elif not has_run:
            unstarted.append(job)
        # A service that went down with its host is no news, and an alert could be what took it down.
        quiet = row.quiet or (policy.pinned and ending.outcome in CUT_OFF and not ending.own_fault)
        alike[ending.outcome if has_run else Outcome.UNSTARTED, state, quiet, row.lane, row.batch].append(row)
    tx.db.each(
        "job INT, fate INT, told BLOB",
        reports,
        "UPDATE jobs SET state = fate, report = told FROM r WHERE id = job",
    )
    if unstarted:
        tx.db.run(
            "UPDATE jobs SET attempts = attempts - 1, started_at = NULL WHERE id IN [?]", tx.db.ids(unstarted)
        )
    if returns:
        _requeue(tx, returns)
    return [_Group(outcome, state, quiet, rows) for (outcome, state, quiet, _, _), rows in alike.items()]


def _follow_up(tx: Transaction, groups: list[_Group]) -> None:
    """Count the runs, emit their events, and release what waited for them."""
    tied: list[Finished] = []
    batches: set[int] = set()
    scheduled: list[tuple[int, int]] = []
    loud: dict[str, list[int]] = {"job.hung": [], "job.succeeded": [], "job.failed": []}
    for outcome, state, quiet, rows in groups:
        lane, batch, jobs = rows[0].lane, rows[0].batch, [row.job for row in rows]
        if outcome not in _OFF_THE_RECORD:
            tx.runs.append(Runs(lane, outcome, [row.seconds for row in rows], rows[-1].lateness))
        if outcome is Outcome.HUNG and not quiet:
            loud["job.hung"] += jobs
        if state in _EVENTS and not quiet:
            loud[_EVENTS[state]] += jobs
        if state != RUNNING:
            tx.move(lane, batch, RUNNING, state, len(jobs))
            tx.finished += jobs
            if tx.catalog.lanes[lane].is_scheduled:
                scheduled += zip(jobs, repeat(lane))
            tied += [Finished(it.job, state, it.awaited, it.ties) for it in rows if it.awaited or it.ties]
            if batch:
                batches.add(batch)
    slots.record_endings(tx, scheduled)
    for event in loud if tx.catalog.listeners else ():
        events.emit_about_jobs(tx, event, loud[event])
    if tied or batches:
        cancel_queued(tx, conclude(tx, tied, batches))


def _as_recorded(ending: Ending, policy: Policy, verdict: Verdict) -> Ending:
    outcome, error = ending.outcome, ending.error
    if verdict.state == "cancelled" and outcome is not Outcome.CANCELLED:
        outcome, error = Outcome.CANCELLED, Error(Outcome.CANCELLED, None, "cancelled on request")
    elif error and outcome in CUT_OFF and policy.at_most_once:
        outcome = Outcome.INTERRUPTED
        error = Error(
            outcome, None, f"{error.message}; not run again, as it is at_most_once", error.traceback
        )
    elif error and verdict.crashes >= MOST_CRASHES:
        error = structs.replace(error, message=f"{error.message}; it has crashed {verdict.crashes} times")
    return structs.replace(ending, outcome=outcome, error=error)


def archive_runs(tx: Transaction, jobs: Collection[int]) -> None:
    """Put each job's latest run among its earlier ones, of which the oldest go."""
    archived = tx.db.run(
        "INSERT INTO runs SELECT id, attempts, started_at, finished_at, run_by, progress, report FROM jobs"
        " WHERE id IN [?] AND attempts > 0 ON CONFLICT DO NOTHING RETURNING job, attempt",
        tx.db.ids(jobs),
    )
    too_old = [(job, attempt - RUNS_KEPT) for job, attempt in archived if attempt > RUNS_KEPT]
    for table in ("runs", "logs"):
        tx.db.each(
            "which INT, upto INT",
            too_old,
            f"DELETE FROM {table} WHERE (job, attempt) IN"
            f" (SELECT job, attempt FROM r CROSS JOIN {table} WHERE job = which AND attempt <= upto)",
        )


def waiting_lane(tx: Transaction, lane_id: int) -> int:
    """A queue's job goes back to its queue, not to the tasklet that took it."""
    lane = tx.catalog.lanes[lane_id]
    return tx.lane(Lane("", "", "queue", lane.queue, lane.topic)) if lane.queue else lane_id


def _requeue(tx: Transaction, returns: list[_Return]) -> None:
    archive_runs(tx, [back.job for back in returns if back.outcome not in _OFF_THE_RECORD])
    flows_wake_at = steps.wake_times(tx, [back.job for back in returns if back.outcome is Outcome.WAITING])
    rows = []
    for job, lane, batch, outcome, (_, failures, crashes, delay), suspicion in returns:
        home = waiting_lane(tx, lane)
        tx.count(lane, batch, RUNNING, -1)
        tx.count(home, batch, READY, 1)
        wake_at = max(flows_wake_at.get(job, 0), tx.now + delay)
        is_blocked = wake_at > tx.now
        tx.wake_at(wake_at) if is_blocked else tx.made_ready(home)
        tx.moved.append(job)
        unstarted = int(outcome is Outcome.UNSTARTED)
        # None clears the suspicion: the run ended by itself, and left its host alive.
        suspected = (
            suspicion if outcome is Outcome.CRASHED else 0 if unstarted or outcome in CUT_OFF else None
        )
        rows.append(
            (job, home, int(is_blocked), wake_at if is_blocked and wake_at < inf else None, failures, crashes,
             unstarted, suspected, int(job in flows_wake_at))
        )  # fmt: skip
    if any(back.outcome is Outcome.UNSTARTED for back in returns):
        tx.check_expiries_at(tx.now)
    tx.memory.queued += len(rows)
    waits = "held + r.blocked"
    tx.db.each(
        "job INT, home INT, blocked INT, wake REAL, failed INT, crashed INT, unstarted INT, suspected INT,"
        " goes_on INT",
        rows,
        f"UPDATE jobs SET state = CASE WHEN {waits} > 0 THEN {BLOCKED} ELSE {READY} END, blockers = {waits},"
        " lane = r.home, rank = priority, wake_at = r.wake, failures = r.failed, crashes = r.crashed,"
        " attempts = attempts - r.unstarted, suspect = coalesce(suspect + r.suspected, 0), abandoned = 0,"
        " expires_at = CASE r.goes_on WHEN 0 THEN expires_at END,"  # A flow that waits has started in time.
        " started_at = CASE r.goes_on WHEN 1 THEN started_at END, finished_at = NULL, progress = NULL,"
        " result = NULL FROM r WHERE id = r.job",
    )


def conclude(tx: Transaction, finished: Sequence[Finished], batches: Collection[int]) -> dict[int, str]:
    """Pass locks on and release what waited. Returns the queued jobs to cancel in turn, with why."""
    if turns := [(name, it.job) for it in finished if it.ties for name in blocking.read_ties(it.ties).locks]:
        blocking.leave_locks(tx, turns)
    verdicts = {it.job: causes.job_verdict(it.job, it.state) for it in finished if it.awaited}
    unblocked, doomed, flows = causes.release(tx, verdicts, batches)
    blocking.shift(tx, ((job, -n) for job, n in unblocked.items()))
    steps.wake(tx, flows)
    cancelled = [it.job for it in finished if it.awaited and it.state == CANCELLED]
    children = steps.needed_children(tx.db, cancelled, steps.UNFINISHED)
    ask_to_stop(tx, children, ASKED)
    return dict.fromkeys(children, "its flow was cancelled") | doomed


def ask_to_stop(tx: Transaction, jobs: Collection[int], level: int) -> None:
    """Store a cancel request for those of the jobs that are running."""
    running = f"id IN [?] AND state + 0 = {RUNNING} AND cancel < ? RETURNING id"
    if jobs and (
        asked := tx.db.column(f"UPDATE jobs SET cancel = ? WHERE {running}", level, tx.db.ids(jobs), level)
    ):
        tx.cancel_requested = tx.newsworthy = True
        tx.moved += asked


def cancel_queued(
    tx: Transaction,
    reasons: dict[int, str],
    outcome: Outcome = Outcome.CANCELLED,
    error_type: str | None = None,
) -> None:
    """Cancel those of the jobs that are queued, and in turn whatever had to follow them.

    With another `outcome`, the jobs themselves count as failed.
    """
    while reasons:
        tx.db.require_exclusive()  # Another node may be claiming them.
        state = CANCELLED if outcome is Outcome.CANCELLED else FAILED
        rows = tx.db.each(
            "job INT, report BLOB",
            [
                (job, json.encode(Report(outcome, Error(outcome, error_type, why))))
                for job, why in reasons.items()
            ],
            f"UPDATE jobs SET state = {state}, rank = 0, wake_at = NULL, finished_at = ?,"
            f" report = r.report FROM r WHERE id = r.job AND state + 0 <= {BLOCKED}"
            " RETURNING id, lane, batch, awaited, ties",
            tx.now,
        )
        ended = list(starmap(_Cancelled, rows))
        for (lane, batch), n in Counter((it.lane, it.batch) for it in ended).items():
            tx.move(lane, batch, READY, state, n)
        tx.finished += [it.job for it in ended]
        slots.record_endings(tx, [(it.job, it.lane) for it in ended])
        tx.newsworthy = True
        tied = [Finished(it.job, state, it.awaited, it.ties) for it in ended if it.awaited or it.ties]
        reasons = conclude(tx, tied, {it.batch for it in ended if it.batch})
        outcome, error_type = Outcome.CANCELLED, None


def fail_queued(tx: Transaction, reasons: dict[int, str]) -> None:
    """End queued jobs as if a first run had refused their arguments, with the same events and counts."""
    if not reasons:
        return
    rows = tx.db.run(
        f"UPDATE jobs SET state = {RUNNING}, rank = 0, owner = ?, attempts = 1, started_at = ?"
        f" WHERE id IN [?] AND state + 0 <= {BLOCKED} RETURNING id, claim, lane, batch",
        tx.owner, tx.now, tx.db.ids(list(reasons)),
    )  # fmt: skip
    refusals = []
    for job, claim, lane, batch in rows:
        tx.move(lane, batch, READY, RUNNING)
        error = Error(Outcome.FAILED, "InvalidInput", reasons[job])
        refusals.append(Ending(job, claim, Outcome.FAILED, error=error, own_fault=True))
    finish_if_claimed(tx, tx.owner, refusals)


def claims_of(tx: Transaction, owner: int) -> list[tuple[int, int, float]]:
    """job, claim and start."""
    return tx.db.run(f"SELECT id, claim, started_at FROM jobs WHERE state = {RUNNING} AND owner = ?", owner)


def interrupt(tx: Transaction, owner: int, why: str) -> int:
    """Release a dead owner's claims. This is all that recovery ever is."""
    error = Error(Outcome.INTERRUPTED, None, why)
    endings = [Ending(job, claim, Outcome.INTERRUPTED, error=error) for job, claim, _ in claims_of(tx, owner)]
    return len(finish_if_claimed(tx, owner, endings)) if endings else 0


def give_back(tx: Transaction, owner: int, spare: Collection[int], older_than: float = 0) -> None:
    """Release claims that a live owner never heard of."""
    if unknown := {
        job: Ending(job, claim, Outcome.UNSTARTED)
        for job, claim, started in claims_of(tx, owner)
        if job not in spare and (not older_than or started < tx.now - older_than)
    }:
        resumed = "SELECT job FROM steps WHERE job IN [?] AND state = 'waiting'"
        for flow in tx.db.column(resumed, tx.db.ids(list(unknown))):
            unknown[flow].outcome = Outcome.WAITING  # It keeps the attempt that it began before its wait.
        finish_if_claimed(tx, owner, list(unknown.values()))


def abandon(tx: Transaction, owner: int, job: int) -> None:
    """Mark a run that is being killed, so that its schedule goes on while its retry and locks wait."""
    tx.db.run("UPDATE jobs SET abandoned = 1 WHERE id = ? AND owner = ?", job, owner)
