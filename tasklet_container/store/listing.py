"""Finding and counting jobs, in a time that does not grow with the store."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from heapq import nlargest
from typing import NamedTuple

from msgspec import Struct

from ..model.errors import InvalidInput, NotFound
from ..model.jobs import STATES, JobState
from ..model.names import short_names
from ..model.replies import Counts
from . import keys
from .catalog import Lane
from .claims import ANY_PRIORITY
from .database import Database, Row
from .reach import EVERYTHING, Reach
from .schema import BLOCKED, FAILED, HAS_FAILED
from .transaction import TALLY

NEWEST = 1 << 62
#: Up to this many jobs are sifted for an actor's. Past it, the actor's own are sifted for their state.
_SIFTED = 5000
#: A part of the index `jobs_by_state`, as a row of `r`.
PART = "state INT, lane INT, rank INT, above INT, below INT"


class Selection(Struct, frozen=True):
    """`tasklet` is a name or a pattern, with or without its plugin."""

    profile: str | None = None
    tasklet: str | None = None
    states: tuple[JobState, ...] = STATES
    queue: str | None = None
    topic: str | None = None
    batch: int | None = None
    actor: str | None = None
    #: Whether start-up, stop and service jobs count.
    pinned: bool = True
    #: Whether only the jobs of schedules count.
    only_scheduled: bool = False
    reach: Reach = EVERYTHING

    def covers(self, lane: Lane) -> bool:
        return (
            self.profile in (None, lane.profile)
            and self.reach.covers(lane.profile, lane.queue)
            and self.queue in (None, lane.queue)
            and self.topic in (None, lane.topic)
            and (self.pinned or lane.origin != "pinned")
            and (not self.only_scheduled or lane.is_scheduled)
            and (self.actor is None or lane.origin == "actor")
            and (self.tasklet is None or matches(lane.tasklet, self.tasklet))
        )


def matches(tasklet: str, pattern: str) -> bool:
    return bool(tasklet) and any(fnmatchcase(name, pattern) for name in (tasklet, *short_names(tasklet)))


def tallies(db: Database, queue: str | None = None) -> list[tuple[int, Lane, list[int]]]:
    """Each lane, or each of one queue, with its counts."""
    sql = (
        "SELECT l.*, queued, running, succeeded, failed, cancelled FROM lanes l CROSS JOIN tallies"
        " WHERE scope = l.id"
    )
    rows = db.run(sql) if queue is None else db.run(f"{sql} AND queue = ?", queue)
    return [(lane, Lane(*fields[:5]), fields[5:]) for lane, *fields in rows]


def total(counts: Iterable[list[int]]) -> Counts:
    queued, running, succeeded, failed, cancelled = map(sum, zip([0] * 5, *counts, strict=True))
    return Counts(queued=queued, running=running, succeeded=succeeded, failed=failed, cancelled=cancelled)


def find(db: Database, selection: Selection, limit: int, before: int = NEWEST) -> list[int]:
    """The newest jobs below `before`."""
    states = [state for state, at in enumerate(TALLY) if STATES[at] in selection.states]
    lanes = {
        lane_id: counts for lane_id, lane, counts in tallies(db, selection.queue) if selection.covers(lane)
    }
    filled = [(state, lane) for lane, counts in lanes.items() for state in states if counts[TALLY[state]]]
    if not filled:
        return []
    above = 0
    if selection.batch is not None:
        last = db.value("SELECT last_job FROM batches WHERE id = ?", selection.batch) or 0
        above, before = selection.batch, min(before, last + 1)
    if selection.actor is not None:
        if sum(counts[at] for counts in lanes.values() for at in {TALLY[s] for s in states}) > _SIFTED:
            return _of_actor(db, (selection.actor, above, before), filled, limit)
        among = _merge(db, filled, _SIFTED, above, before)
        sql = "SELECT id FROM jobs WHERE id IN [?] AND actor || '' = ? ORDER BY id DESC LIMIT ?"
        return db.column(sql, db.ids(among), selection.actor, limit)
    # With many lanes, the very newest jobs usually fill the page sooner than a look into each lane.
    if len(filled) > 20:
        top = min(before, (db.value("SELECT max(id) FROM jobs") or 0) + 1)
        if len(found := _scan(db, lanes, states, max(top - 4 * limit - 1000, above), top, limit)) == limit:
            return found
    return _merge(db, filled, limit, above, before)


def _newest_in_part(db: Database, columns: str) -> str:
    """A query for the newest few jobs of each `PART`."""
    return (
        f"SELECT {columns} FROM r CROSS JOIN jobs j WHERE j.id IN [SELECT id FROM jobs"
        f" WHERE state = r.state AND lane = r.lane AND {db.newest_ids('rank')} LIMIT ?]"
    )


def _scan(
    db: Database, lanes: Collection[int], states: list[int], above: int, below: int, limit: int
) -> list[int]:
    return db.column(
        "SELECT id FROM jobs WHERE id > ? AND id < ? AND lane + 0 IN [?] AND state + 0 IN [?]"
        " ORDER BY id DESC LIMIT ?",
        above, below, db.ids(list(lanes)), db.ids(states), limit,
    )  # fmt: skip


def _of_actor(db: Database, stretch: Row, filled: list[tuple[int, int]], limit: int) -> list[int]:
    states, lanes = (", ".join(map(str, sorted(set(each)))) for each in zip(*filled, strict=True))
    rows = db.each(
        "actor TEXT, above INT, below INT",
        [stretch],
        "SELECT j.id FROM r CROSS JOIN jobs j WHERE j.id IN [SELECT id FROM jobs WHERE actor IS NOT NULL"
        f" AND state + 0 IN ({states}) AND lane + 0 IN ({lanes})"
        f" AND {db.newest_ids('actor')} LIMIT ?]",
        limit,
    )
    return sorted((row[0] for row in rows), reverse=True)


def _merge(db: Database, filled: list[tuple[int, int]], limit: int, above: int, below: int) -> list[int]:
    parts = [(state, lane, rank, above, below) for state, lane in filled for rank in _ranks(db, state, lane)]
    sql = _newest_in_part(db, "j.id, r.*")
    return merged(lambda some, each: db.each(PART, some, sql, each), parts, limit)


def merged(read: Callable[[list[Row], int], list[Row]], parts: Sequence[Row], limit: int) -> list[int]:
    """The newest ids of several parts of the index, without reading `limit` from each.

    `read` gives up to so many from each of some parts, as rows of the id and then its part.
    """
    wanted = list(parts)
    each, found = min(limit // max(len(parts), 1) + 5, limit), set[int]()
    while True:
        rows = read(wanted, each)
        found = set(chosen := nlargest(limit, found.union(row[0] for row in rows)))
        # Only a part whose every row made it can have more that would.
        taken = Counter(row[1:] for row in rows if row[0] in found)
        if each == limit or not (wanted := [part for part, n in taken.items() if n == each]):
            return chosen
        each = min(max(2 * each, limit // len(wanted) + 5), limit)


def _ranks(db: Database, state: int, lane: int) -> list[int]:
    if state > BLOCKED:
        return [0]
    following = "SELECT min(rank) FROM jobs WHERE state = ? AND lane = ? AND rank >"
    return db.column(
        f"WITH RECURSIVE p(n) AS (SELECT ({following} {ANY_PRIORITY[0]}) UNION ALL"
        f" SELECT ({following} n) FROM p WHERE n IS NOT NULL) SELECT n FROM p WHERE n IS NOT NULL",
        state, lane, state, lane,
    )  # fmt: skip


def latest_failures(db: Database, selection: Selection, limit: int) -> list[int]:
    """The failed jobs that ended last, the latest first."""
    lanes = [
        lane_id for lane_id, lane, counts in tallies(db) if counts[TALLY[FAILED]] and selection.covers(lane)
    ]
    sql = f"SELECT id FROM jobs WHERE {HAS_FAILED} AND lane + 0 IN [?] ORDER BY finished_at DESC LIMIT ?"
    return db.column(sql, db.ids(lanes), limit) if lanes else []


def batches(db: Database, limit: int, before: int, reach: Reach) -> list[int]:
    found: list[int] = []
    sql = "SELECT id FROM batches WHERE id < ? ORDER BY id DESC LIMIT ?"
    while len(found) < limit and (page := db.column(sql, before, max(limit, 100))):
        found, before = found + reach.select(db, page), page[-1]
    return found[:limit]


def newest_with_key(db: Database, name: str, among: Selection) -> int:
    """Refuses to guess between the jobs of several tasklets or queues."""
    found = {
        key.owner: job
        for key, job in keys.named(db, name).items()
        if among.profile in (None, key.profile)
        and (among.reach == EVERYTHING or among.reach.select(db, [job]))
        and among.queue in (None, key.queue)
        and among.actor in (None, key.actor)
        and (among.tasklet is None or matches(key.tasklet, among.tasklet))
    }
    if not found:
        raise NotFound(f"No job has the unique key {name!r:.100}")
    if len(found) > 1:
        raise InvalidInput(
            f"The unique key {name!r:.100} is used by {' and '.join(sorted(found)[:5])}; "
            "say which with tasklet, profile, actor or queue"
        )
    [job] = found.values()
    return job


class RecentRun(NamedTuple):
    job: int
    state: int
    started: float | None
    finished: float | None


def recent_runs(db: Database, lanes: list[tuple[int, list[int]]], limit: int) -> dict[int, list[RecentRun]]:
    """For each lane, its latest jobs in each state after queued."""
    parts = [
        (state, lane, 0, 0, NEWEST) for lane, counts in lanes for state in range(2, 6) if counts[TALLY[state]]
    ]
    sql = _newest_in_part(db, "j.lane, j.id, j.state, j.started_at, j.finished_at")
    found: dict[int, list[RecentRun]] = {}
    for lane, *run in db.each(PART, parts, sql, limit):
        found.setdefault(lane, []).append(RecentRun(*run))
    return found
