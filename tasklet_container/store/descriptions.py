"""Stored descriptions of tasklets, and what operators have set for them.

Each node stores its own descriptions, so during a deploy a plugin has several versions in force. A node
that leaves takes its version away only if one at least as new is there. Otherwise it may just be restarting,
and its version stays in force until any node loads that plugin.
"""

from collections.abc import Collection, Mapping

from msgspec import json

from ..model.tasklets import Tasklet
from . import cursors
from .catalog import Control, TaskletKey
from .database import Database
from .schema import IN_FORCE, LEFT, LOADED, SUPERSEDED
from .transaction import Transaction

_OF_PLUGIN = "profile = ? AND plugin = ?"


def save(
    tx: Transaction,
    profile: str,
    plugin: str,
    tasklets: Collection[Tasklet],
    code: str = "",
    home: str = "",
    schedules: Mapping[str, Collection[str]] | None = None,
) -> None:
    """Replace this node's descriptions of a plugin, and create the queues that it reads.

    `code` is the plugin's digest, and `schedules` has the keys of each tasklet's declared schedules.
    """
    db, keys = tx.db, schedules or {}
    known: dict[str, int] = dict(
        db.run(f"SELECT DISTINCT code, version FROM tasklets WHERE {_OF_PLUGIN}", profile, plugin)
    )
    version = known.get(code, max(known.values(), default=0) + 1)
    db.run(
        f"DELETE FROM tasklets WHERE {_OF_PLUGIN} AND (owner = ? OR state <> {LOADED})",
        profile, plugin, tx.owner,
    )  # fmt: skip
    db.each(
        "name TEXT, listens INT, description BLOB, schedules TEXT",
        [
            (it.name, int(bool(it.events or it.queues)), json.encode(it), " ".join(keys.get(it.name, ())))
            for it in tasklets
        ],
        "INSERT INTO tasklets (name, listens, description, schedules, profile, plugin, owner, home, code,"
        f" version, state) SELECT r.*, ?, ?, ?, ?, ?, ?, {LOADED} FROM r",
        profile, plugin, tx.owner, home, code, version,
    )  # fmt: skip
    db.each(
        "name TEXT",
        [(name,) for name in {binding.queue for tasklet in tasklets for binding in tasklet.queues}],
        "INSERT INTO queues SELECT name, 0 FROM r WHERE true ON CONFLICT DO NOTHING",
    )
    tx.catalog_changed()


def leave(tx: Transaction, owner: int, plugin: tuple[str, str] | None = None) -> None:
    """A node no longer has that plugin of that profile loaded or, with None, any plugin."""
    db, chosen, names = tx.db, _OF_PLUGIN if plugin else "true", plugin or ()
    columns = "profile, plugin, version, name, schedules"
    left = db.run(
        f"UPDATE tasklets SET state = {LEFT} WHERE owner = ? AND state = {LOADED} AND {chosen}"
        f" RETURNING {columns}",
        owner, *names,
    )  # fmt: skip
    if not left:
        return
    others = set(
        db.run(f"SELECT {columns} FROM tasklets WHERE owner <> ? AND {IN_FORCE} AND {chosen}", owner, *names)
    )
    newest = {row[:2]: row[2] for row in sorted(others)}
    # Nodes with the same code may still differ in their schedules, which a profile's settings can replace.
    if superseded := [row for row in left if row[2] < newest.get(row[:2], 0) or row in others]:
        db.each(
            "p TEXT, g TEXT, n TEXT",
            [(profile, its_plugin, name) for profile, its_plugin, _, name, _ in superseded],
            f"UPDATE tasklets SET state = {SUPERSEDED} FROM r"
            " WHERE profile = r.p AND plugin = r.g AND name = r.n AND owner = ?",
            owner,
        )
        for profile, its_plugin in {row[:2] for row in superseded}:
            cursors.drop_unused(tx, profile, its_plugin)
        tx.catalog_changed()


def plugins(db: Database, home: str | None = None) -> list[tuple[str, str]]:
    """With `home`, only those that were stored from there."""
    return db.run(
        f"SELECT DISTINCT profile, plugin FROM tasklets WHERE {IN_FORCE} AND home = coalesce(?, home)", home
    )


def loaded_by(db: Database) -> dict[TaskletKey, int]:
    """For each tasklet that is loaded anywhere, one of the nodes that have its newest version."""
    rows = db.run(f"SELECT profile, name, owner FROM tasklets WHERE state = {LOADED} ORDER BY version, owner")
    return {(profile, name): owner for profile, name, owner in rows}


def load(db: Database, profile: str | None = None) -> dict[TaskletKey, Tasklet]:
    """The newest version of each tasklet."""
    rows = db.run(
        f"SELECT profile, name, description FROM tasklets WHERE {IN_FORCE} AND profile = coalesce(?, profile)"
        " ORDER BY version",
        profile,
    )
    newest = {(profile, name): stored for profile, name, stored in rows}
    return {key: json.decode(stored, type=Tasklet) for key, stored in newest.items()}


def control(tx: Transaction, key: TaskletKey) -> Control:
    return tx.catalog.controls.get(key, Control())


def set_control(tx: Transaction, key: TaskletKey, wanted: Control) -> None:
    tx.db.run("DELETE FROM controls WHERE profile = ? AND tasklet = ?", *key)
    if wanted != Control():
        specs = None if wanted.schedules is None else json.encode(wanted.schedules)
        tx.db.run(
            "INSERT INTO controls VALUES (?, ?, ?, ?, ?)", *key, int(wanted.suspended), specs, wanted.restarts
        )
    tx.catalog_changed()
