"""Choosing the finished jobs to prune, and deleting them.

Jobs go in the order in which they finished, and a batch goes whole, at the time of its last job. Nothing
awaited goes: `causes.is_awaited` is that one rule, so whatever must keep a job adds a row to `waits`.
"""

from collections.abc import Collection, Iterator
from heapq import merge
from itertools import chain, takewhile
from typing import NamedTuple

from ..config.container import KeepSettings
from . import causes, job_control, keys, listing
from .database import Database
from .logs import LARGEST_NOTE
from .schema import BEING_PRUNED, CANCELLED, FAILED, SUCCEEDED
from .transaction import TALLY, Transaction

#: Whoever waited for a batch asks for its results next, so it counts as awaited for this long after its end.
TIME_TO_FETCH = 2.0
#: A batch that lies only partly over a limit, as one does that is larger than the limit, stays this long.
TIME_TO_USE = 600.0
_FIRST_PAGE, _LARGEST_PAGE = 8, 8192
_ENDINGS = SUCCEEDED, FAILED, CANCELLED
_FINISHED = "succeeded + failed + cancelled"
_UNDER_WAY = "SELECT id FROM batches WHERE finished_at IS NULL"
_LOG_SIZE = "coalesce((SELECT sum(octet_length(data)) FROM logs WHERE job = j.id), 0)"
#: About what the job `j` takes in the store. The first number stands for its small columns and its indexes.
SIZE = f"""200 + {_LOG_SIZE} + coalesce(octet_length(result), 0) + coalesce(octet_length(report), 0)
    + coalesce(octet_length(arguments), (SELECT octet_length(data) FROM large_arguments WHERE job = j.id), 0)
    + coalesce(octet_length(label), 0) + coalesce(octet_length(ties), 0)
    + coalesce((SELECT sum(100 + coalesce(octet_length(result), 0)) FROM steps WHERE job = j.id), 0)
    + coalesce((SELECT sum(100 + coalesce(octet_length(report), 0)) FROM runs WHERE job = j.id), 0)"""


class _Unit(NamedTuple):
    """What is pruned as one: a job that is in no batch, or a batch."""

    finished_at: float
    id: int
    is_awaited: bool
    #: A job's size. A batch's jobs are measured one by one.
    size: int
    #: None for a job.
    last_job: int | None = None
    succeeded: int = 0
    unsuccessful: int = 0

    def sizes(self, db: Database, size: str) -> dict[int, int]:
        """Its jobs, each with its size."""
        if self.last_job is None:
            return {self.id: self.size}
        sql = f"SELECT id, {size} FROM jobs j WHERE id > ? AND id <= ? ORDER BY id"
        return dict(db.run(sql, self.id, self.last_job))


