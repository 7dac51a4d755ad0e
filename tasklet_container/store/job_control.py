"""What operators and clients do to existing jobs: cancel, retry, suspend and delete."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from ..model.jobs import STATES
from . import blocking, causes, endings, keys, slots, steps, views
from .keys import Holder, Key
from .reach import EVERYTHING, Reach
from .schema import BLOCKED, CANCELLED, FAILED, READY, RUNNING, SUCCEEDED
from .transaction import TALLY, Transaction

_QUIET_UNTIL_RETRIED = 2


def cancel(
    tx: Transaction, jobs: Collection[int], why: str, force: bool = False, reach: Reach = EVERYTHING
) -> list[int]:
    """Queued jobs end now; running ones are asked to. Returns those that were unfinished.

    `force` spares a flow's children that are out of `reach`. They are asked to stop once the flow has ended.
    """
    db, level = tx.db, endings.FORCED if force else endings.ASKED
    rows = db.run(f"SELECT id, state FROM jobs WHERE id IN [?] AND state + 0 < {SUCCEEDED}", db.ids(jobs))
    if force and (children := steps.needed_children(db, [job for job, _ in rows], steps.UNFINISHED)):
        cancel(tx, reach.in_profiles(db, children), "its flow was cancelled", force, reach)
    endings.ask_to_stop(tx, [job for job, state in rows if state == RUNNING], level)
    endings.cancel_queued(tx, {job: why for job, state in rows if state != RUNNING})
    return [job for job, _ in rows]


def count_running(tx: Transaction, jobs: Collection[int]) -> int:
    query = f"SELECT count(*) FROM jobs WHERE id IN [?] AND state + 0 = {RUNNING}"
    return int(tx.db.value(query, tx.db.ids(jobs)))


def cancel_requests(tx: Transaction, owner: int) -> list[tuple[int, bool]]:
    """This owner's runs that must stop, and whether by force. The list is filled by the commit."""
    asked = f"state = {RUNNING} AND owner = ? AND cancel > 0"
    return tx.db.run_soon(f"SELECT id, cancel = {endings.FORCED} FROM jobs WHERE {asked}", owner)


class _Candidate(NamedTuple):
    """A job that someone has asked to retry."""

    id: int
    lane: int
    batch: int | None
    state: int
    attempts: int
    stored_ties: bytes | None
    unique: str | None
    actor: str | None
    #: The profile and plugin of its actor, if that is alive.
    actors_plugin: str | None


def _candidates(tx: Transaction, jobs: Collection[int]) -> list[_Candidate]:
    rows = tx.db.run(
        "SELECT id, lane, batch, state, attempts, ties, unique_key, actor,"
        " (SELECT profile || '/' || plugin FROM actors a WHERE a.id = j.actor AND stopping = 0)"
        " FROM jobs j WHERE id IN [?] ORDER BY id",
        tx.db.ids(jobs),
    )
    return [_Candidate(*row) for row in rows]


def _own_bar(tx: Transaction, job: _Candidate) -> str | None:
    lane = tx.catalog.lanes[job.lane]
    if job.state < FAILED:
        return "it has succeeded" if job.state == SUCCEEDED else "it has not finished"
    if lane.origin == "pinned":
        return "it belonged to one host's start, stop or service; reload its plugin instead"
    if job.actor is not None and job.actors_plugin != f"{lane.profile}/{lane.tasklet.partition('.')[0]}":
        return f"its actor {job.actor} has been stopped"
    if lane.queue and lane.queue not in tx.catalog.queues:
        return f"its queue {lane.queue} has been deleted"
    return None


def _bars(tx: Transaction, jobs: list[_Candidate]) -> tuple[dict[int, str], dict[Key, Holder]]:
    """Why each job that cannot be retried cannot, and the free keys that the others would take."""
    bars = {job.id: bar for job in jobs if (bar := _own_bar(tx, job))}
    # A job that has ever run saw all its causes succeed.
    followers = {
        job.id: blocking.read_ties(job.stored_ties).after
        for job in jobs
        if job.stored_ties and not job.attempts and job.id not in bars
    }
    for follower, cause in causes.lost(tx, followers).items():
        bars[follower] = f"job or batch {cause}, which it must follow, is gone and was not seen to succeed"
    wanted = {
        job.id: Key.of(job.unique, tx.catalog.lanes[job.lane], job.actor)
        for job in reversed(jobs)
        if job.unique and job.id not in bars
    }
    holders = keys.holders(tx.db, set(wanted.values()))
    taken: dict[Key, Holder] = {}
    for job_id, key in wanted.items():
        holder = holders.get(key) or taken.setdefault(key, Holder(job_id, None, 0))
        if holder.job != job_id:
            bars[job_id] = f"job {holder.job} has since taken its unique key"
    return bars, taken


def why_not_retried(tx: Transaction, job: int) -> str:
    bars, _ = _bars(tx, _candidates(tx, [job]))
    return bars.get(job, "what it must follow has not succeeded; retry that first")


