"""The part of the store that one caller may know of."""

from collections.abc import Collection

from msgspec import Struct

from ..model.tokens import is_by
from .database import Database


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

    def select(self, db: Database, ids: Collection[int]) -> list[int]:
        """Those of the jobs and batches that exist and are within reach, the newest first."""
        listed = db.ids(ids)
        rows = db.run(
            "SELECT j.id, profile, queue, asked_by, run_by FROM jobs j CROSS JOIN lanes l"
            " WHERE j.id IN [?] AND l.id = lane + 0"
            " UNION ALL SELECT id, profile, queue, asked_by, NULL FROM batches WHERE id IN [?]"
            " ORDER BY 1 DESC",
            listed, listed,
        )  # fmt: skip
        return [
            id
            for id, profile, queue, asked_by, run_by in rows
            if self.covers(profile, queue)
            and (self.only_by is None or is_by(self.only_by, asked_by) or is_by(self.only_by, run_by))
        ]


EVERYTHING = Reach()
