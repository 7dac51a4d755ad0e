"""`tasklets inbox`. It reads the store and the files itself, as entries gather while no container runs."""

import os
from contextlib import closing

from ...config.container import load_container_settings
from ...model.errors import NotFound
from ...model.inbox import inbox_folder
from ...store import inbox, inbox_files
from ...store.database import Database, open_database
from ..context import Context
from ..views.words import waiting_entries
from . import auditing
from .ownership import keeps_owner


@keeps_owner
def show(context: Context, drop: str | None, profile: str) -> None:
    home = context.home
    url = load_container_settings(home).store
    if url or os.path.exists(home.store):
        with closing(open_database(url or home.store)) as db:
            if "inbox" in db.tables():
                return _show(context, db, drop, profile)
    return _show(context, None, drop, profile)


def _show(context: Context, db: Database | None, drop: str | None, profile: str) -> None:
    if drop:
        if not (db and (count := inbox.drop(db, profile, drop))):
            raise NotFound(f"No entries wait for {drop} of profile {profile}")
        auditing.record(context.home, "inbox.drop", profile, tasklet=drop, entries=count)
        return context.show({"dropped": count}, [f"Dropped {count:,} that waited for {drop}"])
    groups = inbox.waiting(db) if db else []
    if in_files := inbox_files.waiting(db, inbox_folder(context.home)):
        groups.append(in_files)
    shown = [each.as_json() for each in groups]
    return context.show(shown, [*map(waiting_entries, shown)] or ["The inbox is empty"])
