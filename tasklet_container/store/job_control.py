"""What operators and clients do to existing jobs: cancel, retry, suspend and delete."""

from collections import Counter
from collections.abc import Collection

from . import blocking, endings, views
from .database import Row
from .schema import BLOCKED, CANCELLED, FAILED, READY, RUNNING, SUCCEEDED
from .transaction import Transaction

_QUIET_UNTIL_RETRIED = 2


def cancel(tx: Transaction, jobs: Collection[int], why: str, force: bool = False) -> list[int]:
    """Queued jobs end now; running ones are asked to. Returns those that were unfinished."""
    db, level = tx.db, endings.FORCED if force else endings.ASKED
    rows = db.run(f"SELECT id, state FROM jobs WHERE id IN [?] AND state + 0 < {SUCCEEDED}", db.ids(jobs))
    if running := [job for job, state in rows if state == RUNNING]:
        db.run("UPDATE jobs SET cancel = ? WHERE id IN [?] AND cancel < ?", level, db.ids(running), level)
        tx.cancel_requested = tx.newsworthy = True
        tx.moved += running
    endings.cancel_queued(tx, {job: why for job, state in rows if state != RUNNING})
    return [job for job, _ in rows]


def cancel_requests(tx: Transaction, owner: int) -> dict[int, bool]:
    """This owner's runs that must stop, and whether by force."""
    rows = tx.db.run(
        f"SELECT id, cancel FROM jobs WHERE state = {RUNNING} AND owner = ? AND cancel > 0", owner
    )
    return {job: level == endings.FORCED for job, level in rows}


def _candidates(tx: Transaction, jobs: Collection[int]) -> list[tuple[Row, str | None]]:
    """The id, lane, batch, state and ties of each job, oldest first, and why it cannot be retried."""
    rows = tx.db.run(
        "SELECT id, lane, batch, state, ties, actor,"
        " (SELECT profile || '/' || plugin FROM actors a WHERE a.id = j.actor AND stopping = 0),"
        " (SELECT max(id) FROM jobs n WHERE n.unique_key = j.unique_key AND n.unique_key IS NOT NULL)"
        " FROM jobs j WHERE id IN [?] ORDER BY id",
        tx.db.ids(jobs),
    )
    return [(row[:5], _bar_to_retry(tx, row)) for row in rows]


def _bar_to_retry(tx: Transaction, row: Row) -> str | None:
    job, lane_id, _, state, _, actor, actors_plugin, newest_with_key = row
    lane = tx.catalog.lanes[lane_id]
    if state < FAILED:
        return "it has succeeded" if state == SUCCEEDED else "it has not finished"
    if lane.origin == "pinned":
        return "it belonged to one host's start, stop or service; reload its plugin instead"
    if actor is not None and actors_plugin != f"{lane.profile}/{lane.tasklet.partition('.')[0]}":
        return f"its actor {actor} has been stopped"
    if lane.queue and lane.queue not in tx.catalog.queues:
        return f"its queue {lane.queue} has been deleted"
    if newest_with_key not in (None, job):
        return f"the newer job {newest_with_key} has its unique key"
    return None


def why_not_retried(tx: Transaction, job: int) -> str:
    [(_, bar)] = _candidates(tx, [job])
    return bar or "what it must follow has not succeeded; retry that first"


def retry(tx: Transaction, jobs: Collection[int], quiet: bool = False) -> list[int]:
    """Queue failed or cancelled jobs again, with their retries unspent. Returns those that now are queued.

    A `quiet` retry emits no `job.*` events, so a handler that retries failed jobs does so once.
    """
    db = tx.db
    rows = [row for row, bar in _candidates(tx, jobs) if not bar]
    again = [row[0] for row in rows]
    endings.archive_runs(tx, again)
    homes = {lane: endings.waiting_lane(tx, lane) for lane in {row[1] for row in rows}}
    db.each(
        "job INT, home INT",
        [(row[0], homes[row[1]]) for row in rows],
        f"UPDATE jobs SET state = {BLOCKED}, blockers = 1, lane = r.home, rank = priority, held = 0,"
        " cancel = 0, failures = 0, crashes = 0, abandoned = 0, started_at = NULL, finished_at = NULL,"
        " progress = NULL, report = NULL, result = NULL, quiet = CASE WHEN quiet = 1 THEN 1 ELSE ? END"
        " FROM r WHERE id = r.job",
        _QUIET_UNTIL_RETRIED if quiet else 0,
    )
    for (lane, batch, state), n in Counter(row[1:4] for row in rows).items():
        tx.count(lane, batch, state, -n)
        tx.count(homes[lane], batch, READY, n)
    tx.memory.queued += len(rows)
    tied = [(row[0], blocking.read_ties(row[4])) for row in rows if row[4]]
    blockers, doomed = blocking.tie(tx, tied, returning=True)
    blocking.shift(tx, [(job, blockers[job] - 1) for job in again])
    endings.cancel_queued(tx, doomed)
    tx.moved += again
    return sorted(views.unfinished(db, again)) if doomed else again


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
    """Remove jobs with their runs and logs. Queued ones are cancelled first; running ones stay."""
    db, listed = tx.db, tx.db.ids(jobs)
    queued = db.column(f"SELECT id FROM jobs WHERE id IN [?] AND state + 0 <= {BLOCKED}", listed)
    endings.cancel_queued(tx, dict.fromkeys(queued, "deleted"))
    tx.pin_last_id()
    rows = db.run(
        f"DELETE FROM jobs WHERE id IN [?] AND state + 0 BETWEEN {SUCCEEDED} AND {CANCELLED}"
        " RETURNING id, lane, state",
        listed,
    )
    for table in ("runs", "logs", "large_arguments"):
        db.run(f"DELETE FROM {table} WHERE job IN [?]", db.ids([row[0] for row in rows]))
    for (lane, state), n in Counter(row[1:] for row in rows).items():
        tx.count(lane, None, state, -n)  # A batch keeps the counts that it ended with.
    return [row[0] for row in rows]
