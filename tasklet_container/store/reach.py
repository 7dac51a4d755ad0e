"""The part of the store that one caller may know of."""

from collections.abc import Collection

from msgspec import Struct

from ..model.tokens import is_by
from .database import Database, Row


class Reach(Struct, frozen=True):
    #: None stands for every profile.
    profiles: tuple[str, ...] | None = None
    #: The queues that tasklets of other profiles read.
    hidden_queues: frozenset[str] = frozenset()
    #: Where set, only the jobs that this caller has submitted or claimed are within reach.
    only_by: str | None = None

    def covers(self, profile: str | None, queue: str | None = None) -> bool:
        """A queue's jobs have no profile until a tasklet takes them."""
        if self.profiles is None:
            return True
        return (profile in self.profiles if profile else bool(queue)) and queue not in self.hidden_queues

    def is_own(self, who: str | None) -> bool:
        return self.only_by is None or is_by(self.only_by, who)

    def in_profiles(self, db: Database, ids: Collection[int]) -> Collection[int]:
        """For jobs and batches that come with one within reach, so that it does not matter who asked."""
        return ids if self.profiles is None else Reach(self.profiles, self.hidden_queues).select(db, ids)

    def select(self, db: Database, ids: Collection[int]) -> list[int]:
        """Those of the jobs and batches that exist and are within reach, the newest first."""
        return [
            id
            for id, profile, queue, asked_by, run_by in belonging(db, ids)
            if self.covers(profile, queue) and (self.is_own(asked_by) or self.is_own(run_by))
        ]


EVERYTHING = Reach()


def belonging(db: Database, ids: Collection[int]) -> list[Row]:
    """The id, profile, queue, `asked_by` and `run_by` of jobs and batches, the newest first."""
    listed = db.ids(ids)
    return db.run(
        "SELECT j.id, profile, queue, asked_by, run_by FROM jobs j CROSS JOIN lanes l"
        " WHERE j.id IN [?] AND l.id = lane + 0"
        " UNION ALL SELECT id, profile, queue, asked_by, NULL FROM batches WHERE id IN [?]"
        " ORDER BY 1 DESC",
        listed, listed,
    )  # fmt: skip
