"""Choosing old jobs to prune, and tidying what no job needs any more."""

from bisect import bisect_left
from collections.abc import Collection
from contextlib import closing
from heapq import nsmallest
from itertools import chain
from math import inf
from typing import Any

from msgspec import json, structs

from . import listing, logs, measures, receipts, views
from .catalog import Lane
from .database import Database, open_database
from .listing import NEWEST
from .schema import CANCELLED, FAILED, SUCCEEDED
from .transaction import TALLY, Transaction

_EXPORTED_AT_ONCE = 8 << 20
#: A batch under way is stepped over whole once it has this many finished jobs, and else job by job.
_LARGE_BATCH = 1000
_FINISHED = "succeeded + failed + cancelled"
_UNDER_WAY = "scope < 0 AND queued + running > 0"
_PRUNABLE = (
    "finished_at < ? AND NOT EXISTS (SELECT 1 FROM tallies WHERE scope = -o.batch AND queued + running > 0)"
)


def _excess(db: Database, most: int) -> int:
    """Jobs of a batch under way cannot be pruned, so they must not push all others out."""
    finished = db.value(
        f"SELECT sum(CASE WHEN scope > 0 THEN {_FINISHED} ELSE -({_FINISHED}) END) FROM tallies"
        f" WHERE scope > 0 OR {_UNDER_WAY}"
    )
    return int(finished or 0) - most


def is_crowded(db: Database, most: int) -> bool:
    """Whether the count is so far past its limit that a prune should not wait for its schedule."""
    lanes = db.value("SELECT max(id) FROM lanes") or 0  # Each may hold a last job, which is never pruned.
    slack = max(most // 10, 1000) + lanes
    # The first sum is over the lanes alone, and usually settles it.
    finished = db.value(f"SELECT sum({_FINISHED}) FROM tallies WHERE scope > 0") or 0
    return finished > most + slack and _excess(db, most) > slack


def expired(db: Database, now: float, succeeded: float, failed: float, most: int, limit: int) -> list[int]:
    """The oldest finished jobs past their age or the count.

    Spared: each tasklet's last job, and jobs of a batch that is still under way.
    """
    lanes = listing.tallies(db)
    ages = {SUCCEEDED: succeeded, FAILED: failed, CANCELLED: failed}
    filled = [(state, lane) for lane, _, counts in lanes for state in ages if counts[TALLY[state]]]
    spared, stretches = _last_jobs(db, lanes, filled), _between_large_batches(db)

    sql = listing.first_in_part(db, "j.id, r.*", "ASC", _PRUNABLE)

    def oldest(states: Collection[int], below: int, finished_before: float, n: int) -> list[int]:
        parts = [
            (state, lane, 0, first, min(last, below))
            for state, lane in filled
            for first, last in stretches
            if state in states and first < below
        ]
        found = listing.merged(
            lambda some, each: db.each(listing.PART, some, sql, finished_before, each),
            parts,
            n + len(spared),
            newest=False,
        )
        return [job for job in found if job not in spared][:n]

    # The count goes first: what age takes then comes off a store that is already within it.
    if (excess := _excess(db, most)) > 0 and (chosen := oldest(ages, NEWEST, inf, min(excess, limit))):
        return chosen
    aged = (
        oldest([state], _first_submitted_since(db, now - age), now - age, limit)
        for state, age in ages.items()
    )
    return nsmallest(limit, chain.from_iterable(aged))


def _last_jobs(
    db: Database, lanes: list[tuple[int, Lane, list[int]]], filled: list[tuple[int, int]]
) -> set[int]:
    tasklet_of = {lane_id: (lane.profile, lane.tasklet) for lane_id, lane, _ in lanes if lane.tasklet}
    last: dict[tuple[str, str], int] = {}
    for lane, job in db.each(
        "state INT, lane INT",
        [(state, lane) for state, lane in filled if lane in tasklet_of],
        "SELECT lane, (SELECT id FROM jobs j WHERE j.state = r.state AND j.lane = r.lane"
        " ORDER BY rank DESC, id DESC LIMIT 1) FROM r",
    ):
        last[tasklet_of[lane]] = max(job or 0, last.get(tasklet_of[lane], 0))
    return set(last.values())


def _between_large_batches(db: Database) -> list[tuple[int, int]]:
    """Stretches of ids, each without its two ends."""
    edges = [0]
    for batch, last_job in db.run(
        f"SELECT b.id, last_job FROM tallies CROSS JOIN batches b WHERE {_UNDER_WAY}"
        f" AND {_FINISHED} >= {_LARGE_BATCH} AND b.id = -scope ORDER BY b.id"
    ):
        edges += [batch, last_job]
    return list(zip(edges[::2], [*edges[1::2], NEWEST], strict=True))


def _first_submitted_since(db: Database, instant: float) -> int:
    """Ids grow with time, so no job from this id on can have finished before the instant."""

    def is_later(job: int) -> bool:
        return bool(
            db.value("SELECT submitted_at FROM jobs WHERE id >= ? ORDER BY id LIMIT 1", job) >= instant
        )

    return bisect_left(range((db.value("SELECT max(id) FROM jobs") or -1) + 1), True, key=is_later)


def export(db: Database, ids: list[int]) -> list[dict[str, Any]]:
    """Stops early once the answer is large."""
    found, size = [], 0
    for job in ids:
        for view in views.jobs(db, [job], 0, whole=True):
            runs = [run | {"log": logs.whole(db, job, run["attempt"])} for run in views.runs(db, job)]
            found.append(structs.asdict(view) | {"runs": runs})
            size += len(json.encode(found[-1]))
        if size > _EXPORTED_AT_ONCE:
            break
    return found


def tidy(tx: Transaction, batch_age: float) -> None:
    db = tx.db
    db.run("DELETE FROM receipts WHERE at < ?", tx.now - receipts.KEPT_FOR)
    measures.thin_history(tx)
    tx.flush()
    empty = db.column(
        "DELETE FROM batches AS b WHERE (last_job > id OR submitted_at < ?) AND NOT EXISTS"
        " (SELECT 1 FROM jobs j WHERE j.id > b.id AND j.id <= b.last_job) RETURNING id",
        tx.now - batch_age,
    )
    db.run("DELETE FROM tallies WHERE scope IN [?]", db.ids([-batch for batch in empty]))


def shrink_file(path: str) -> None:
    """A SQLite file gives up its freed end only at a checkpoint, which an idle store never reaches."""
    with closing(open_database(path)) as db:
        db.run("PRAGMA wal_checkpoint(PASSIVE)")
