"""Waits for the next slot, and has the agenda deal with it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from heapq import heappop, heappush
from time import monotonic, time
from typing import TYPE_CHECKING

from ...store.transaction import Transaction
from ..tasks import Alarm
from . import agenda
from .agenda import Entry
from .in_force import Chosen, InForce, install

if TYPE_CHECKING:
    from ..node import Node

# Slots of short tasklets that lie close together share one transaction and one hand-over. That is made
# just early enough to be done by the first of them, and the host starts each job at its own instant.
WINDOW = 0.05
#: So many slots in one window would be late one by one, so tasklets that have yet to run count as short.
CROWD = 16
LEAD, LEAD_FOR_EACH, LONGEST_LEAD = 0.015, 0.00008, 0.2
CLOCK_STEP = 1.0


class Scheduler(InForce):
    def __init__(self, node: Node) -> None:
        super().__init__(node.settings, node.engine.now)
        self._node = node
        self._of_plugin: dict[tuple[str, str], list[Entry]] = {}
        #: By instant, and by whether they are fired ahead of it.
        self._waiting: dict[tuple[float, bool], set[Entry]] = {}
        self._places: dict[Entry, tuple[float, bool] | None] = {}
        self._order: list[tuple[float, bool]] = []
        self._alarm = Alarm(self._ring)
        self._offset = time() - monotonic()

    async def put(self, profile: str, plugin: str, declared: Chosen, early: set[str]) -> None:
        """Put a plugin's schedules in force. Until that is done, listings go on showing the old ones."""
        engine = self._node.engine
        controls = await engine.insist(lambda tx: tx.catalog.controls)
        if any(taker.key in controls for taker in declared):
            chosen = await asyncio.to_thread(self.choose, declared, controls)
        else:
            chosen = self.choose(declared, controls)
        self._halt(profile, plugin)
        due = await engine.insist(lambda tx: install(tx, profile, plugin, chosen, early))
        self.remove(profile, plugin)
        self.entries |= {taker.key: entries for taker, entries in chosen.items() if entries}
        self._of_plugin[profile, plugin] = list(due)
        self._places |= dict.fromkeys(due)
        self._place(due)

    def _halt(self, profile: str, plugin: str) -> None:
        for entry in self._of_plugin.get((profile, plugin), ()):
            if entry in self._places:
                self._unplace(entry)
                del self._places[entry]

    def remove(self, profile: str, plugin: str) -> None:
        """Its cursors stay in the store, so that slots are caught up when it is back."""
        self._halt(profile, plugin)
        for entry in self._of_plugin.pop((profile, plugin), ()):
            self.entries.pop(entry.taker.key, None)

    def _unplace(self, entry: Entry) -> None:
        if place := self._places[entry]:
            self._waiting[place].discard(entry)
            self._places[entry] = None

    def _place(self, due: dict[Entry, float | None]) -> None:
        for entry, slot in due.items():
            if entry not in self._places:
                continue
            self._unplace(entry)
            # One that was looked at early and left alone waits for its very instant.
            ahead = slot != entry.due and (entry.schedule.interval or 1) >= 0.5
            entry.due = slot
            if slot is not None:
                place = self._places[entry] = (slot - slot % WINDOW if ahead else slot), ahead
                if place not in self._waiting:
                    self._waiting[place] = set()
                    heappush(self._order, place)
                self._waiting[place].add(entry)
        self._set_alarm()

    def _start_of(self, place: tuple[float, bool]) -> float:
        return place[0] - (
            min(LEAD + LEAD_FOR_EACH * len(self._waiting[place]), LONGEST_LEAD) if place[1] else 0
        )

    def _set_alarm(self) -> None:
        while self._order and not self._waiting[self._order[0]]:
            del self._waiting[heappop(self._order)]
        is_wanted = self._order and not self._node.stopping
        self._alarm.set(self._start_of(self._order[0]) - self._node.engine.now() if is_wanted else None)

    def _ring(self) -> None:
        if self._clock_stepped_back():
            return
        now = self._node.engine.now()
        exact: list[Entry] = []
        near: list[Entry] = []
        while self._order and self._start_of(self._order[0]) <= now and not self._node.stopping:
            place = heappop(self._order)
            (near if place[1] else exact).extend(self._waiting.pop(place))
        self._places |= dict.fromkeys(exact + near)
        if len(near) > CROWD:
            for entry in near:
                entry.taker.is_presumed_short = True
        short = [entry for entry in near if entry.taker.at_once > 1]
        # The others go back, to wait for their very instant. This also sets the alarm.
        self._place({entry: entry.due for entry in near if entry.taker.at_once == 1})
        self._fire(exact, ahead=0)
        self._fire(short, ahead=LONGEST_LEAD + WINDOW)

    def _fire(self, entries: list[Entry], ahead: float) -> None:
        if entries:
            self._apply(entries, lambda tx: agenda.fire(tx, entries, ahead))

    def _apply(self, entries: list[Entry], work: Callable[[Transaction], dict[Entry, float | None]]) -> None:
        def done(future: asyncio.Future[dict[Entry, float | None]]) -> None:
            self._place(due := future.result())
            for entry in entries:
                if entry not in due and entry in self._places:
                    self._reinstate(entry)

        self._node.engine.insist(work).add_done_callback(done)

    def _reinstate(self, entry: Entry) -> None:
        """A node with other code has dropped its cursor. Dropping that node's in turn would silence both."""
        profile, plugin = entry.taker.profile, entry.taker.tasklet.plugin
        self._apply([entry], lambda tx: agenda.install(tx, profile, plugin, [entry], spare=True))

    def _clock_stepped_back(self) -> bool:
        offset = self._node.engine.now() - monotonic()
        step, self._offset = offset - self._offset, offset
        # Nodes that share a store would each shift the cursors, so there only a load fits them.
        if step > -CLOCK_STEP or self._node.engine.shared:
            return False
        entries = list(self._places)
        self._apply(entries, lambda tx: agenda.step_back(tx, entries, step))
        return True

    def tick(self) -> None:
        """Timers run on the monotonic clock, which knows nothing of leaps or of sleep."""
        if not self._clock_stepped_back():
            self._set_alarm()
