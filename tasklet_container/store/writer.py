"""The store's one writer: many operations, one commit."""

from collections.abc import Callable, Collection
from typing import TypeVar

from . import blocking, receipts, schema
from .database import Database, StoreError
from .measures import Measures
from .transaction import Memory, Transaction

T = TypeVar("T")
#: `each` runs nothing without a row, and no request has this number.
_NO_REQUEST = "", -1


class LeaseLost(StoreError):
    """Other nodes took this one for dead, and released its claims."""


class Writer:
    def __init__(self, db: Database, clock: Callable[[], float], most_queued: int) -> None:
        self.db, self.clock, self.most_queued = db, clock, most_queued
        self.memory = Memory()
        self.measures = Measures()
        #: This node's present life. Nothing is written once the store has forgotten it.
        self.owner = 0
        self._opening = (
            f"SELECT version, epoch, last_id, (SELECT max(id) FROM jobs), {db.clock},"
            " (SELECT count(*) FROM owners WHERE id = ?), (SELECT count(*) FROM owners WHERE kind = 'node'),"
            f" ({receipts.COUNT_RESENT}) FROM meta"
        )

    def transact(self, work: Callable[[Transaction], T], requests: Collection[receipts.Request] = ()) -> T:
        """All of `work` is committed, or none of it. The opening looks for the receipts of `requests`."""
        db = self.db
        try:
            tx = self._open(requests)
            result = work(tx)
            tx.flush()
            if tx.saves_measures:
                self.measures.merged_with(tx).save(tx)
            if tx.receipts:
                receipts.save(tx)
            db.commit(tx.sync, tx.newsworthy and tx.has_company)
        except BaseException:
            self.memory = Memory(self.memory.bytes_added)
            db.rollback()
            raise
        self.owner = tx.owner
        if tx.saves_measures:
            self.measures = Measures()
        elif tx.runs:
            self.measures.add(tx)
        return result

    def _open(self, requests: Collection[receipts.Request]) -> Transaction:
        db, memory = self.db, self.memory
        rows = db.begin_with(receipts.REQUESTS, [*requests] or [_NO_REQUEST], self._opening, self.owner)
        version, epoch, last_id, highest, now, alive, nodes, _ = rows[0]
        asked_at = self.clock()
        schema.check_version(db, version)
        if self.owner and not alive:
            raise LeaseLost("This node lost its lease, and other nodes have taken its runs")
        if epoch != memory.catalog.epoch:
            memory.refresh_catalog(db, epoch)
        if memory.stale:
            memory.rebuild(db)
        tx = Transaction(
            db, memory, memory.catalog, now or asked_at, max(last_id, highest or 0), self.most_queued,
            self.owner, nodes > alive, now - asked_at if now else 0.0,
        )  # fmt: skip
        if requests and not any(row[-1] for row in rows):  # SQLite may answer in several rows.
            tx.unanswered = requests
        if memory.next_wake <= tx.now:
            blocking.wake_due(tx)
        return tx
