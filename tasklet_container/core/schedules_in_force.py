"""Which schedules are in force for each tasklet: an operator's where there are some, else the declared."""

from collections.abc import Callable, Collection, Mapping, Sequence

from ..config.container import ContainerSettings
from ..model.errors import InvalidInput
from ..model.tasklets import ScheduleSpec
from ..store import cursors
from ..store.catalog import Control, TaskletKey
from ..store.transaction import Transaction
from . import agenda
from .agenda import Entry, Source
from .tasklets import LoadedTasklet

#: Some tasklets, each with its schedules.
Schedules = dict[LoadedTasklet, list[Entry]]


class SchedulesInForce:
    def __init__(self, settings: ContainerSettings, now: Callable[[], float]) -> None:
        self._zone, self._calendars, self._now = settings.timezone, agenda.calendars_of(settings), now
        self.entries: dict[TaskletKey, list[Entry]] = {}
        #: Why a schedule that an operator set is not in force.
        self.problems: dict[TaskletKey, str] = {}

    def entries_of(self, loaded: LoadedTasklet, specs: Sequence[ScheduleSpec], source: Source) -> list[Entry]:
        return agenda.entries_of(loaded, specs, source, self._zone, self._calendars, self._now())

    def choose(self, declared: Schedules, controls: Mapping[TaskletKey, Control]) -> Schedules:
        chosen = dict(declared)
        for loaded in declared:
            self.problems.pop(loaded.key, None)
            if loaded.key in controls and (specs := controls[loaded.key].schedules) is not None:
                try:
                    chosen[loaded] = self.entries_of(loaded, specs, "command")
                except InvalidInput as error:
                    chosen[loaded] = []
                    self.problems[loaded.key] = f"the schedule set by command is not in force: {error}"
        return chosen


def install(
    tx: Transaction, profile: str, plugin: str, chosen: Schedules, early: Collection[str]
) -> dict[Entry, float | None]:
    """Says when each entry is due. The tasklets named in `early` get their first run now."""
    entries = [entry for each in chosen.values() for entry in each]
    cursors.drop_unused(tx, profile, plugin, [entry.key for entry in entries])
    due = agenda.install(tx, profile, plugin, entries)
    for loaded, each in chosen.items():
        if loaded.tasklet.name in early and each:
            agenda.run_early(tx, each[0])
    return due
