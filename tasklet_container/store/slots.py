"""What became of each slot. The record outlives the slot's job and its schedule.

A tasklet's slots with one fate and cause share a row for each quarter of an hour, so a schedule of any pace
takes little room.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, json

from ..model.jobs import Report
from ..schedules.cursor import MERELY_LATE
from .catalog import Lane, TaskletKey
from .database import Database
from .schema import CANCELLED, SUCCEEDED
from .transaction import Transaction

KEPT = 8 * 86400
_PERIOD = 900
_LONGEST_DETAIL = 200
#: The last three are not on record: they are those of slots that have no ending yet.
Fate = Literal["ran", "late", "failed", "cancelled", "skipped", "missed", "running", "waiting", "coming"]


class Slots(Struct):
    """Slots of one tasklet that fared alike."""

    fate: Fate
    #: Why, in words that many slots can share.
    reason: str
    first: float
    last: float
    count: int = 1
    #: The newest of their jobs, and the message of one of them.
    job: int | None = None
    detail: str = ""

    def absorb(self, other: "Slots") -> None:
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.count += other.count
        self.job, self.detail = other.job or self.job, other.detail or self.detail


def record(tx: Transaction, fared: Iterable[tuple[TaskletKey, Slots]]) -> None:
    rows: dict[tuple[str, str, int, str, str], Slots] = {}
    for tasklet, slots in fared:
        key = (*tasklet, int(slots.last // _PERIOD), slots.fate, slots.reason)
        if (known := rows.setdefault(key, slots)) is not slots:
            known.absorb(slots)
        elif slots.job is None:
            tx.lane(Lane(*tasklet, "schedule"))  # Rows are found through lanes, and no job may have made one.
    tx.db.each(
        "profile TEXT, tasklet TEXT, period INT, fate TEXT, reason TEXT, first_slot REAL, last_slot REAL,"
        " n INT, job INT, detail TEXT",
        [(*key, it.first, it.last, it.count, it.job, it.detail) for key, it in rows.items()],
        "INSERT INTO slots SELECT * FROM r WHERE true ON CONFLICT (profile, tasklet, period, fate, reason)"
        " DO UPDATE SET n = slots.n + excluded.n, job = excluded.job, detail = excluded.detail,"
        " first_slot = CASE WHEN excluded.first_slot < slots.first_slot THEN excluded.first_slot ELSE"
        " slots.first_slot END, last_slot = CASE WHEN excluded.last_slot > slots.last_slot THEN"
        " excluded.last_slot ELSE slots.last_slot END",
    )


def record_endings(tx: Transaction, jobs: Iterable[tuple[int, int]], count: int = 1) -> None:
    """`jobs` are finished ones, each with its lane. A `count` of -1 takes the record back, for a retry."""
    if not (scheduled := [job for job, lane in jobs if tx.catalog.lanes[lane].is_scheduled]):
        return
    fared = []
    for job, lane, state, slot, submitted, started, attempts, label, report in tx.db.run(
        "SELECT id, lane, state, scheduled_for, submitted_at, started_at, attempts, label, report FROM jobs"
        " WHERE id IN [?] AND scheduled_for IS NOT NULL ORDER BY id",
        tx.db.ids(scheduled),
    ):
        slots = Slots("ran", "", slot, slot, count, job)
        if state != SUCCEEDED:
            slots.fate = "cancelled" if state == CANCELLED else "failed"
            if error := report and json.decode(report, type=Report).error:
                slots.reason = "" if state == CANCELLED else error.type or str(error.outcome)
                slots.detail = error.message[:_LONGEST_DETAIL].replace("\0", " ")
        elif started and started - slot > MERELY_LATE:
            slots.fate, slots.reason = "late", _why_late(submitted - slot, attempts, label)
        fared.append((tx.catalog.lanes[lane][:2], slots))
    record(tx, fared)


def late_label(cause: str) -> bytes:
    """For a job that is made late: its note, which also becomes the reason on record."""
    return json.encode((None, f"caught up after {cause}"))


def _why_late(made_after: float, attempts: int, label: bytes | None) -> str:
    if label and made_after > MERELY_LATE:
        return str(json.decode(label)[1])
    if attempts > 1:
        return "it took more than one attempt"
    return "it waited for a thread, a lock, a limit or its plugin"


def tasklets_on_record(db: Database, since: float) -> list[TaskletKey]:
    """Those with a slot since then. Their schedules may be gone."""
    return db.run(
        "SELECT DISTINCT profile, tasklet FROM lanes l WHERE origin IN ('schedule', 'overlap') AND EXISTS"
        " (SELECT 1 FROM slots s WHERE s.profile = l.profile AND s.tasklet = l.tasklet AND period >= ?)",
        int(since // _PERIOD),
    )


def read(db: Database, tasklet: TaskletKey, since: float, grain: float) -> list[Slots]:
    """Oldest first. Alike slots that are less than `grain` seconds apart come as one stretch."""
    stretches: list[Slots] = []
    latest: dict[tuple[str, str], Slots] = {}
    for row in db.run(
        "SELECT fate, reason, min(first_slot), max(last_slot), CAST(sum(n) AS INTEGER), max(job), max(detail)"
        " FROM slots WHERE profile = ? AND tasklet = ? AND period >= ? AND n > 0"
        " GROUP BY period / ?, fate, reason ORDER BY 3",
        *tasklet, int(since // _PERIOD), max(int(grain // _PERIOD), 1),
    ):  # fmt: skip
        slots, earlier = Slots(*row), latest.get(row[:2])
        if earlier and slots.first - earlier.last < grain:
            earlier.absorb(slots)
        else:
            stretches.append(slots)
            latest[row[:2]] = slots
    return stretches


def forget_old(tx: Transaction) -> None:
    """Goes by the lanes, so that it reads only the rows that it deletes."""
    tx.db.run(
        "DELETE FROM slots WHERE (profile, tasklet, period) IN (SELECT s.profile, s.tasklet, period"
        " FROM lanes l CROSS JOIN slots s WHERE s.profile = l.profile AND s.tasklet = l.tasklet"
        " AND period <= ?)",
        int((tx.now - KEPT) // _PERIOD),
    )
