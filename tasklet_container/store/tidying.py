"""Dropping the records that no job needs any more."""

from . import causes, keys, measures, queues, receipts, retention, slots
from .transaction import Transaction


def tidy(tx: Transaction, batch_age: float) -> bool:
    """True while there is more to drop. `batch_age` is for a batch that never had a job of its own."""
    db = tx.db
    db.run("DELETE FROM receipts WHERE at < ?", tx.now - receipts.KEPT_FOR)
    measures.thin_history(tx)
    slots.forget_old(tx)
    queues.free_topics(tx)
    empty = db.column(
        "SELECT id FROM batches b WHERE finished_at IS NOT NULL AND (last_job > id OR finished_at < ?)"
        " AND (SELECT 1 FROM jobs j WHERE j.id > b.id AND j.id <= b.last_job LIMIT 1) IS NULL"
        f" AND NOT {causes.is_awaited('b.id', 'b.id')}",
        tx.now - max(batch_age, retention.TIME_TO_FETCH),
    )
    retention.drop_batches(tx, empty)
    return keys.forget_lapsed(tx)
