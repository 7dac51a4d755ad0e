"""Stored descriptions of tasklets, and what operators have set for them."""

from collections.abc import Collection

from msgspec import json

from ..model.tasklets import Tasklet
from .catalog import Control, TaskletKey
from .database import Database
from .transaction import Transaction


def save(tx: Transaction, profile: str, plugin: str, tasklets: Collection[Tasklet]) -> None:
    """Replace a plugin's descriptions, and create the queues that it reads."""
    tx.db.run("DELETE FROM tasklets WHERE profile = ? AND plugin = ?", profile, plugin)
    tx.db.each(
        "name TEXT, listens INT, description BLOB",
        [(each.name, int(bool(each.events or each.queues)), json.encode(each)) for each in tasklets],
        "INSERT INTO tasklets (name, listens, description, profile, plugin) SELECT r.*, ?, ? FROM r",
        profile, plugin,
    )  # fmt: skip
    tx.db.each(
        "name TEXT",
        [(name,) for name in {binding.queue for tasklet in tasklets for binding in tasklet.queues}],
        "INSERT INTO queues SELECT name, 0 FROM r WHERE true ON CONFLICT DO NOTHING",
    )
    tx.catalog_changed()


def plugins(db: Database) -> list[tuple[str, str]]:
    return db.run("SELECT DISTINCT profile, plugin FROM tasklets")


def names(db: Database) -> set[TaskletKey]:
    return set(db.run("SELECT profile, name FROM tasklets"))


def load(db: Database, profile: str | None = None) -> dict[TaskletKey, Tasklet]:
    rows = db.run(
        "SELECT profile, name, description FROM tasklets WHERE profile = coalesce(?, profile)", profile
    )
    return {(profile, name): json.decode(stored, type=Tasklet) for profile, name, stored in rows}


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
