"""Owners of claims: each life of a node, and each client that claims from a queue."""

from typing import Literal

from ..model.jobs import iso
from ..model.replies import NodeView
from . import descriptions, endings, schema
from .database import Database
from .transaction import Transaction

Kind = Literal["node", "client"]
#: A node renews its lease at least once a second, so after this many it may be frozen.
_MAY_BE_FROZEN_AFTER = 3.0


def add(tx: Transaction, kind: Kind, name: str, lease: float, started_at: float | None = None) -> int:
    """`lease` is how long it may stay silent."""
    [owner] = tx.serials()
    tx.db.run(
        "INSERT INTO owners VALUES (?, ?, ?, ?, ?, ?)", owner, kind, name, started_at or tx.now, tx.now, lease
    )
    tx.sync = tx.newsworthy = True
    return owner


def renew(tx: Transaction, owner: int, kind: Kind) -> str | None:
    """Returns its name, or None where it has been released."""
    name: str | None = tx.db.value(
        "UPDATE owners SET seen_at = ? WHERE id = ? AND kind = ? RETURNING name", tx.now, owner, kind
    )
    return name


def renew_node(db: Database, owner: int) -> bool:
    """Needs no transaction. A node that can no longer read the store gives up its lease, and so its runs."""
    version = db.value(
        f"UPDATE owners SET seen_at = {db.clock} WHERE id = ? AND kind = 'node'"
        " RETURNING (SELECT version FROM meta)",
        owner,
    )
    return version is not None and version <= schema.version()


def release(tx: Transaction, owner: int, why: str) -> int:
    released = endings.interrupt(tx, owner, why)
    descriptions.leave(tx, owner)
    tx.db.run("UPDATE actors SET owner = NULL WHERE owner = ?", owner)
    tx.db.run("DELETE FROM owners WHERE id = ?", owner)
    tx.newsworthy = True
    return released


def release_silent(tx: Transaction, hearing_nodes: float, hearing_clients: float) -> list[str]:
    """Silence counts only for as long as this node could have heard owners of that kind without a break.

    The delete makes the transaction an exclusive one. That also ends the transaction of a frozen node, whose
    picked jobs all concurrent ones would go on skipping.
    """
    overdue = "seen_at + lease < ? OR kind = 'node' AND seen_at < ?"
    if not tx.db.run(f"SELECT 1 FROM owners WHERE {overdue} LIMIT 1", tx.now, tx.now - _MAY_BE_FROZEN_AFTER):
        return []
    # Deleting first settles a race with `renew_node`, which does not take the writers' lock.
    rows = tx.db.run(
        "DELETE FROM owners WHERE seen_at + lease < ? AND id <> ?"
        " AND (kind = 'node' AND lease <= ? OR kind = 'client' AND lease <= ?) RETURNING id, kind, name",
        tx.now, tx.owner, hearing_nodes, hearing_clients,
    )  # fmt: skip
    for owner, kind, name in rows:
        release(tx, owner, f"its {kind} {name} fell silent")
    return [f"{kind} {name}" for _, kind, name in rows]


def any_clients(db: Database) -> bool:
    return bool(db.run("SELECT 1 FROM owners WHERE kind = 'client' LIMIT 1"))


def processes(db: Database) -> list[tuple[int, str, float]]:
    """Each node's id, name and start."""
    return db.run("SELECT id, name, started_at FROM owners WHERE kind = 'node'")


def nodes(db: Database, now: float) -> list[NodeView]:
    rows = db.run("SELECT id, name, started_at, seen_at, lease FROM owners WHERE kind = 'node' ORDER BY id")
    return [
        {
            "id": owner,
            "name": name,
            "started_at": iso(started),
            "seen_at": iso(seen),
            "silent": now - seen > lease / 2,
        }
        for owner, name, started, seen, lease in rows
    ]