def limit_passed(tx: Transaction, keep: KeepSettings) -> str | None:
    """The setting that the store is so far past that a prune should not wait for its schedule."""
    db = tx.db
    if tx.memory.bytes_added > keep.bytes / 10 and db.size() > keep.bytes:
        return "keep.bytes"
    slack = max(keep.jobs // 10, 1000) + len(tx.catalog.by_tasklet)  # Each tasklet keeps its last job.
    return "keep.jobs" if _finished_jobs(db) > keep.jobs + slack else None


def _finished_jobs(db: Database) -> int:
    """Those of a batch under way are left out. They cannot be pruned, and must not push all others out."""
    total = f"coalesce((SELECT sum({_FINISHED}) FROM tallies WHERE {{}}), 0)".format
    under_way = "scope IN [SELECT -id FROM batches WHERE finished_at IS NULL]"
    return int(db.value(f"SELECT {total('scope > 0')} - {total(under_way)}"))


def _bytes_over(db: Database, most: int, counting: str) -> int:
    """By how much the finished jobs that meet a condition pass the limit."""
    if db.size() <= most:  # Measuring reads every job.
        return 0
    total = db.value(f"SELECT sum({SIZE}) FROM jobs j WHERE state + 0 >= {SUCCEEDED} AND {counting}")
    return int(total or 0) - most


def expired(db: Database, now: float, keep: KeepSettings, limit: int) -> list[int]:
    """Jobs that `keep` no longer covers. Each tasklet's last job stays."""
    last_jobs = _last_jobs(db)
    chosen: dict[int, None] = {}
    for unit in chain(_over_the_limits(db, now, keep), _past_their_age(db, now, keep)):
        if not unit.is_awaited:
            chosen |= {job: None for job in unit.sizes(db, "0") if job not in last_jobs}
        if len(chosen) >= limit:
            break
    return list(chosen)[:limit]


def _over_the_limits(db: Database, now: float, keep: KeepSettings) -> Iterator[_Unit]:
    """All but the newest that fit. An awaited job among them stays, and no newer one goes in its place."""
    jobs_over = _finished_jobs(db) - keep.jobs
    bytes_over = _bytes_over(db, keep.bytes, f"(batch IS NULL OR batch NOT IN ({_UNDER_WAY}))")
    size = SIZE if bytes_over > 0 else "0"
    for unit in merge(_batches(db, now), *(_single_jobs(db, state, size) for state in _ENDINGS)):
        if jobs_over <= 0 and bytes_over <= 0:
            return
        sizes = unit.sizes(db, size)
        jobs_over -= len(sizes)
        bytes_over -= sum(sizes.values())
        is_wholly_over = jobs_over >= 0 or (size == SIZE and bytes_over >= 0)
        if is_wholly_over or unit.last_job is None or unit.finished_at < now - TIME_TO_USE:
            yield unit


def _past_their_age(db: Database, now: float, keep: KeepSettings) -> Iterator[_Unit]:
    def older_than(age: float, units: Iterator[_Unit]) -> Iterator[_Unit]:
        return takewhile(lambda unit: unit.finished_at < now - age, units)

    batches = (
        batch
        for batch in older_than(min(keep.succeeded, keep.failed), _batches(db, now))
        if not (batch.succeeded and batch.finished_at >= now - keep.succeeded)
        and not (batch.unsuccessful and batch.finished_at >= now - keep.failed)
    )
    ages = {SUCCEEDED: keep.succeeded, FAILED: keep.failed, CANCELLED: keep.failed}
    return merge(batches, *(older_than(age, _single_jobs(db, state, "0")) for state, age in ages.items()))


def _single_jobs(db: Database, state: int, size: str) -> Iterator[_Unit]:
    return _in_order(
        db,
        f"SELECT finished_at, id, {causes.is_awaited('j.id', 'j.id')}, {size} FROM jobs j"
        f" WHERE batch IS NULL AND state = {state}",
    )


def _batches(db: Database, now: float) -> Iterator[_Unit]:
    tally = "(SELECT {} FROM tallies WHERE scope = -b.id)".format
    return _in_order(
        db,
        f"SELECT finished_at, id, finished_at > ? OR {causes.is_awaited('b.id', 'b.last_job')}, 0, last_job,"
        f" {tally('succeeded')}, {tally('failed + cancelled')} FROM batches b WHERE last_job > id",
        now - TIME_TO_FETCH,
    )


def _in_order(db: Database, query: str, *parameters: float) -> Iterator[_Unit]:
    """The units that a query finds, by the time of their end, read a page at a time."""
    paged = (
        f"{query} AND finished_at IS NOT NULL AND (finished_at, id) > (?, ?) ORDER BY finished_at, id LIMIT ?"
    )
    after, count = (BEING_PRUNED, 0), _FIRST_PAGE
    while page := [_Unit(*row) for row in db.run(paged, *parameters, *after, count)]:
        yield from page
        after, count = (page[-1].finished_at, page[-1].id), min(4 * count, _LARGEST_PAGE)


def _last_jobs(db: Database) -> set[int]:
    lanes = {lane_id: (lane, counts) for lane_id, lane, counts in listing.tallies(db) if lane.tasklet}
    last: dict[tuple[str, str], int] = {}
    for lane_id, job in db.each(
        "state INT, lane INT",
        [(state, lane_id) for lane_id, (_, n) in lanes.items() for state in _ENDINGS if n[TALLY[state]]],
        "SELECT lane, (SELECT id FROM jobs j WHERE j.state = r.state AND j.lane = r.lane"
        " ORDER BY rank DESC, id DESC LIMIT 1) FROM r",
    ):
        lane, _ = lanes[lane_id]
        tasklet = lane.profile, lane.tasklet
        last[tasklet] = max(job or 0, last.get(tasklet, 0))
    return set(last.values())


def prune(tx: Transaction, jobs: Collection[int], finished_for: float = 0) -> int:
    """Delete those of the jobs that are still not awaited, and that finished at least so long ago."""
    db = tx.db
    rows = db.run(
        f"SELECT id, batch FROM jobs j WHERE id IN [?] AND state + 0 >= {SUCCEEDED} AND finished_at + 0 <= ?"
        f" AND NOT {causes.is_awaited('j.id', 'j.id')}",
        db.ids(jobs), tx.now - finished_for,
    )  # fmt: skip
    # A batch takes several steps. The mark hides what is left of it, and puts that first in line.
    batches = db.column(
        "UPDATE batches AS b SET finished_at = ? WHERE id IN [?] AND (finished_at = ?"
        f" OR finished_at + 0 <= ? AND NOT {causes.is_awaited('b.id', 'b.last_job')}) RETURNING id",
        BEING_PRUNED, db.ids({batch for _, batch in rows if batch}), BEING_PRUNED, tx.now - finished_for,
    )  # fmt: skip
    allowed = {None, *batches}
    chosen = [job for job, batch in rows if batch in allowed]
    keys.keep_past_pruning(tx, chosen)
    deleted = job_control.delete(tx, chosen)
    # What may be left is the tasklet's last job, which stays without its batch.
    second_job = "SELECT id FROM jobs WHERE id > b.id AND id <= b.last_job ORDER BY id LIMIT 1 OFFSET 1"
    drop_batches(
        tx, db.column(f"SELECT id FROM batches b WHERE id IN [?] AND ({second_job}) IS NULL", db.ids(batches))
    )
    return len(deleted)


def drop_batches(tx: Transaction, batches: Collection[int]) -> None:
    if not batches:
        return
    db, listed = tx.db, tx.db.ids(batches)
    db.each(
        "batch_id INT, last_job INT",
        db.run("DELETE FROM batches WHERE id IN [?] RETURNING id, last_job", listed),
        "UPDATE jobs SET batch = NULL FROM r WHERE id > r.batch_id AND id <= r.last_job",
    )
    db.run("DELETE FROM waits WHERE job IN [?]", listed)
    db.run("DELETE FROM tallies WHERE scope IN [?]", db.ids([-batch for batch in batches]))


def logs_over_the_limit(db: Database, most: int) -> list[int]:
    """The finished jobs whose logs must go, as jobs that cannot be pruned yet keep the store too large."""
    if (bytes_over := _bytes_over(db, most, "true")) <= 0:
        return []
    chosen = []
    for job, size in db.run(
        f"SELECT id, {_LOG_SIZE} FROM jobs j WHERE state + 0 >= {SUCCEEDED} AND {_LOG_SIZE} > {LARGEST_NOTE}"
        " ORDER BY finished_at, id"
    ):
        chosen.append(job)
        if (bytes_over := bytes_over - size + LARGEST_NOTE) <= 0:
            break
    return chosen
