"""One write transaction, and what it has changed so far."""

from collections.abc import Callable, Collection, Sequence
from math import inf
from typing import NamedTuple, TypeVar

from msgspec import Struct

from .catalog import Catalog, Lane, TaskletKey
from .database import Database, Row, StoreError
from .parked import ParkedLanes
from .schema import LANE_HEAD, MAY_EXPIRE

T = TypeVar("T")
#: Where each stored state is counted in a tally: queued, running, succeeded, failed, cancelled.
TALLY = (0, 0, 1, 2, 3, 4)
_NEXT_WAKE = "SELECT min(wake_at) FROM jobs WHERE wake_at IS NOT NULL"
_NEXT_EXPIRY = f"SELECT min(expires_at) FROM jobs WHERE {MAY_EXPIRE}"
#: For `Memory.rebuild_from`.
QUEUED_LANES = (
    f"SELECT scope, queued, {LANE_HEAD}, ({_NEXT_WAKE}), ({_NEXT_EXPIRY}) FROM tallies"
    " WHERE scope > 0 AND queued > 0"
)
# Concurrent transactions that end a batch's last jobs between them would each leave its end to the other.
# This statement has the row to itself, so the later one sees the batch empty, and fails on the NULL.
_ADD_TALLIES = (
    "INSERT INTO tallies SELECT * FROM r WHERE true ON CONFLICT (scope) DO UPDATE SET"
    " queued = tallies.queued + excluded.queued, running = CASE WHEN ? = 1 AND tallies.scope < 0"
    " AND tallies.queued + excluded.queued + tallies.running + excluded.running = 0 THEN NULL"
    " ELSE tallies.running + excluded.running END, succeeded = tallies.succeeded + excluded.succeeded,"
    " failed = tallies.failed + excluded.failed, cancelled = tallies.cancelled + excluded.cancelled"
)


class Runs(NamedTuple):
    """Runs of one lane that ended alike."""

    lane: int
    outcome: str
    seconds: Sequence[float]
    #: How long after its slot the last of them started.
    lateness: float | None


class PassedOver(Struct):
    """The ready jobs at the head of a lane that this node leaves to another version of their tasklet."""

    #: The priority and id of the last of them.
    last: tuple[int, int] = (-(2**31), 0)
    jobs: int = 0
    #: When they are read again.
    until: float = inf


class Memory:
    """What the writer remembers between transactions. All of it can be rebuilt from the store."""

    def __init__(self, bytes_added: int = 0) -> None:
        self.catalog = Catalog()
        #: Together they hold every lane that has a ready job, and maybe some that no longer do.
        self.ready: set[int] = set()
        self.parked: dict[str, ParkedLanes] = {}
        self.passed_over: dict[tuple[int, TaskletKey], PassedOver] = {}
        self.next_wake = inf
        #: No job expires before this.
        self.next_expiry = inf
        #: Never below the number of queued jobs.
        self.queued = 0
        self.stale = True
        #: Roughly what has been stored since a prune was last asked for. It only brings the next one forward.
        self.bytes_added = bytes_added

    def refresh_catalog(self, db: Database, epoch: int) -> None:
        versions = self.catalog.versions
        if self.catalog.refresh(db, epoch):
            self.ready &= self.catalog.lanes.keys()
        if self.catalog.versions != versions:
            self.passed_over.clear()

    def rebuild(self, db: Database) -> None:
        self.rebuild_from(db.run(QUEUED_LANES))

    def rebuild_from(self, rows: list[Row]) -> None:
        parked = {job for lanes in self.parked.values() for _, job, _ in lanes.values()}
        self.ready = {row[0] for row in rows if row[2] and row[2] not in parked}
        self.queued = sum(row[1] for row in rows)
        *_, next_wake, next_expiry = rows[0] if rows else (None, None)
        self.next_wake, self.next_expiry = next_wake or inf, next_expiry or inf
        self.stale = False

    def find_next_wake(self, db: Database, after: float) -> None:
        self.next_wake = db.value(f"{_NEXT_WAKE} AND wake_at > ?", after) or inf

    def find_next_expiry(self, db: Database) -> None:
        self.next_expiry = db.value(_NEXT_EXPIRY) or inf


