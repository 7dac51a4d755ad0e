"""Tasklets that this node has not loaded, as the store last knew them. Listings must not just drop them."""

from collections.abc import Iterable

from ...core.agenda import Entry
from ...core.tasklets import LoadedTasklet
from ...model.errors import InvalidInput
from ...store import cursors, descriptions, listing
from ...store.catalog import Control, TaskletKey
from ...store.database import Database
from ..plugins.absences import absences
from .call import Call


def is_named(call: Call, key: TaskletKey, profile: str | None, pattern: str | None) -> bool:
    """`pattern` is a glob, or a part of the name."""
    is_in_profile = profile in (None, key[0]) and call.reach.covers(key[0])
    return is_in_profile and (not pattern or pattern in key[1] or listing.matches(key[1], pattern))


async def every_tasklet(call: Call) -> dict[TaskletKey, LoadedTasklet]:
    loaded = call.parts.tasklets.by_key
    plugins = {each.plugin for each in loaded.values()}

    def read(db: Database) -> dict[TaskletKey, LoadedTasklet]:
        return {
            key: LoadedTasklet(profile, tasklet)
            for profile in {plugin[0] for plugin in descriptions.plugins(db) if plugin not in plugins}
            for key, tasklet in descriptions.load(db, profile).items()
        }

    return await call.read(read) | loaded


def why_not_loaded(call: Call, tasklets: Iterable[LoadedTasklet]) -> dict[TaskletKey, str]:
    """For those of the tasklets that are not."""
    causes = absences(call.node.profiles.by_name)
    return {
        each.key: causes.get(each.plugin) or causes.get((each.profile, None)) or "this node has not loaded it"
        for each in tasklets
        if each.key not in call.parts.tasklets.by_key
    }


def stored_entries(call: Call, db: Database, tasklet: LoadedTasklet, control: Control) -> list[Entry]:
    """The schedules that would be in force, were it loaded."""
    is_declared = control.schedules is None
    specs = tasklet.tasklet.schedules if is_declared else control.schedules or ()
    try:
        entries = call.parts.scheduler.in_force.entries_of(
            tasklet, specs, "code" if is_declared else "command"
        )
    except InvalidInput:
        return []
    ids = cursors.ids_of(db, *tasklet.key)
    for entry in entries:
        entry.id = ids.get(entry.schedule.key, 0)
    return entries
