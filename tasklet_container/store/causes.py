"""Who waits for what. A job follows jobs and batches, a batch waits for the earlier jobs that it shares,
and a flow for its children.

A row of `waits` stays after its cause has finished. So it tells how a pruned cause ended and whom a failure
cancelled, and it keeps retention away from the cause until the waiter has finished too.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from .database import Database
from .reach import Reach
from .schema import (
    BLOCKED,
    BY_BATCH,
    BY_FLOW,
    BY_JOB,
    CANCELLED,
    DOOMED,
    FAILED,
    MET,
    PENDING,
    SUCCEEDED,
    UNMET,
)
from .transaction import Transaction

#: Of a job or a batch: False while it is unfinished, True if it succeeded, and otherwise why it did not.
Verdict = bool | str
_ENDED_AS = {FAILED: "failed", CANCELLED: "was cancelled"}


class Wait(NamedTuple):
    cause: int
    #: The id of a job, or of a batch.
    waiter: int
    needs_success: bool
    outcome: int

    @classmethod
    def on(cls, cause: int, verdict: Verdict, waiter: int, needs_success: bool) -> "Wait":
        if isinstance(verdict, str):
            return cls(cause, waiter, needs_success, DOOMED if needs_success else UNMET)
        return cls(cause, waiter, needs_success, MET if verdict else PENDING)


class Released(NamedTuple):
    #: How many blockers each waiting job has lost.
    unblocked: Counter[int]
    #: Jobs to cancel, as what they must follow did not succeed, with why.
    doomed: dict[int, str]
    #: Flows to wake, as a child of theirs has ended.
    flows: set[int]


def is_awaited(first: str, last: str) -> str:
    """SQL for whether an unfinished job or batch waits, or has waited, for one of a range of ids."""
    return (
        f"EXISTS (SELECT 1 FROM waits w WHERE cause BETWEEN {first} AND {last} AND coalesce("
        f"(SELECT state < {SUCCEEDED} FROM jobs WHERE id = w.job),"
        " (SELECT finished_at IS NULL FROM batches WHERE id = w.job)))"
    )


def states(db: Database, jobs: Collection[int]) -> dict[int, int]:
    """A pruned job's state is known for as long as its unique key is."""
    listed = db.ids(jobs)
    rows = db.run(
        "SELECT id, state FROM jobs WHERE id IN [?]"
        " UNION ALL SELECT job, state FROM unique_keys WHERE job IN [?] AND state IS NOT NULL",
        listed, listed,
    )  # fmt: skip
    return dict(rows)


def job_verdict(job: int, state: int) -> Verdict:
    return f"job {job} {_ENDED_AS[state]}" if state in _ENDED_AS else state == SUCCEEDED


def watch(tx: Transaction, causes: Collection[int]) -> dict[int, Verdict]:
    """How jobs and batches stand, leaving out those that are gone. Any later ending comes to `release`."""
    db = tx.db
    found = {job: job_verdict(job, state) for job, state in states(db, causes).items()}
    if undecided := [job for job, verdict in found.items() if verdict is not True]:
        db.run("UPDATE jobs SET awaited = 1 WHERE id IN [?] AND awaited = 0", db.ids(undecided))
    if others := [cause for cause in causes if cause not in found]:
        found |= _batch_verdicts(tx, others)
    return found


def _batch_verdicts(tx: Transaction, batches: Collection[int]) -> dict[int, Verdict]:
    rows = tx.db.run(
        "SELECT id, coalesce((SELECT queued + running FROM tallies WHERE scope = -b.id), 0),"
        f" (SELECT 1 FROM waits WHERE job = b.id AND outcome = {PENDING} LIMIT 1),"
        " coalesce((SELECT failed + cancelled FROM tallies WHERE scope = -b.id), 0)"
        f" + (SELECT count(*) FROM waits WHERE job = b.id AND outcome = {UNMET})"
        " FROM batches b WHERE id IN [?]",
        tx.db.ids(batches),
    )
    verdicts: dict[int, Verdict] = {}
    for batch, own_unfinished, shared_unfinished, unsuccessful in rows:
        _, queued, running, _, failed, cancelled = tx.tallies.get(-batch) or [0] * 6  # Not yet written.
        if own_unfinished + queued + running or shared_unfinished:
            verdicts[batch] = False
        elif unsuccessful := unsuccessful + failed + cancelled:
            verdicts[batch] = f"{unsuccessful} of the jobs of batch {batch} did not succeed"
        else:
            verdicts[batch] = True
    return verdicts


def record(tx: Transaction, waits: Sequence[Wait], waiter: int = BY_JOB) -> None:
    tx.db.each(
        "cause INT, job INT, needs_success INT, outcome INT",
        [(wait.cause, wait.waiter, int(wait.needs_success), wait.outcome) for wait in waits],
        "INSERT INTO waits SELECT r.*, ? FROM r WHERE true"
        " ON CONFLICT (cause, job) DO UPDATE SET outcome = excluded.outcome",
        waiter,
    )


