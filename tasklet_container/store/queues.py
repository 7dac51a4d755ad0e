"""Named queues, and claims on them by outside programs."""

from collections.abc import Iterable
from typing import Any

from ..model.errors import InvalidInput, NotFound, did_you_mean
from ..model.jobs import ClaimedRun
from . import claims, intake, job_control, listing
from .catalog import Lane
from .database import Database
from .transaction import Transaction

#: Each topic is a lane, and lanes are kept for good.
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
    if lane not in tx.catalog.lane_ids and len(tx.catalog.by_tasklet["", ""]) >= MOST_TOPICS:
        raise InvalidInput(
            f"The queues have {MOST_TOPICS:,} topics, which is the limit; put ids in the payload"
        )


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
    known = tx.catalog.lanes
    lanes = [
        lane for lane in tx.memory.ready if known[lane].queue == name and topic in (None, known[lane].topic)
    ]
    heads = claims.peek(tx, lanes, 1, priorities) if lanes else {}
    if not heads:
        return None
    run = min(runs[0] for runs in heads.values())
    claims.take(tx, [run], owner, run_by)
    # A client outlives a power loss of the container's machine, so its claim number must too.
    tx.sync = True
    return run


def describe(db: Database) -> list[dict[str, Any]]:
    lanes = listing.tallies(db)
    return [
        {
            "name": name,
            "suspended": bool(suspended),
            **listing.total(n for _, lane, n in lanes if lane.queue == name),
        }
        for name, suspended in db.run("SELECT name, suspended FROM queues ORDER BY name")
    ]
