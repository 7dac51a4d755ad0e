"""Owners of claims: each life of a node, and each client that claims from a queue."""

from typing import Any, Literal

from ..model.jobs import iso
from . import endings
from .database import Database
from .transaction import Transaction

Kind = Literal["node", "client"]


def add(tx: Transaction, kind: Kind, name: str, lease: float) -> int:
    """`lease` is how long it may stay silent."""
    [owner] = tx.serials()
    tx.db.run("INSERT INTO owners VALUES (?, ?, ?, ?, ?, ?)", owner, kind, name, tx.now, tx.now, lease)
    tx.sync = tx.newsworthy = True
    return owner


def renew(tx: Transaction, owner: int, kind: Kind) -> str | None:
    """Returns its name, or None where it has been released."""
    name: str | None = tx.db.value(
        "UPDATE owners SET seen_at = ? WHERE id = ? AND kind = ? RETURNING name", tx.now, owner, kind
    )
    return name


def release(tx: Transaction, owner: int, why: str) -> int:
    released = endings.interrupt(tx, owner, why)
    tx.db.run("UPDATE actors SET owner = NULL WHERE owner = ?", owner)
    tx.db.run("DELETE FROM owners WHERE id = ?", owner)
    tx.newsworthy = True
    return released


def release_silent(tx: Transaction, listening_for: float, me: int) -> list[str]:
    """Silence counts only while this node could have heard: `listening_for` is its unbroken connection."""
    rows = tx.db.run(
        "SELECT id, kind, name FROM owners WHERE seen_at + lease < ? AND lease <= ? AND id <> ?",
        tx.now, listening_for, me,
    )  # fmt: skip
    for owner, kind, name in rows:
        release(tx, owner, f"its {kind} {name} fell silent")
    return [f"{kind} {name}" for _, kind, name in rows]


def any_clients(db: Database) -> bool:
    return bool(db.run("SELECT 1 FROM owners WHERE kind = 'client' LIMIT 1"))


def nodes(db: Database, now: float) -> list[dict[str, Any]]:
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