def share(tx: Transaction, batch: int, jobs: Collection[int]) -> None:
    """Make a batch wait for earlier jobs, which hold the unique keys of some of its items."""
    waits = [Wait.on(job, verdict, batch, False) for job, verdict in watch(tx, jobs).items()]
    record(tx, waits, BY_BATCH)


def release(tx: Transaction, finished: Mapping[int, Verdict], batches: Collection[int]) -> Released:
    """End the waits for finished jobs, and for the batches that have finished with them."""
    released = Released(Counter(), {}, set())
    sharing = _end_waits(tx, finished, released)
    _end_waits(tx, finish_batches(tx, {*batches, *sharing}), released)
    return released


def finish_batches(tx: Transaction, batches: Collection[int]) -> dict[int, Verdict]:
    """Record the end of those of the batches that have nothing left to wait for."""
    verdicts = _batch_verdicts(tx, batches) if batches else {}
    ended: dict[int, Verdict] = {batch: verdict for batch, verdict in verdicts.items() if verdict}
    if ended:
        listed = tx.db.ids(list(ended))
        tx.db.run("UPDATE batches SET finished_at = ? WHERE id IN [?]", tx.now, listed)
        tx.db.run(f"DELETE FROM waits WHERE job IN [?] AND outcome = {MET}", listed)
        tx.finished += ended
    return ended


def _end_waits(tx: Transaction, verdicts: Mapping[int, Verdict], released: Released) -> set[int]:
    """Adds the waiting jobs to `released`, and returns the waiting batches."""
    db, rows = tx.db, []
    pending = f"WHERE cause IN [?] AND outcome + 0 = {PENDING} RETURNING cause, job, outcome, waiter"
    if succeeded := [cause for cause, verdict in verdicts.items() if verdict is True]:
        listed = db.ids(succeeded)
        rows += db.run(f"UPDATE waits SET outcome = {MET} {pending}", listed)
        # A cause that has succeeded on a retry no longer counts against those who saw it fail.
        db.run(f"UPDATE waits SET outcome = {MET} WHERE cause IN [?] AND outcome + 0 <> {MET}", listed)
    if unsuccessful := [cause for cause, verdict in verdicts.items() if verdict is not True]:
        rows += db.run(
            "UPDATE waits SET outcome = CASE WHEN needs_success = 1 AND (SELECT state FROM jobs"
            f" WHERE id = job) <= {BLOCKED} THEN {DOOMED} ELSE {UNMET} END {pending}",
            db.ids(unsuccessful),
        )
    batches = set()
    for cause, waiter, outcome, kind in rows:
        if kind == BY_BATCH:
            batches.add(waiter)
        elif kind == BY_FLOW:
            released.flows.add(waiter)
        else:
            released.unblocked[waiter] += 1
        if outcome == DOOMED:
            released.doomed[waiter] = str(verdicts[cause])
    return batches


def reopen_batches(tx: Transaction, retried: Collection[int], their_batches: Collection[int]) -> None:
    """A batch is under way again when one of its jobs is, be that its own or a shared one."""
    db = tx.db
    sharing = db.column(
        f"UPDATE waits SET outcome = {PENDING} WHERE cause IN [?] AND waiter = {BY_BATCH} RETURNING job",
        db.ids(retried),
    )
    db.run("UPDATE batches SET finished_at = NULL WHERE id IN [?]", db.ids({*their_batches, *sharing}))


def doomed_by(db: Database, jobs: Collection[int], reach: Reach) -> set[int]:
    """The jobs that were cancelled for following these or their batches, as far as `reach` goes."""
    found: set[int] = set()
    latest = set(jobs)
    while latest:
        listed = db.ids(latest)
        batches = db.column(
            "SELECT batch FROM jobs WHERE id IN [?] AND batch IS NOT NULL"
            f" UNION SELECT job FROM waits WHERE cause IN [?] AND waiter = {BY_BATCH}",
            listed, listed,
        )  # fmt: skip
        followers = db.column(
            f"SELECT job FROM waits WHERE cause IN [?] AND outcome + 0 = {DOOMED}",
            db.ids({*latest, *batches}),
        )
        latest = set(reach.in_profiles(db, followers)) - found
        found |= latest
    return found


def lost(tx: Transaction, followers: Mapping[int, Collection[int]]) -> dict[int, int]:
    """For each job, given what it must follow: a cause that is gone, and was not seen to succeed."""
    named = {cause for causes in followers.values() for cause in causes}
    if not named or not (gone := named - watch(tx, named).keys()):
        return {}
    met = set(
        tx.db.run(
            f"SELECT job, cause FROM waits WHERE job IN [?] AND outcome = {MET}", tx.db.ids(list(followers))
        )
    )
    return {
        job: cause
        for job, causes in followers.items()
        for cause in causes
        if cause in gone and (job, cause) not in met
    }
