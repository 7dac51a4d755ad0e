"""The small durable mappings of plugins and actors, and the files that triggers have seen."""

from collections.abc import Sequence

from msgspec import Raw

from .database import Database
from .transaction import Transaction


def of_plugin(profile: str, plugin: str) -> str:
    return f"plugin {profile}/{plugin}"


def of_actor(actor: str) -> str:
    return f"actor {actor}"


def read(db: Database, scope: str, name: str | None) -> dict[str, Raw]:
    """One value, or all."""
    select = "SELECT name, value FROM kept_values WHERE scope = ?"
    rows = (
        db.run(f"{select} ORDER BY name", scope)
        if name is None
        else db.run(f"{select} AND name = ?", scope, name)
    )
    return {key: Raw(value) for key, value in rows}


def write(tx: Transaction, scope: str, values: dict[str, bytes]) -> None:
    tx.db.each(
        "name TEXT, value BLOB",
        list(values.items()),
        "INSERT INTO kept_values (name, value, scope) SELECT r.*, ? FROM r WHERE true"
        " ON CONFLICT (scope, name) DO UPDATE SET value = excluded.value",
        scope,
    )


def delete(tx: Transaction, scope: str, name: str) -> bool:
    return bool(tx.db.run("DELETE FROM kept_values WHERE scope = ? AND name = ? RETURNING name", scope, name))


def clear(tx: Transaction, scope: str) -> None:
    tx.db.run("DELETE FROM kept_values WHERE scope = ?", scope)


def note_files(tx: Transaction, watcher: str, stamps: Sequence[tuple[bytes, int, int]]) -> list[bytes]:
    """Record (path, size, mtime) stamps. Returns the paths that were new or changed."""
    rows = tx.db.each(
        "path BLOB, size INT, mtime INT",
        # Nanoseconds overflow 64 bits in the year 2262. They are only compared, so they may wrap around.
        [(path, size, (mtime + 2**63) % 2**64 - 2**63) for path, size, mtime in stamps],
        "INSERT INTO seen_files (path, size, mtime, watcher) SELECT r.*, ? FROM r WHERE true"
        " ON CONFLICT (watcher, path) DO UPDATE SET size = excluded.size, mtime = excluded.mtime"
        " WHERE seen_files.size <> excluded.size OR seen_files.mtime <> excluded.mtime RETURNING path",
        watcher,
    )
    return sorted(row[0] for row in rows)


def seen_files(db: Database, watcher: str) -> list[bytes]:
    return db.column("SELECT path FROM seen_files WHERE watcher = ?", watcher)


def forget_files(tx: Transaction, watcher: str, paths: Sequence[bytes]) -> None:
    tx.db.each(
        "path BLOB",
        [(path,) for path in paths],
        "DELETE FROM seen_files WHERE watcher = ? AND path IN (SELECT path FROM r)",
        watcher,
    )
