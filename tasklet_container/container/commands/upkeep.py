"""Commands for metrics, charts and retention."""

import asyncio
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from ...config.container import Limits
from ...model.replies import Counts
from ...store import exporting, listing, logs, measures, retention, tidying
from ...store.database import Database
from ..store_driver import PATIENCE
from ..tasks import within
from .call import Call, Count, Id
from .permissions import EVERY_ROLE, ONLY_FILTERS, READERS
from .table import command

_LOGS_AT_ONCE = 200
_MOST_EXPIRED = 100_000
#: Jobs a second that a client may submit in batches, while the archive is at least `_MOST_EXPIRED` behind.
_PACE_WHILE_BEHIND = 10_000


async def _up_to_date(call: Call) -> None:
    if saving := call.store.save_measures():
        await within(saving, PATIENCE)


@command("metrics", READERS)
async def metrics(call: Call) -> dict[str, Any]:
    """Totals since the store began, for each tasklet and for outside claims on each queue."""
    await _up_to_date(call)
    reach = call.reach

    def read(db: Database) -> dict[str, Any]:
        lanes = [
            {**lane._asdict(), "queued": counts[0], "running": counts[1]}
            for _, lane, counts in listing.tallies(db)
            if reach.covers(lane.profile, lane.queue)
        ]
        return {
            "buckets": measures.BUCKETS,
            "tasklets": [
                each for each in measures.by_tasklet(db) if reach.covers(each["profile"], each["queue"])
            ],
            "lanes": lanes,
            "store_size": db.size(),
        }

    return await call.read(read)


@command("counts", READERS, names=ONLY_FILTERS)
async def counts(
    call: Call, profile: str | None = None, tasklet: str | None = None, queue: str | None = None
) -> Counts:
    """The jobs on record in each state. The filters are those of `jobs`."""
    selection = listing.Selection(profile, tasklet, queue=queue, reach=call.reach)
    lanes = await call.read(lambda db: listing.tallies(db, queue))
    return listing.total(n for _, lane, n in lanes if selection.covers(lane))


@command("limits", EVERY_ROLE)
async def limits(call: Call) -> Limits:
    """The limits in force, in bytes, seconds and counts."""
    return call.settings.limits


@command("history", READERS)
async def history(
    call: Call, minutes: Count = 1, count: Count = 60, profile: str | None = None
) -> list[dict[str, Any]]:
    """Runs by outcome in each of the last `count` stretches of `minutes`."""
    await _up_to_date(call)
    now, profiles = call.store.now(), call.reach.profiles if profile is None else [profile]
    return await call.read(lambda db: measures.history(db, now, minutes, count, profiles))


@command("expired", audit="never")
async def expired(call: Call, limit: Annotated[int, Meta(ge=1, le=_MOST_EXPIRED)] = 1000) -> list[int]:
    """The finished jobs that `keep` no longer covers, in the order in which to prune them."""
    keep, now = call.settings.keep, call.store.now()
    ids = await call.read(lambda db: retention.expired(db, now, keep, limit))
    is_behind = keep.archive and len(ids) == _MOST_EXPIRED
    call.parts.archive_is_behind_until = now + _MOST_EXPIRED / _PACE_WHILE_BEHIND if is_behind else 0
    return ids


async def keep_pace_with_archive(call: Call, jobs: int) -> None:
    """Hold a batch back for a while, as jobs can finish faster than they can be archived."""
    if (left := call.parts.archive_is_behind_until - call.store.now()) > 0:
        await asyncio.sleep(min(jobs / _PACE_WHILE_BEHIND, left))


@command("export", audit="never")
async def export(call: Call, ids: Annotated[list[Id], Meta(max_length=10_000)]) -> list[dict[str, Any]]:
    """Jobs with every run and its log, in order, as far as they fit in one answer."""
    return await call.read(lambda db: exporting.export(db, ids))


@command("prune", audit="unless_by_a_job")
async def prune(
    call: Call,
    ids: Annotated[list[Id], Meta(max_length=10_000)],
    finished_for: Annotated[float, Meta(ge=0)] = 0,
) -> int:
    """Delete those of the jobs that nothing awaits, and that finished at least so many seconds ago."""
    return await call.store.try_write(lambda tx: retention.prune(tx, ids, finished_for))


@command("tidy", audit="unless_by_a_job")
async def tidy(call: Call) -> None:
    """Drop the records that no job needs any more, and the logs that are still over `keep.bytes`."""
    keep = call.settings.keep
    while await call.store.try_write(lambda tx: tidying.tidy(tx, keep.succeeded)):
        pass
    if not keep.archive:  # The archive is promised every log.
        jobs = await call.read(lambda db: retention.logs_over_the_limit(db, keep.bytes))
        for at in range(0, len(jobs), _LOGS_AT_ONCE):
            await call.store.try_write(partial(logs.drop, jobs=jobs[at : at + _LOGS_AT_ONCE]))


@command("reclaim", audit="unless_by_a_job", in_sandbox=False)
async def reclaim(call: Call) -> bool:
    """Give some free space back to the disk. True while there is more."""
    has_more: bool = await call.store.try_write(lambda tx: tx.db.reclaim())
    return has_more
