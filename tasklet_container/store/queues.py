"""Named queues, and claims on them by outside programs."""

from collections import defaultdict
from collections.abc import Iterable

from ..model.errors import InvalidInput, NotFound, did_you_mean
from ..model.jobs import ClaimedRun
from ..model.replies import QueueView
from . import claims, expiry, intake, job_control, listing, measures, topics
from .catalog import Lane
from .database import Database
from .reach import EVERYTHING, Reach
from .transaction import Transaction

#: For one queue. Each topic is a lane, and every node holds all lanes in memory.
MOST_TOPICS = 10_000


def create(tx: Transaction, names: Iterable[str]) -> None:
    if new := set(names) - tx.catalog.queues.keys():
        tx.db.each("name TEXT", [(name,) for name in new], "INSERT INTO queues SELECT name, 0 FROM r")
        tx.catalog_changed()


def require(tx: Transaction, name: str) -> None:
    if name not in tx.catalog.queues:
        raise unknown(name, tx.catalog.queues)


def admit(tx: Transaction, lane: Lane, n: int) -> None:
    require(tx, lane.queue)
    intake.check_room(tx, n)
    if lane.topic and lane not in tx.catalog.lane_ids and tx.catalog.topics[lane.queue] >= MOST_TOPICS:
        free_topics(tx)
        if tx.catalog.topics[lane.queue] >= MOST_TOPICS:
            raise InvalidInput(
                f"Queue {lane.queue} has jobs of {MOST_TOPICS:,} topics on record, which is the limit. "
                "A topic is freed once its jobs have been pruned or deleted. Put ids in the payload."
            )


def free_topics(tx: Transaction) -> None:
    """Delete the lanes of topics that have no job. Their metrics pass to the lanes without a topic."""
    tx.flush()
    db = tx.db
    empty = db.column(
        "DELETE FROM lanes WHERE topic <> '' AND (queue, topic) NOT IN (SELECT queue, topic FROM lanes l"
        " CROSS JOIN tallies WHERE scope = l.id AND queued + running + succeeded + failed + cancelled > 0)"
        " RETURNING id"
    )
    if empty:
        measures.move(tx, {lane: tx.lane(tx.catalog.lanes[lane]._replace(topic="")) for lane in empty})
        db.run("DELETE FROM tallies WHERE scope IN [?]", db.ids(empty))
        db.run("UPDATE meta SET lanes_freed = epoch + 1")
        tx.catalog_changed()


def suspended(db: Database) -> set[str]:
    return set(db.column("SELECT name FROM queues WHERE suspended = 1"))


def unknown(name: str, known: Iterable[str]) -> NotFound:
    hint = did_you_mean(name, known) or ". Make it with: tasklets queue create NAME"
    return NotFound(f"There is no queue {name!r}{hint}")


def suspend(tx: Transaction, name: str, suspended: bool) -> None:
    require(tx, name)
    tx.db.run("UPDATE queues SET suspended = ? WHERE name = ?", int(suspended), name)
    tx.catalog_changed()


def drop(tx: Transaction, name: str) -> None:
    tx.flush()
    left = listing.find(tx.db, listing.Selection(states=("queued", "running"), queue=name), listing.NEWEST)
    job_control.cancel(tx, left, f"queue {name} was deleted")
    tx.db.run("DELETE FROM queues WHERE name = ?", name)
    tx.catalog_changed()


def claim(
    tx: Transaction, name: str, topic: str | None, priorities: tuple[int, int], owner: int, run_by: str
) -> ClaimedRun | None:
    if tx.catalog.queues.get(name, True):
        return None
    expiry.cancel_overdue(tx)
    if topic is not None:
        lanes = {lane} if (lane := topics.lane_of(tx, name, topic)) else set()
    elif priorities[0] > claims.ANY_PRIORITY[0]:  # The topics' first jobs say nothing of where these are.
        lanes = topics.ready_lanes(tx, name).union(tx.memory.parked.get(name, ()))
    else:
        lanes = topics.bring_forward(tx, name, 1)
    heads = claims.peek(tx, lanes, 1, priorities) if lanes else {}
    if not heads:
        return None
    run = min(runs[0] for runs in heads.values())
    claims.take(tx, [run], owner, run_by)
    # A client outlives a power loss of the container's machine, so its claim number must too.
    tx.sync = True
    return run


def describe(db: Database, only: str | None = None, reach: Reach = EVERYTHING) -> list[QueueView]:
    """Each queue, or `only` the one, with its counts."""
    counts: dict[str, list[list[int]]] = defaultdict(list)
    for _, lane, tally in listing.tallies(db, only):
        if reach.covers(lane.profile, lane.queue):
            counts[lane.queue].append(tally)
    if only is None:
        rows = db.run("SELECT name, suspended FROM queues ORDER BY name")
    else:
        rows = db.run("SELECT name, suspended FROM queues WHERE name = ?", only)
    return [
        {"name": name, "suspended": bool(suspended), **listing.total(counts[name])}
        for name, suspended in rows
        if reach.covers(None, name)
    ]


def describe_one(db: Database, name: str, reach: Reach = EVERYTHING) -> QueueView:
    for found in describe(db, name, reach):
        return found
    raise unknown(name, db.column("SELECT name FROM queues"))
