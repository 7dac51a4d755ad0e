"""Choosing old jobs to prune, and tidying what no job needs any more."""

from heapq import nsmallest
from typing import Any

from msgspec import json, structs

from . import listing, logs, receipts, views
from .database import Database
from .measures import HISTORY_MINUTES
from .schema import CANCELLED, FAILED, SUCCEEDED
from .transaction import TALLY, Transaction

_EXPORTED_AT_ONCE = 8 << 20


def expired(db: Database, now: float, succeeded: float, failed: float, most: int, limit: int) -> list[int]:
    """The oldest finished jobs past their age or the count.

    Spared: each tasklet's last job, and jobs of a batch that is still under way.
    """
    lanes = listing.tallies(db)
    excess = sum(sum(counts[2:]) for _, _, counts in lanes) - most
    filled = [
        (state, lane)
        for lane, _, counts in lanes
        for state in (SUCCEEDED, FAILED, CANCELLED)
        if counts[TALLY[state]]
    ]
    tasklet_of = {lane_id: lane[:2] for lane_id, lane, _ in lanes}
    last: dict[tuple[str, str], int] = {}
    for lane, job in db.each(
        "state INT, lane INT",
        filled,
        "SELECT lane, (SELECT max(id) FROM jobs j WHERE j.state = r.state AND j.lane = r.lane AND rank = 0) FROM r",
    ):
        last[tasklet_of[lane]] = max(job or 0, last.get(tasklet_of[lane], 0))
    spared = set(last.values())
    rows = db.each(
        "state INT, lane INT",
        filled,
        "SELECT j.id, j.state, j.finished_at FROM r CROSS JOIN jobs j WHERE j.id IN [SELECT id FROM jobs o"
        " WHERE o.state = r.state AND o.lane = r.lane AND rank = 0 AND NOT EXISTS (SELECT 1 FROM tallies"
        " WHERE scope = -o.batch AND queued + running > 0) ORDER BY id LIMIT ?]",
        limit + 1,
    )
    rows = [row for row in rows if row[0] not in spared]
    chosen = {job for job, state, at in rows if at < now - (succeeded if state == SUCCEEDED else failed)}
    chosen.update(row[0] for row in nsmallest(min(max(excess, 0), limit), rows))
    return nsmallest(limit, chosen)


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


def tidy(tx: Transaction, batch_age: float) -> bool:
    """True while there is more space to give back."""
    db = tx.db
    db.run("DELETE FROM receipts WHERE at < ?", tx.now - receipts.KEPT_FOR)
    db.run("DELETE FROM history WHERE minute < ?", int(tx.now // 60) - HISTORY_MINUTES)
    tx.flush()
    empty = db.column(
        "DELETE FROM batches AS b WHERE (last_job > id OR submitted_at < ?) AND NOT EXISTS"
        " (SELECT 1 FROM jobs j WHERE j.id > b.id AND j.id <= b.last_job) RETURNING id",
        tx.now - batch_age,
    )
    db.run("DELETE FROM tallies WHERE scope IN [?]", db.ids([-batch for batch in empty]))
    return db.reclaim()