class Transaction(Struct, eq=False):
    db: Database
    memory: Memory
    catalog: Catalog
    now: float
    last_id: int
    most_queued: int
    #: The node's life that writes it.
    owner: int
    #: Whether there are other nodes. One that joins later reads the store afresh.
    has_company: bool
    #: The store's clock, less this machine's.
    skew: float
    #: In a concurrent transaction: ids that it has drawn for new jobs, and not yet used.
    drawn_ids: list[int] = []
    #: Senders and numbers that are known to have no receipt in the store.
    unanswered: Collection[tuple[str, int]] = ()
    #: Whether the commit must reach the disk before anyone hears of it.
    sync: bool = False
    #: Whether other nodes should look.
    newsworthy: bool = False
    #: Commits that notify take turns, so one may leave that to another that is about to follow.
    leaves_notice_to_next: bool = False
    #: Jobs and batches that finished, and jobs whose log, progress or state moved.
    finished: list[int] = []
    moved: list[int] = []
    cancel_requested: bool = False
    runs: list[Runs] = []
    #: Receipts still to be written, by sender: the number and the reply.
    receipts: dict[str, tuple[int, bytes]] = {}
    #: Counts still to be written: the scope, then the change in each of its columns.
    tallies: dict[int, list[int]] = {}
    has_new_lanes: bool = False
    saves_measures: bool = False

    def save_measures(self) -> None:
        """Have the commit store the counts of runs that the writer has gathered."""
        self.saves_measures = True

    def undoing_on_error(self, work: "Callable[[Transaction], T]") -> T:
        """If `work` raises, the transaction goes on as if it had never been called."""
        self.flush()
        last_id, epoch = self.last_id, self.catalog.epoch
        lengths = [(log, len(log)) for log in (self.finished, self.moved, self.runs)]
        self.db.run("SAVEPOINT work")
        try:
            result = work(self)
        except StoreError:
            raise
        except Exception:
            self.db.run("ROLLBACK TO work")
            self.last_id = last_id
            self.tallies.clear()
            for log, length in lengths:
                del log[length:]
            if self.has_new_lanes or self.catalog.epoch != epoch:
                self.has_new_lanes, self.catalog = False, Catalog()
                self.catalog.refresh(self.db, epoch)
                self.memory.catalog = self.catalog
                self.memory.rebuild(self.db)
            self.db.run("RELEASE work")
            raise
        self.db.run("RELEASE work")
        return result

    def count(self, lane: int, batch: int | None, state: int, n: int) -> None:
        for scope in (lane, -batch) if batch else (lane,):
            self.tallies.setdefault(scope, [scope, 0, 0, 0, 0, 0])[TALLY[state] + 1] += n

    def move(self, lane: int, batch: int | None, old: int, new: int, n: int = 1) -> None:
        self.count(lane, batch, old, -n)
        self.count(lane, batch, new, n)

    def made_ready(self, lane: int) -> None:
        self.memory.ready.add(lane)
        self.newsworthy = True

    def wake_at(self, instant: float) -> None:
        self.memory.next_wake = min(self.memory.next_wake, instant)
        self.newsworthy = True

    def check_expiries_at(self, instant: float) -> None:
        self.memory.next_expiry = min(self.memory.next_expiry, instant)
        self.newsworthy = True

    def lane(self, lane: Lane) -> int:
        if (lane_id := self.catalog.lane_ids.get(lane)) is None:
            [lane_id] = self.serials()
            self.db.run("INSERT INTO lanes VALUES (?, ?, ?, ?, ?, ?)", lane_id, *lane)
            self.catalog.add_lane(lane_id, lane)
            self.has_new_lanes = True
        return lane_id

    def serials(self, n: int = 1) -> range:
        """Numbers that are never given out again, for owners, lanes, cursors and actors."""
        last = self.db.value("UPDATE meta SET serial = serial + ? RETURNING serial", n)
        return range(last - n + 1, last + 1)

    def new_ids(self, n: int) -> list[int]:
        """For jobs. Only an exclusive transaction gets them without gaps."""
        if not self.db.is_concurrent:
            self.last_id += n
            return list(range(self.last_id - n + 1, self.last_id + 1))
        if n > len(self.drawn_ids):
            self.drawn_ids += [job for (job,) in self.db.draw_ids(n - len(self.drawn_ids), at_once=True)]
        ids, self.drawn_ids = self.drawn_ids[:n], self.drawn_ids[n:]
        return ids

    def pin_last_id(self) -> None:
        """Keep ids from being reused when the highest one has no job row."""
        self.db.run("UPDATE meta SET last_id = ?", self.last_id)

    def catalog_changed(self) -> None:
        self.memory.refresh_catalog(self.db, self._next_epoch())

    def _next_epoch(self) -> int:
        self.newsworthy = True
        return int(self.db.value("UPDATE meta SET epoch = epoch + 1 RETURNING epoch"))

    def flush(self) -> None:
        """Write the counts, so that queries see them. Other nodes would wait for their rows from now on."""
        self.db.require_exclusive()
        self.write_counts()

    def write_counts(self) -> None:
        if self.has_new_lanes:
            self.has_new_lanes = False
            self.catalog.epoch = self._next_epoch()  # Only other nodes need to read the new lanes.
        if self.tallies:
            rows = sorted(map(tuple, self.tallies.values()))
            columns = "scope INT, q INT, r INT, s INT, f INT, c INT"
            self.db.each(columns, rows, _ADD_TALLIES, int(self.db.is_concurrent))
            self.tallies.clear()
