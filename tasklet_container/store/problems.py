"""The record of problems, and the facts from which they are found."""

from collections.abc import Collection, Set
from typing import NamedTuple

from msgspec import structs

from ..model.problems import Problem, ProblemKey
from .catalog import Lane, TaskletKey
from .database import Database
from .schema import FAILED, HAS_FAILED, LANE_HEAD, SUCCEEDED
from .transaction import Transaction

#: `last_success` is the time of the round that recorded a run, which is up to this much after its end.
_RECORDED_WITHIN = 1.0
_ENDED = (
    "SELECT profile, tasklet, origin, finished_at, j.id FROM lanes l CROSS JOIN jobs j WHERE l.id IN [?]"
    " AND j.id = (SELECT id FROM jobs WHERE state = {} AND lane = l.id ORDER BY rank DESC, id DESC LIMIT 1)"
).format


class Ended(NamedTuple):
    """When a job ended. Of two that ended at one instant, the newer job counts as the later."""

    at: float = 0.0
    job: int = 0


class Backlog(NamedTuple):
    lane: Lane
    queued: int
    #: The next job that is ready to run.
    head: int | None


def read(db: Database) -> dict[ProblemKey, Problem]:
    found = (Problem(*row) for row in db.run("SELECT * FROM problems"))
    return {problem.key: problem for problem in found}


def save(tx: Transaction, problems: Collection[Problem]) -> None:
    tx.db.each(
        "kind TEXT, profile TEXT, subject TEXT, message TEXT, job INT, mark REAL, held_until REAL,"
        " is_open INT, since REAL, openings INT, owner INT",
        [tuple(int(it) if type(it) is bool else it for it in structs.astuple(each)) for each in problems],
        "INSERT INTO problems SELECT * FROM r WHERE true ON CONFLICT (kind, profile, subject) DO UPDATE SET "
        + ", ".join(f"{column} = excluded.{column}" for column in Problem.__struct_fields__[3:]),
    )


def latest_failures(db: Database) -> list[tuple[Lane, Ended]]:
    """Each lane's newest failed job, and the last few to fail, among which may be older jobs."""
    lanes = db.column("SELECT scope FROM tallies WHERE scope > 0 AND failed > 0")
    if not lanes:
        return []
    rows = db.run(_ENDED(FAILED), db.ids(lanes)) + db.run(
        "SELECT profile, tasklet, origin, finished_at, j.id FROM (SELECT id, lane, finished_at FROM jobs"
        f" WHERE {HAS_FAILED} ORDER BY finished_at DESC LIMIT 100) j CROSS JOIN lanes l WHERE l.id = lane"
    )
    return [(Lane(profile, name, origin), Ended(at, job)) for profile, name, origin, at, job in rows]


def latest_successes(db: Database, tasklets: Set[TaskletKey]) -> dict[TaskletKey, Ended]:
    """The measures know of a success whose job has been pruned, or was older than others."""
    if not tasklets:
        return {}
    # Lanes have no index by name, so in SQL each lane would be compared with each of the tasklets.
    every = db.run(
        "SELECT profile, tasklet, id, value FROM lanes LEFT JOIN measures ON lane = id"
        " AND name = 'last_success' WHERE tasklet <> ''"
    )
    measured = [row for row in every if (row[0], row[1]) in tasklets]
    found = [((profile, name), Ended(at - _RECORDED_WITHIN)) for profile, name, _, at in measured if at]
    if lanes := [lane for _, _, lane, _ in measured]:
        rows = db.run(_ENDED(SUCCEEDED), db.ids(lanes))
        found += [((profile, name), Ended(at, job)) for profile, name, _, at, job in rows]
    return dict(sorted(found))


def backlogs(db: Database) -> list[Backlog]:
    """The tasklets' lanes that have queued jobs."""
    rows = db.run(
        f"SELECT profile, tasklet, origin, queued, {LANE_HEAD} FROM tallies CROSS JOIN lanes l"
        " WHERE l.id = scope AND queued > 0 AND tasklet <> ''"
    )
    return [
        Backlog(Lane(profile, name, origin), queued, head) for profile, name, origin, queued, head in rows
    ]


def missed_and_not_made_up(db: Database) -> dict[TaskletKey, tuple[float, str]]:
    """The latest missed slot, and its cause, of each tasklet whose schedule has made no job since."""
    rows = db.run(
        "SELECT profile, tasklet, last_slot, reason FROM passes p CROSS JOIN cursors c"
        " WHERE c.id = cursor_id AND kind = 'missed' AND c.fired = p.fired ORDER BY last_slot"
    )
    return {(profile, tasklet): (slot, reason) for profile, tasklet, slot, reason in rows}
