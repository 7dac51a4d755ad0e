"""One notion of "blocked": a job waits for its locks, its causes, its time and its suspension to end.

Locks are taken in job order and causes are always older jobs, so no circle of waits can form.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct, json

from ..model.errors import InvalidInput, NotFound
from . import causes
from .database import Database
from .schema import BLOCKED, DOOMED, PENDING, READY
from .transaction import Transaction

WAKES_AT_ONCE = 5000
#: Each pair of a job and a cause is a row, so many jobs after many causes would hold up the store.
MOST_PAIRS = 1_000_000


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
        f" [SELECT id FROM jobs WHERE wake_at <= ? ORDER BY wake_at LIMIT {WAKES_AT_ONCE} UNLESS TAKEN]"
        " RETURNING id",
        tx.now,
    )
    shift(tx, ((job, -1) for job in due))
    if len(due) < WAKES_AT_ONCE:  # Any that are still due are being woken by another node.
        tx.memory.find_next_wake(tx.db, after=tx.now)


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
        listed = db.ids(unvisited)
        rows = db.column(f"SELECT ties FROM jobs WHERE id IN [?] AND state + 0 = {BLOCKED}", listed)
        ties = [read_ties(stored) for stored in rows if stored]
        unvisited = set(holders(db, {name for each in ties for name in each.locks}).values())
        unvisited.update(
            db.column(f"SELECT cause FROM waits WHERE job IN [?] AND outcome = {PENDING}", listed)
        )
        unvisited -= found
        found |= unvisited
    return found


def join_locks(tx: Transaction, turns: Sequence[tuple[str, int]], returning: bool = False) -> Counter[int]:
    """Line jobs up, and count the locks that each must wait for. A `returning` job regains its place."""
    names = {name for name, _ in turns}
    before = holders(tx.db, names)
    if returning:  # But not from a job that is running, or from a flow that waits.
        running = tx.db.run(
            "SELECT id, ties FROM jobs WHERE id IN [?] AND started_at IS NOT NULL",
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


def tie(
    tx: Transaction, tied: Sequence[tuple[int, Ties]], returning: bool = False
) -> tuple[Counter[int], dict[int, str]]:
    """Enter jobs in their locks and waits. Returns their blockers, and those whose cause has failed."""
    verdicts = _verdicts_on_causes(tx, [ties for _, ties in tied], returning)
    turns = [(name, job) for job, ties in tied for name in ties.locks]
    blockers = join_locks(tx, turns, returning) if turns else Counter()
    waits: list[causes.Wait] = []
    doomed: dict[int, str] = {}
    for job, ties in tied if verdicts else ():
        needed = dict.fromkeys(ties.after_finished, False) | dict.fromkeys(ties.after, True)
        for cause, needs_success in needed.items():
            if cause not in verdicts:
                continue
            waits.append(wait := causes.Wait.on(cause, verdicts[cause], job, needs_success))
            if wait.outcome == PENDING:
                blockers[job] += 1
            elif wait.outcome == DOOMED:
                doomed[job] = str(verdicts[cause])
    causes.record(tx, waits)
    return blockers, doomed


def _verdicts_on_causes(tx: Transaction, all_ties: list[Ties], returning: bool) -> dict[int, causes.Verdict]:
    """A new job is refused if a cause is gone. For a returning one, `retry` has judged that."""
    pairs = sum(len(ties.after) + len(ties.after_finished) for ties in all_ties)
    if not returning and pairs > max(MOST_PAIRS, 10 * len(all_ties)):
        raise InvalidInput(
            f"These jobs would follow others in {pairs:,} pairs, and the limit is {MOST_PAIRS:,}. "
            "Submit the earlier jobs as a batch, and follow that."
        )
    named = {cause for ties in all_ties for cause in (*ties.after, *ties.after_finished)}
    verdicts = causes.watch(tx, named) if named else {}
    if not returning and (gone := named - verdicts.keys()):
        raise NotFound(f"There is no job or batch {min(gone)} to wait for")
    return verdicts
