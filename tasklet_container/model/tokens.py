"""Tokens: what one allows, and how records name it."""

from typing import Literal

from msgspec import Struct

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
        return label_of(self.name)


def label_of(name: str) -> str:
    """How jobs and the audit trail name a token."""
    return f"token {name}"


def is_by(label: str, record: str | None) -> bool:
    """Whether a record of who asked names this caller. What the caller added follows a colon."""
    return record is not None and record.partition(":")[0] == label


def hash_of(text: str) -> str:
    """A token holds 160 random bits, so a fast hash without a salt is enough."""
    from hashlib import sha256

    return sha256(text.encode(errors="replace")).hexdigest()
