"""`tasklets store backup` and `restore`."""

import os
from contextlib import closing

from ...config.container import load_container_settings
from ...model.errors import InvalidInput, Unavailable
from ...model.inbox import inbox_folder
from ...model.reporting import counted
from ...model.text import format_size
from ...store import backup
from ...store.database import open_database
from ..context import Context
from . import auditing
from .ownership import keeps_owner


@keeps_owner
def back_up(context: Context, file: str, force: bool) -> None:
    home = context.home
    url = load_container_settings(home).store
    if not url and not os.path.exists(home.store):
        raise InvalidInput(f"There is no store in {home.root}: no container has run there yet")
    if os.path.lexists(file) and not (force and os.path.isfile(file)):
        raise InvalidInput(f"{file} already exists. Name a new file, or replace a plain one with --force.")
    if os.path.dirname(os.path.realpath(file)) == os.path.realpath(home.state) and os.path.exists(file):
        raise InvalidInput(f"{file} is part of the container's own state")
    try:
        with closing(open_database(url or home.store)) as db:
            jobs = backup.write(db, file, inbox_folder(home))
    except OSError as error:
        raise Unavailable(f"Cannot write {file}: {error.strerror}") from None
    size = os.path.getsize(file)
    context.show(
        {"file": os.path.abspath(file), "jobs": jobs, "bytes": size},
        [f"Backed up {counted(jobs, 'job')} to {file} ({format_size(size)})"],
    )


@keeps_owner
def restore(context: Context, file: str, force: bool) -> None:
    from ...container.serving import take_lock

    home = context.home
    address = load_container_settings(home).store or home.store
    if not os.path.exists(file) or os.path.isdir(file):
        raise InvalidInput(f"There is no file {file}")
    try:
        home.make_state()
        try:
            lock = take_lock(home)
        except Unavailable as error:
            raise Unavailable(f"{error}. Stop it first, with: tasklets stop") from None
        with lock:
            entry = auditing.entry("restore", None, file=os.path.abspath(file), force=force)
            jobs, kept, interrupted = backup.restore(file, address, home.state, force, entry)
    except OSError as error:
        raise Unavailable(f"Cannot restore {file}: {error}") from None
    lines = [f"Restored {counted(jobs, 'job')} from {file}"]
    if interrupted:
        lines.append(
            f"Failed {counted(interrupted, 'queued at_most_once job')} that may have run since the backup. "
            "Check, then use: tell PROFILE retry"
        )
    if kept:
        lines.append(f"The old store is kept as {kept}")
    context.show({"jobs": jobs, "kept": kept, "interrupted": interrupted}, lines)
