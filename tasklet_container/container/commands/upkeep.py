"""Commands for metrics, charts and retention."""

import asyncio
from typing import Annotated, Any

from msgspec import Meta

from ...config.container import Limits
from ...store import job_control, listing, measures, retention, views
from ...store.database import Database
from .call import Call, Count, Id, command


async def _up_to_date(call: Call) -> None:
    engine = call.node.engine
    if engine.writer.measures and not engine.trouble:
        await engine.attempt(engine.writer.measures.save)


@command("metrics")
async def metrics(call: Call) -> dict[str, Any]:
    """Totals since the store began, for each tasklet and for outside claims on each queue."""
    await _up_to_date(call)

    def read(db: Database) -> dict[str, Any]:
        lanes = [
            {**lane._asdict(), "queued": counts[0], "running": counts[1]}
            for _, lane, counts in listing.tallies(db)
        ]
        return {
            "buckets": measures.BUCKETS,
            "tasklets": measures.by_tasklet(db),
            "lanes": lanes,
            "store_size": db.size(),
        }

    return await call.read(read)


@command("counts")
async def counts(
    call: Call, profile: str | None = None, tasklet: str | None = None, queue: str | None = None
) -> dict[str, int]:
    """The jobs on record in each state. The filters are those of `jobs`."""
    selection = listing.Selection(profile, tasklet, queue=queue)
    return listing.total(n for _, lane, n in await call.read(listing.tallies) if selection.covers(lane))


@command("limits")
async def limits(call: Call) -> Limits:
    """The limits in force, in bytes, seconds and counts."""
    return call.node.settings.limits


@command("history")
async def history(
    call: Call, minutes: Count = 1, count: Count = 60, profile: str | None = None
) -> list[dict[str, Any]]:
    """Runs by outcome in each of the last `count` stretches of `minutes`."""
    await _up_to_date(call)
    now = call.node.engine.now()
    return await call.read(lambda db: measures.history(db, now, minutes, count, profile))


@command("expired")
async def expired(call: Call, limit: Count = 1000) -> list[int]:
    """The oldest finished jobs that `keep` no longer covers."""
    keep, now = call.node.settings.keep, call.node.engine.now()
    return await call.read(
        lambda db: retention.expired(db, now, keep.succeeded, keep.failed, keep.jobs, limit)
    )


@command("export")
async def export(call: Call, ids: Annotated[list[Id], Meta(max_length=1000)]) -> list[dict[str, Any]]:
    """Jobs with every run and its log, in order, as far as they fit in one answer."""
    return await call.read(lambda db: retention.export(db, ids))


@command("prune")
async def prune(call: Call, ids: Annotated[list[Id], Meta(max_length=10_000)]) -> int:
    """Delete those of the jobs that are still finished."""
    return len(
        await call.node.engine.attempt(
            lambda tx: job_control.delete(tx, set(ids) - views.unfinished(tx.db, ids))
        )
    )


@command("tidy")
async def tidy(call: Call) -> None:
    """Drop the records that no job needs any more."""
    keep = call.node.settings.keep
    await call.node.engine.attempt(lambda tx: retention.tidy(tx, keep.succeeded))


@command("reclaim")
async def reclaim(call: Call) -> bool:
    """Give some free space back to the disk. True while there is more."""
    engine = call.node.engine
    has_more: bool = await engine.attempt(lambda tx: tx.db.reclaim())
    if not (has_more or engine.shared):
        await asyncio.to_thread(retention.shrink_file, call.node.home.store)
    return has_more
