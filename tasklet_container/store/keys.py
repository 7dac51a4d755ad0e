"""Unique keys. A key belongs to one tasklet, one actor's tasklet or one queue, and names its newest job.

The row of a key outlives a pruned job for as long as a submit's `unique_for` asked.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from .catalog import Lane
from .database import Database
from .schema import SUCCEEDED
from .transaction import Transaction

_COLUMNS = "name TEXT, profile TEXT, tasklet TEXT, queue TEXT, actor TEXT"
_SCOPED_NAME = "name, profile, tasklet, queue, actor"
_MATCHES = (
    "k.name = r.name AND k.profile = r.profile AND k.tasklet = r.tasklet AND k.queue = r.queue"
    " AND k.actor = r.actor"
)
_FORGOTTEN_AT_ONCE = 10_000


class Key(NamedTuple):
    name: str
    profile: str
    tasklet: str
    queue: str
    actor: str

    @classmethod
    def of(cls, name: str, lane: Lane, actor: str | None) -> "Key":
        """A queue's key stays the queue's while a tasklet has the job."""
        if lane.queue:
            return cls(name, "", "", lane.queue, "")
        return cls(name, lane.profile, lane.tasklet, "", actor or "")

    @property
    def owner(self) -> str:
        if self.queue:
            return f"queue {self.queue}"
        return f"{self.profile}/{self.tasklet}" + (f" of actor {self.actor}" if self.actor else "")


class Holder(NamedTuple):
    """The newest job with a key."""

    job: int
    #: None while it is unfinished.
    finished_at: float | None
    #: For how long after the job's end the key must be remembered.
    kept_for: float

    def turns_away(self, unique_for: float, now: float) -> bool:
        """Whether a submit of the key gets this job in place of a new one."""
        return self.finished_at is None or (unique_for > 0 and self.finished_at > now - unique_for)


def holders(db: Database, keys: Collection[Key]) -> dict[Key, Holder]:
    rows = db.each(
        _COLUMNS,
        list(keys),
        "SELECT r.*, job, coalesce(k.finished_at, (SELECT finished_at FROM jobs WHERE id = job"
        f" AND state + 0 >= {SUCCEEDED})), kept_for FROM r CROSS JOIN unique_keys k WHERE {_MATCHES}",
    )
    size = len(Key._fields)
    return {Key(*row[:size]): Holder(*row[size:]) for row in rows}


def give(tx: Transaction, given: Mapping[Key, Holder]) -> None:
    tx.db.each(
        f"{_COLUMNS}, job INT, kept_for REAL",
        [(*key, holder.job, holder.kept_for) for key, holder in given.items()],
        f"INSERT INTO unique_keys ({_SCOPED_NAME}, job, kept_for) SELECT * FROM r WHERE true"
        f" ON CONFLICT ({_SCOPED_NAME}) DO UPDATE SET job = excluded.job, kept_for = excluded.kept_for,"
        " state = CASE WHEN unique_keys.job = excluded.job THEN unique_keys.state END,"
        " finished_at = CASE WHEN unique_keys.job = excluded.job THEN unique_keys.finished_at END",
    )


def named(db: Database, name: str) -> dict[Key, int]:
    """The newest job with a key of this name, for each of the key's owners."""
    rows = db.run(f"SELECT job, {_SCOPED_NAME} FROM unique_keys WHERE name = ?", name)
    return {Key(*key): job for job, *key in rows}


def keep_past_pruning(tx: Transaction, jobs: Collection[int]) -> None:
    """Copy the endings of jobs that are about to be pruned into those of their keys that still hold."""
    tx.db.run(
        "UPDATE unique_keys SET (state, finished_at) = (SELECT state, finished_at FROM jobs WHERE id = job)"
        " WHERE job IN [?] AND kept_for > 0 AND kept_for + (SELECT finished_at FROM jobs WHERE id = job) > ?",
        tx.db.ids(jobs), tx.now,
    )  # fmt: skip


def free(tx: Transaction, deleted: Collection[int]) -> None:
    """The keys of deleted jobs go with them, but for those of `keep_past_pruning`."""
    tx.db.run("DELETE FROM unique_keys WHERE job IN [?] AND state IS NULL", tx.db.ids(deleted))


def forget_lapsed(tx: Transaction) -> bool:
    """Drop some keys of pruned jobs whose time is over. True while there may be more."""
    gone = tx.db.run(
        "DELETE FROM unique_keys WHERE job IN [SELECT job FROM unique_keys WHERE finished_at IS NOT NULL"
        f" AND finished_at + kept_for <= ? LIMIT {_FORGOTTEN_AT_ONCE}] RETURNING job",
        tx.now,
    )
    return len(gone) == _FORGOTTEN_AT_ONCE