def retry(
    tx: Transaction,
    jobs: Collection[int],
    quiet: bool = False,
    followers: bool = False,
    reach: Reach = EVERYTHING,
) -> list[int]:
    """Queue failed or cancelled jobs again, with their retries unspent. Returns those that now are queued.

    A `quiet` retry emits no `job.*` events, so a handler that retries failed jobs does so once.
    `followers` adds the jobs that were cancelled for following those that now are queued.
    A flow takes along the children that it still needs, and they are not listed.
    Followers and children that are out of `reach` stay as they are.
    """
    queued = _queue_again(tx, jobs, quiet, reach)
    # Whoever names a job wants it to run, however late. A follower that comes along still expires.
    tx.db.run(
        "UPDATE jobs SET expires_at = NULL WHERE id IN [?] AND expires_at IS NOT NULL", tx.db.ids(queued)
    )
    if followers and (cancelled := causes.doomed_by(tx.db, queued, reach)):
        queued = sorted(queued + _queue_again(tx, cancelled, quiet, reach))
        tx.check_expiries_at(tx.now)
    return queued


def _queue_again(tx: Transaction, jobs: Collection[int], quiet: bool, reach: Reach) -> list[int]:
    db = tx.db
    candidates = _candidates(tx, jobs)
    bars, taken_keys = _bars(tx, candidates)
    keys.give(tx, taken_keys)
    returning = [job for job in candidates if job.id not in bars]
    again = [job.id for job in returning]
    endings.archive_runs(tx, again)
    slots.record_endings(tx, [(job.id, job.lane) for job in returning], count=-1)
    homes = {lane: endings.waiting_lane(tx, lane) for lane in {job.lane for job in returning}}
    db.each(
        "job INT, home INT",
        [(job.id, homes[job.lane]) for job in returning],
        f"UPDATE jobs SET state = {BLOCKED}, blockers = 1, lane = r.home, rank = priority, held = 0,"
        " cancel = 0, failures = 0, crashes = 0, abandoned = 0, started_at = NULL, finished_at = NULL,"
        " progress = NULL, report = NULL, result = NULL, quiet = CASE WHEN quiet = 1 THEN 1 ELSE ? END"
        " FROM r WHERE id = r.job",
        _QUIET_UNTIL_RETRIED if quiet else 0,
    )
    for (lane, batch, state), n in Counter((job.lane, job.batch, job.state) for job in returning).items():
        tx.count(lane, batch, state, -n)
        tx.count(homes[lane], batch, READY, n)
    tx.memory.queued += len(again)
    causes.reopen_batches(tx, again, {job.batch for job in returning if job.batch})
    tied = [(job.id, blocking.read_ties(job.stored_ties)) for job in returning if job.stored_ties]
    blockers, doomed = blocking.tie(tx, tied, returning=True)
    blocking.shift(tx, [(job, blockers[job] - 1) for job in again])
    endings.cancel_queued(tx, doomed)
    tx.moved += again
    queued = sorted(views.unfinished(db, again)) if doomed else again
    if children := steps.needed_children(db, queued, steps.UNSUCCESSFUL):
        retry(tx, reach.in_profiles(db, children), quiet, reach=reach)
    return queued


def hold(tx: Transaction, job: int, held: bool) -> None:
    """Suspend or resume one job. A running one is held if it comes back."""
    changed = tx.db.run(
        f"UPDATE jobs SET held = ? WHERE id = ? AND held <> ? AND state + 0 < {SUCCEEDED} RETURNING id",
        int(held), job, int(held),
    )  # fmt: skip
    if changed:
        blocking.shift(tx, [(job, 1 if held else -1)])
        tx.moved.append(job)


def delete(tx: Transaction, jobs: Collection[int]) -> list[int]:
    """Remove jobs with their runs, logs and keys. Queued ones are cancelled first; running ones stay."""
    db, listed = tx.db, tx.db.ids(jobs)
    queued = db.column(f"SELECT id FROM jobs WHERE id IN [?] AND state + 0 <= {BLOCKED}", listed)
    endings.cancel_queued(tx, dict.fromkeys(queued, "deleted"))
    tx.pin_last_id()
    rows = db.run(
        f"DELETE FROM jobs WHERE id IN [?] AND state + 0 BETWEEN {SUCCEEDED} AND {CANCELLED}"
        " RETURNING id, lane, state, batch",
        listed,
    )
    deleted = [job for job, *_ in rows]
    listed = db.ids(deleted)
    for table in ("runs", "logs", "large_arguments", "waits", "steps", "signals", "inbox"):
        db.run(f"DELETE FROM {table} WHERE job IN [?]", listed)
    keys.free(tx, deleted)
    for (lane, state), n in Counter((lane, state) for _, lane, state, _ in rows).items():
        tx.count(lane, None, state, -n)
    # A batch keeps the counts that it ended with, as they decide the fate of jobs that follow it.
    for (batch, state), n in Counter((batch, state) for _, _, state, batch in rows if batch).items():
        column = f"deleted_{STATES[TALLY[state]]}"
        db.run(f"UPDATE batches SET {column} = {column} + ? WHERE id = ?", n, batch)
    return deleted
