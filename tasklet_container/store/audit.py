"""The audit trail: who changed what, and when. Pruning jobs leaves it alone."""

from collections.abc import Sequence
from time import time

from msgspec import Raw, Struct

from ..model.environment import by_sudo
from ..model.jobs import iso
from ..model.replies import AuditEntry
from ..model.tokens import label_of
from .database import Database
from .transaction import Transaction

#: The trail is cut back to about this many entries, each time that `_TRIM_EVERY` more have come.
MOST_ENTRIES = 100_000
_TRIM_EVERY = 1000


class Entry(Struct, frozen=True):
    #: `user NAME`, `token NAME` or `job ID`, and after a colon whatever the caller added.
    asked_by: str
    action: str
    profile: str | None
    #: JSON.
    parameters: bytes


def record(tx: Transaction, entry: Entry) -> None:
    _add(tx.db, tx.now, entry)


def record_apart(db: Database, entry: Entry) -> None:
    """For a program that is not a container. It commits the entry, and touches nothing else."""
    db.begin()
    try:
        _add(db, db.value(f"SELECT {db.clock}") or time(), entry)
        db.commit(sync=True)
    finally:
        db.rollback()


def _add(db: Database, now: float, entry: Entry) -> None:
    who, _, note = entry.asked_by.partition(": ")
    number = db.value(
        "INSERT INTO audit SELECT coalesce(max(id), 0) + 1, ?, ?, ?, ?, ?, ? FROM audit RETURNING id",
        now, who, note, entry.action, entry.profile or "", entry.parameters,
    )  # fmt: skip
    if number % _TRIM_EVERY == 0:
        _trim(db)


def _trim(db: Database) -> None:
    """A caller that floods the trail loses its own entries first, and so cannot push out those of others."""
    excess = db.value("SELECT count(*) FROM audit") - MOST_ENTRIES
    if excess > 0:
        [(busiest, entries)] = db.run("SELECT who, count(*) FROM audit GROUP BY who ORDER BY 2 DESC LIMIT 1")
        db.run(
            "DELETE FROM audit WHERE id IN"
            " (SELECT id FROM audit WHERE who = coalesce(?, who) ORDER BY id LIMIT ?)",
            busiest if entries > MOST_ENTRIES // 10 else None, excess,
        )  # fmt: skip


def newest(
    db: Database, since: float, who: str | None, profiles: Sequence[str] | None, limit: int, before: int
) -> list[AuditEntry]:
    """`who` is a whole label, such as `token ci`, or the name alone, also of someone behind sudo."""
    among = "" if profiles is None else f" AND profile IN ({', '.join('?' * len(profiles))})"
    rows = db.run(
        "SELECT id, at, who, note, action, profile, parameters FROM audit WHERE id < ? AND at >= ?"
        " AND (who IN (coalesce(?, who), ?, ?) OR note = ? AND substr(who, 1, 5) = 'user ')"
        f"{among} ORDER BY id DESC LIMIT ?",
        before, since, who, who and f"user {who}", who and label_of(who), who and by_sudo(who),
        *profiles or (), limit,
    )  # fmt: skip
    return [
        {"id": id, "at": iso(at), "who": who, "note": note or None, "action": action,
         "profile": profile or None, "parameters": Raw(parameters)}
        for id, at, who, note, action, profile, parameters in rows
    ]  # fmt: skip
