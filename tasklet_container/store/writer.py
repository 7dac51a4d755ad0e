"""A node's one writer: many operations, one commit.

Most of the store's code counts on being the only writer, which an exclusive transaction is. In a cluster,
that would keep every node waiting for each round trip of every other. So the common work may run in
concurrent transactions: adding independent jobs, claiming jobs, and recording their logs, steps and endings.
That is safe because of four rules.

- A job's row is changed only by its owner, or after it was picked `UNLESS TAKEN`.
- Counts and receipts, whose rows all nodes share, are written with the commit, and always in the same order.
- All else, from locks and keys to the catalog, changes only in exclusive transactions.
- Code that would break a rule calls `require_exclusive`, and the work begins again.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

from . import blocking, receipts, schema
from .database import Database, NeedsExclusive, Row, StoreError
from .measures import Measures
from .transaction import QUEUED_LANES, Memory, Transaction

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
        #: Whether the last transaction saw other nodes. A node that is alone does not keep the sequence of
        #: ids up to date, so it must not be concurrent. The next node to join sets the sequence.
        self._has_company = False
        #: Whether the last transaction turned out to need the lock. The next is then likely to need it too.
        self._needed_exclusive = False
        #: Whether the next commit must tell the other nodes to look, even with no news of its own.
        self._owes_notice = False
        self.notified_at = 0.0
        self._opening = (
            f"SELECT version, epoch, last_id, (SELECT max(id) FROM jobs), {db.clock},"
            " (SELECT count(*) FROM owners WHERE id = ?), (SELECT count(*) FROM owners WHERE kind = 'node'),"
            f" ({receipts.COUNT_RESENT}) FROM meta"
        )

    def transact(
        self,
        work: Callable[[Transaction], T],
        requests: Collection[receipts.Request] = (),
        may_be_concurrent: bool = False,
        new_jobs: int = 0,
    ) -> T:
        """All of `work` is committed, or none of it. It may run twice.

        The opening looks for the receipts of `requests` and, if it must, draws ids for `new_jobs`.
        """
        if may_be_concurrent and self._has_company and not self._needed_exclusive:
            with suppress(NeedsExclusive):
                return self._attempt(work, requests, True, new_jobs)
        result = self._attempt(work, requests, False, 0)
        self._needed_exclusive = may_be_concurrent and self.db.has_needed_exclusive
        return result

    def _attempt(
        self,
        work: Callable[[Transaction], T],
        requests: Collection[receipts.Request],
        is_concurrent: bool,
        new_jobs: int,
    ) -> T:
        db = self.db
        try:
            tx = self._open(requests, is_concurrent, new_jobs)
            result = work(tx)
            tx.write_counts()
            if tx.saves_measures:
                self.measures.merged_with(tx).save(tx)
            if tx.receipts:
                receipts.save(tx)
            if tx.has_company and not db.is_concurrent:
                db.draw_later_ids_above(tx.last_id)
            has_news = (tx.newsworthy or self._owes_notice) and tx.has_company
            db.commit(tx.sync, has_news and not tx.leaves_notice_to_next)
        except BaseException as error:
            former, self.memory = self.memory, Memory(self.memory.bytes_added)
            if isinstance(error, NeedsExclusive):
                # Only an exclusive transaction changes these two, and they are costly to read again.
                self.memory.catalog, self.memory.passed_over = former.catalog, former.passed_over
                self.memory.parked = former.parked  # The rebuild finds each lane whose head has changed.
                self._owes_notice = True  # Other nodes may have skipped the jobs that it had picked.
            db.rollback()
            raise
        self.owner, self._owes_notice = tx.owner, has_news and tx.leaves_notice_to_next
        if has_news and not self._owes_notice:
            self.notified_at = tx.now
        if tx.saves_measures:
            self.measures = Measures()
        elif tx.runs:
            self.measures.add(tx)
        return result

    def _open(
        self, requests: Collection[receipts.Request], is_concurrent: bool, new_jobs: int
    ) -> Transaction:
        db, memory = self.db, self.memory

        def first_reads() -> tuple[list[Row], list[Row], list[Row]]:
            return (
                db.draw_ids(new_jobs),
                db.run_soon(QUEUED_LANES) if memory.stale else [],
                db.each(receipts.REQUESTS, [*requests] or [_NO_REQUEST], self._opening, self.owner),
            )

        drawn, lanes, rows = db.begin_with(first_reads, is_concurrent)
        version, epoch, last_id, highest, now, alive, nodes, _ = rows[0]
        asked_at, self._has_company = self.clock(), nodes > alive
        schema.check_version(db, version)
        if self.owner and not alive:
            raise LeaseLost("This node lost its lease, and other nodes have taken its runs")
        if epoch != memory.catalog.epoch:
            memory.refresh_catalog(db, epoch)
        if memory.stale:
            memory.rebuild_from(lanes)
        tx = Transaction(
            db, memory, memory.catalog, now or asked_at, max(last_id, highest or 0), self.most_queued,
            self.owner, self._has_company, now - asked_at if now else 0.0, [job for (job,) in drawn],
        )  # fmt: skip
        if requests and not any(row[-1] for row in rows):  # SQLite may answer in several rows.
            tx.unanswered = requests
        if memory.next_wake <= tx.now:
            blocking.wake_due(tx)
        return tx
