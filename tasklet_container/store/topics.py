"""Keeping the cost of a claim from growing with the number of a queue's ready topics.

A queue's first n jobs are in the n lanes whose first jobs come first. Only those stay among the ready lanes,
and the others are parked. A lane that gains a job is ready again, and so is read anew.
"""

from collections.abc import Iterable

from .catalog import Lane
from .parked import Head, ParkedLanes
from .schema import READY
from .transaction import Transaction

#: To peek into this many lanes costs less than to put them in order first.
FEW = 16
_HEADS = (
    "SELECT j.rank, j.id, j.lane FROM r CROSS JOIN jobs j WHERE j.id IN"
    f" [SELECT id FROM jobs WHERE state = {READY} AND lane = r.lane ORDER BY rank, id LIMIT 1]"
)


def ready_queues(tx: Transaction) -> set[str]:
    """It may name queues whose jobs have gone. Jobs outside queues count as the queue ""."""
    return {tx.catalog.lanes[lane].queue for lane in tx.memory.ready}.union(tx.memory.parked)


def ready_lanes(tx: Transaction, queue: str) -> set[int]:
    """Those that are not parked."""
    return {lane for lane in tx.memory.ready if tx.catalog.lanes[lane].queue == queue}


def lane_of(tx: Transaction, queue: str, topic: str) -> int | None:
    return tx.catalog.lane_ids.get(Lane("", "", "queue", queue, topic))


def bring_forward(tx: Transaction, queue: str, jobs: int, topics: Iterable[str] = ()) -> set[int]:
    """Park all lanes but those of the queue's first so many `jobs` and of `topics`. Returns the others."""
    memory, unread = tx.memory, ready_lanes(tx, queue)
    if queue not in memory.parked and len(unread) <= max(jobs, FEW):
        return unread
    parked = memory.parked.pop(queue, None) or ParkedLanes()
    memory.ready -= unread
    for lane in unread:
        parked.pop(lane, None)
    heads: list[Head] = []
    unread |= parked.take(step := jobs)
    while unread:
        heads = sorted(heads + tx.db.each("lane INT", [(lane,) for lane in unread], _HEADS))
        unread = parked.take(step := 2 * step, heads[jobs - 1] if 0 < jobs <= len(heads) else None)
    for head in heads[jobs:]:
        parked.park(head)
    first = {lane for _, _, lane in heads[:jobs]}
    first.update(lane for topic in topics if (lane := lane_of(tx, queue, topic) or 0) in parked)
    memory.ready |= first
    if parked:
        memory.parked[queue] = parked
    return first
