"""Tokens: what one allows, and the form of its text."""

from typing import Literal

from msgspec import Struct

PREFIX = "tsk_"
Role = Literal["viewer", "submitter", "operator"]


class Token(Struct, frozen=True):
    """All that is known of a token but its text, of which only a hash is kept."""

    name: str
    role: Role
    #: None stands for every profile, also those that are made later.
    profiles: tuple[str, ...] | None
    created_at: float
    expires_at: float | None

    @property
    def label(self) -> str:
        """How jobs and the audit trail name it."""
        return f"token {self.name}"


def is_by(label: str, record: str | None) -> bool:
    """Whether a record of who asked names this caller. What the caller added follows a colon."""
    return record is not None and record.partition(":")[0] == label


def hash_of(text: str) -> str:
    """A token holds 256 random bits, so a fast hash without a salt is enough."""
    from hashlib import sha256

    return sha256(text.encode(errors="replace")).hexdigest()
