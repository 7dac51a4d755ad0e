"""One notion of "blocked": a job waits for its locks, its causes, its time and its suspension to end.

Locks are taken in job order and causes are always older jobs, so no circle of waits can form.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct, json

from ..model.errors import NotFound
from .database import Database
from .schema import BLOCKED, CANCELLED, FAILED, READY, RUNNING, SUCCEEDED
from .transaction import Transaction

WAKES_AT_ONCE = 5000
_ENDED_AS = {FAILED: "failed", CANCELLED: "was cancelled"}


class Ties(Struct, frozen=True, omit_defaults=True):
    """`after` and `after_finished` hold ids of jobs and batches."""

    locks: tuple[str, ...] = ()
    after: tuple[int, ...] = ()
    after_finished: tuple[int, ...] = ()


read_ties = json.Decoder(Ties).decode


def shift(tx: Transaction, changes: Iterable[tuple[int, int]]) -> None:
    """Add to the blockers of queued jobs, or take from them."""
    rows = tx.db.each(
        "job INT, n INT",
        list(changes),
        f"UPDATE jobs SET blockers = blockers + r.n, state = CASE WHEN blockers + r.n > 0 THEN {BLOCKED}"
        f" ELSE {READY} END FROM r WHERE id = r.job AND state + 0 <= {BLOCKED} RETURNING lane, state",
    )
    for lane, state in set(rows):
        if state == READY:
            tx.made_ready(lane)


def wake_due(tx: Transaction) -> None:
    due = tx.db.column(
        "UPDATE jobs SET wake_at = NULL WHERE id IN"
        f" [SELECT id FROM jobs WHERE wake_at <= ? ORDER BY wake_at LIMIT {WAKES_AT_ONCE}] RETURNING id",
        tx.now,
    )
    shift(tx, ((job, -1) for job in due))
    tx.memory.find_next_wake(tx.db)


def holders(db: Database, names: Collection[str]) -> dict[str, int]:
    """The job at the front of each lock that has one."""
    rows = db.each(
        "name TEXT",
        [(name,) for name in names],
        "SELECT r.name, (SELECT min(turn) FROM locks WHERE locks.name = r.name) FROM r",
    )
    return {name: abs(turn) for name, turn in rows if turn}


def with_obstacles(db: Database, jobs: Collection[int], most: int = 500) -> set[int]:
    """The jobs and, as far as `most`, the unfinished ones that they wait for, directly or not."""
    found, unvisited = set(jobs), set(jobs)
    while unvisited and len(found) < most:
        rows = db.column(
            f"SELECT ties FROM jobs WHERE id IN [?] AND state + 0 = {BLOCKED}", db.ids(unvisited)
        )
        ties = [read_ties(stored) for stored in rows if stored]
        unvisited = set(holders(db, {name for each in ties for name in each.locks}).values())
        unvisited.update(cause for each in ties for cause in (*each.after, *each.after_finished))
        unvisited -= found
        found |= unvisited
    return found


def join_locks(tx: Transaction, turns: Sequence[tuple[str, int]], returning: bool = False) -> Counter[int]:
    """Line jobs up, and count the locks that each must wait for. A `returning` job regains its place."""
    names = {name for name, _ in turns}
    before = holders(tx.db, names)
    if returning:
        running = tx.db.run(
            f"SELECT id, ties FROM jobs WHERE id IN [?] AND state + 0 = {RUNNING}",
            tx.db.ids(set(before.values())),
        )
        tx.db.each(
            "name TEXT, job INT",
            [(name, job) for job, ties in running for name in read_ties(ties).locks],
            "UPDATE locks SET turn = -r.job FROM r WHERE locks.name = r.name AND turn = r.job",
        )
    tx.db.each("name TEXT, job INT", turns, "INSERT INTO locks SELECT * FROM r")
    after = holders(tx.db, names) if returning else dict(reversed(turns)) | before
    shift(tx, Counter(job for name, job in before.items() if after[name] != job).items())
    return Counter(job for name, job in turns if after[name] != job)


def leave_locks(tx: Transaction, turns: Sequence[tuple[str, int]]) -> None:
    names = {name for name, _ in turns}
    before = holders(tx.db, names)
    tx.db.each(
        "name TEXT, turn INT",
        [
            (name, turn)
            for name, job in turns
            for turn in ((job, -job) if before.get(name) == job else (job,))
        ],
        "DELETE FROM locks WHERE (name, turn) IN (SELECT name, turn FROM r)",
    )
    promoted = Counter(job for name, job in holders(tx.db, names).items() if before[name] != job)
    shift(tx, ((job, -n) for job, n in promoted.items()))


def standing(tx: Transaction, cause: int) -> dict[int, str | bool]:
    """For a job, or a batch and those it borrowed: False if unfinished, True if succeeded, else why not."""
    db = tx.db
    if (state := db.value("SELECT state FROM jobs WHERE id = ?", cause)) is not None:
        if state < SUCCEEDED:
            db.run("UPDATE jobs SET awaited = 1 WHERE id = ?", cause)
        return {cause: job_verdict(cause, state)}
    if (borrowed := db.value("SELECT borrowed FROM batches WHERE id = ?", cause)) is None:
        raise NotFound(f"There is no job or batch {cause} to wait for")
    found = {cause: batch_verdict(tx, cause)}
    for job in set(json.decode(borrowed).values()):
        if not cause < job <= db.value("SELECT last_job FROM batches WHERE id = ?", cause):
            found |= standing(tx, job) if db.run("SELECT 1 FROM jobs WHERE id = ?", job) else {}
    return found


def job_verdict(job: int, state: int) -> str | bool:
    return f"job {job} {_ENDED_AS[state]}" if state in _ENDED_AS else state == SUCCEEDED


def batch_verdict(tx: Transaction, batch: int) -> str | bool:
    tx.flush()
    rows = tx.db.run("SELECT queued + running, failed + cancelled FROM tallies WHERE scope = ?", -batch)
    unfinished, unsuccessful = rows[0] if rows else (0, 0)
    if unfinished:
        return False
    return f"{unsuccessful} of the jobs of batch {batch} did not succeed" if unsuccessful else True


def tie(
    tx: Transaction, tied: Sequence[tuple[int, Ties]], returning: bool = False
) -> tuple[Counter[int], dict[int, str]]:
    """Enter jobs in their locks and waits. Returns their blockers, and those whose cause has failed."""
    turns = [(name, job) for job, ties in tied for name in ties.locks]
    blockers = join_locks(tx, turns, returning) if turns else Counter()
    known: dict[int, dict[int, str | bool]] = {}
    waits: dict[tuple[int, int], int] = {}
    doomed: dict[int, str] = {}
    for job, ties in tied:
        for needs_success, named in enumerate((ties.after_finished, ties.after)):
            for name in named:
                if name not in known:
                    known[name] = _standing_or_gone(tx, name) if returning else standing(tx, name)
                for cause, verdict in known[name].items():
                    if verdict is False:
                        waits[cause, job] = needs_success
                    elif needs_success and isinstance(verdict, str):
                        doomed[job] = verdict
    if waits:
        rows = [(*pair, needs_success) for pair, needs_success in waits.items()]
        tx.db.each(
            "cause INT, job INT, needs INT",
            rows,
            "INSERT INTO waits SELECT * FROM r WHERE true ON CONFLICT DO NOTHING",
        )
        blockers.update(job for _, job in waits)
    return blockers, doomed


def _standing_or_gone(tx: Transaction, cause: int) -> dict[int, str | bool]:
    try:
        return standing(tx, cause)
    except NotFound:
        return {}


def release_waits(tx: Transaction, verdicts: dict[int, str | bool]) -> dict[int, str]:
    """Unblock what waited for these finished causes. Returns the jobs to cancel instead, with why."""
    rows = tx.db.run(
        "DELETE FROM waits WHERE cause IN [?] RETURNING cause, job, needs_success", tx.db.ids(list(verdicts))
    )
    shift(tx, ((job, -n) for job, n in Counter(row[1] for row in rows).items()))
    return {job: why for cause, job, needs in rows if needs and isinstance(why := verdicts[cause], str)}
