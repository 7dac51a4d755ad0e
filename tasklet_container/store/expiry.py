"""Jobs that must start by some instant, or not at all."""

from ..model.jobs import iso
from . import endings
from .schema import MAY_EXPIRE
from .transaction import Transaction


def cancel_overdue(tx: Transaction) -> None:
    """Must come between whatever makes a job ready and the next claim. It is free while nothing is due."""
    if tx.memory.next_expiry <= tx.now:
        rows = tx.db.run(f"SELECT id, expires_at FROM jobs WHERE {MAY_EXPIRE} AND expires_at <= ?", tx.now)
        reasons = {job: f"it had not started by {iso(instant)}" for job, instant in rows}
        endings.cancel_queued(tx, reasons, error_type="Expired")
        tx.memory.find_next_expiry(tx.db)
