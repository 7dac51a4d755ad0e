"""A problem: something that needs a person."""

from typing import Literal

from msgspec import Struct, structs

from .jobs import iso
from .replies import ProblemView

ProblemKind = Literal[
    "failing", "overdue", "not_loaded", "flapping", "missed", "starved", "stranded", "store"
]
#: A kind, a profile and a subject.
ProblemKey = tuple[ProblemKind, str, str]


class Problem(Struct, frozen=True):
    """A closed one stays on record, and is opened again if it comes back."""

    kind: ProblemKind
    #: Empty for the store's.
    profile: str
    subject: str
    message: str = ""
    #: The job whose log tells more.
    job: int | None = None
    #: For `failing`, when that job ended. For `overdue`, when a success was first expected.
    mark: float = 0.0
    #: A tasklet that fails now and then stays `failing` until this time, whatever succeeds meanwhile.
    held_until: float = 0.0
    is_open: bool = False
    #: When it last opened, and how often it has.
    since: float = 0.0
    openings: int = 0
    #: The node's life that found it.
    owner: int = 0

    @property
    def key(self) -> ProblemKey:
        return self.kind, self.profile, self.subject

    def closed(self) -> "Problem":
        return structs.replace(self, is_open=False, held_until=0.0)

    def shown(self) -> ProblemView:
        """As clients and events give it."""
        return {
            "kind": self.kind, "profile": self.profile or None, "subject": self.subject,
            "since": iso(self.since), "message": self.message, "job": self.job,
        }  # fmt: skip
