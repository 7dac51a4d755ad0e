"""The table `inbox`: entries that wait to become jobs, and the job that each has become."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..model.inbox import StoredEntry, time_of
from ..model.jobs import iso
from ..model.replies import WaitingEntries
from .catalog import TaskletKey
from .database import Database

#: What the column `job` holds until it holds a job. Applications write FRESH themselves.
FRESH, SET_ASIDE = 0, -1
#: What one transaction deals with, at most.
MOST_ENTRIES, MOST_BYTES = 2000, 4 << 20
MAY_HAVE_RUN = "it may have run since the backup that the store was restored from, and it is at_most_once"


class Waiting(NamedTuple):
    """The entries that wait for one tasklet to be loaded or, with no names, for a container to look."""

    profile: str | None
    tasklet: str | None
    entries: int
    bytes: int
    oldest: str

    def as_json(self) -> WaitingEntries:
        return {
            "profile": self.profile, "tasklet": self.tasklet, "entries": self.entries, "bytes": self.bytes,
            "oldest": iso(time_of(self.oldest)),
        }  # fmt: skip


class Fate(NamedTuple):
    job: int
    #: The tasklet that the entry was set aside for.
    profile: str | None
    tasklet: str | None
    #: None once it has become a job.
    data: bytes | None


def has_fresh(db: Database) -> bool:
    return bool(db.run(f"SELECT id FROM inbox WHERE job = {FRESH} ORDER BY job, id LIMIT 1"))


def oldest_fresh(db: Database, most: int) -> list[StoredEntry]:
    page = f"FROM inbox WHERE job = {FRESH} ORDER BY job, id LIMIT ?"
    count, size = 0, 0
    for length in db.column(f"SELECT length(data) {page}", min(most, MOST_ENTRIES)):
        if size < MOST_BYTES:
            count, size = count + 1, size + length
    return [StoredEntry(*row) for row in db.run(f"SELECT id, data {page}", count)] if count else []


def record_jobs(db: Database, jobs: Sequence[tuple[str, int]]) -> None:
    """`jobs` pairs each entry's id with its job."""
    db.each(
        "entry TEXT, became INT",
        jobs,
        "UPDATE inbox SET job = became, data = NULL FROM r WHERE id = entry",
    )


def record_submit(db: Database, entry: str, job: int) -> None:
    """For an `enqueue` that reached the container as a submit."""
    db.run("INSERT INTO inbox (id, job) VALUES (?, ?) ON CONFLICT DO NOTHING", entry, job)


def job_of(db: Database, entry: str) -> Fate | None:
    """None for an unknown entry."""
    rows = db.run("SELECT job, profile, tasklet, data FROM inbox WHERE id = ?", entry)
    return Fate(*rows[0]) if rows else None


def set_aside(db: Database, entries: Sequence[tuple[str, str, str]]) -> None:
    """Each is an entry's id, with the profile and the tasklet that it waits for."""
    db.each(
        "entry TEXT, place TEXT, name TEXT",
        entries,
        f"UPDATE inbox SET job = {SET_ASIDE}, profile = place, tasklet = name FROM r WHERE id = entry",
    )


def waited_for(db: Database) -> list[TaskletKey]:
    return db.run(f"SELECT DISTINCT profile, tasklet FROM inbox WHERE job = {SET_ASIDE}")


def bring_back(db: Database, tasklets: Collection[TaskletKey]) -> None:
    for key in tasklets:
        db.run(
            f"UPDATE inbox SET job = {FRESH}, profile = NULL, tasklet = NULL"
            f" WHERE job = {SET_ASIDE} AND profile = ? AND tasklet = ?",
            *key,
        )


def mark_as_maybe_run(db: Database) -> None:
    """For a backup that is being restored, which is always on SQLite. Each entry is a JSON object."""
    db.run(
        """UPDATE inbox SET data = CAST('{"may_have_run":true,' || substr(data, 2) AS BLOB)"""
        f" WHERE job <= {FRESH}"
    )


def drop(db: Database, profile: str, tasklet: str) -> int:
    """Delete the entries that were set aside for a tasklet, and say how many."""
    where = f"job = {SET_ASIDE} AND profile = ? AND tasklet = ?"
    return len(db.run(f"DELETE FROM inbox WHERE {where} RETURNING job", profile, tasklet))


def waiting(db: Database) -> list[Waiting]:
    rows = db.run(
        "SELECT profile, tasklet, count(*), CAST(sum(length(data)) AS BIGINT), min(id) FROM inbox"
        f" WHERE job <= {FRESH} GROUP BY profile, tasklet"
    )
    return [Waiting(*row) for row in rows]
