"""Tokens, by the hashes of their texts. They are part of the catalog, so every node learns of a change."""

from msgspec import json

from ..model.errors import InvalidInput, NotFound, did_you_mean
from ..model.tokens import Token
from .database import Database
from .transaction import Transaction


def exists(db: Database, hash: str) -> bool:
    return bool(db.run("SELECT 1 FROM tokens WHERE hash = ?", hash))


def add(tx: Transaction, hash: str, token: Token) -> str:
    """Returns the hash."""
    if any(each.name == token.name for each in tx.catalog.tokens.values()):
        raise InvalidInput(f"There is a token {token.name} already. Revoke it first, or choose another name.")
    tx.db.run("INSERT INTO tokens VALUES (?, ?, ?)", token.name, hash, json.encode(token))
    tx.catalog_changed()
    return hash


def certificate(db: Database) -> str | None:
    """The one that tokens pin, with its key."""
    pem: str | None = db.value("SELECT pem FROM certificate")
    return pem


def keep_first_certificate(tx: Transaction, pem: str) -> str:
    """Two nodes may each have made one. Returns the one that holds."""
    tx.db.run("INSERT INTO certificate VALUES (1, ?) ON CONFLICT DO NOTHING", pem)
    return certificate(tx.db) or pem


def revoke(tx: Transaction, name: str) -> None:
    if name not in (names := [each.name for each in tx.catalog.tokens.values()]):
        raise NotFound(f"There is no token {name[:100]!r}{did_you_mean(name[:100], names)}")
    tx.db.run("DELETE FROM tokens WHERE name = ?", name)
    tx.catalog_changed()
