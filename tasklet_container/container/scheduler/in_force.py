"""Which schedules are in force for each tasklet: an operator's where there are some, else the declared."""

from collections.abc import Callable, Collection, Mapping, Sequence

from ...config.container import ContainerSettings
from ...model.errors import InvalidInput
from ...model.tasklets import ScheduleSpec
from ...store.catalog import Control, TaskletKey
from ...store.transaction import Transaction
from ..dispatch.takers import Taker
from . import agenda
from .agenda import Entry, Source

Chosen = dict[Taker, list[Entry]]


class InForce:
    def __init__(self, settings: ContainerSettings, now: Callable[[], float]) -> None:
        self._zone, self._calendars, self._now = settings.timezone, agenda.calendars_of(settings), now
        self.entries: dict[TaskletKey, list[Entry]] = {}
        #: Why a schedule that an operator set is not in force.
        self.problems: dict[TaskletKey, str] = {}

    def entries_of(self, taker: Taker, specs: Sequence[ScheduleSpec], source: Source) -> list[Entry]:
        return agenda.entries_of(taker, specs, source, self._zone, self._calendars, self._now())

    def choose(self, declared: Chosen, controls: Mapping[TaskletKey, Control]) -> Chosen:
        chosen = dict(declared)
        for taker in declared:
            self.problems.pop(taker.key, None)
            if taker.key in controls and (specs := controls[taker.key].schedules) is not None:
                try:
                    chosen[taker] = self.entries_of(taker, specs, "command")
                except InvalidInput as error:
                    chosen[taker] = []
                    self.problems[taker.key] = f"the schedule set by command is not in force: {error}"
        return chosen


def install(
    tx: Transaction, profile: str, plugin: str, chosen: Chosen, early: Collection[str]
) -> dict[Entry, float | None]:
    """Says when each entry is due. The tasklets named in `early` get their first run now."""
    entries = [entry for each in chosen.values() for entry in each]
    due = agenda.install(tx, profile, plugin, entries)
    for taker, each in chosen.items():
        if taker.tasklet.name in early and each:
            agenda.run_early(tx, each[0])
    return due
