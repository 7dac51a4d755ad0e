"""Waits for the next slot, and has the agenda deal with it."""

import asyncio
from collections.abc import Callable
from heapq import heappop, heappush

from ...config.container import ContainerSettings
from ...core import agenda
from ...core.agenda import Entry
from ...core.run_times import RunTimes, batch_size
from ...core.schedules_in_force import Schedules, SchedulesInForce, install
from ...core.tasklets import PluginKey
from ...store.transaction import Transaction
from ..store_driver import StoreDriver
from ..tasks import Alarm

# Slots of short tasklets that lie close together share one transaction and one assignment. That is made
# just early enough to be done by the first of them, and the host starts each job at its own instant.
WINDOW = 0.05
#: So many slots in one window would be late one by one, so tasklets that have yet to run count as short.
CROWD = 16
LEAD, LEAD_FOR_EACH, LONGEST_LEAD = 0.015, 0.00008, 0.2
CLOCK_STEP = 1.0


class Scheduler:
    def __init__(self, settings: ContainerSettings, store: StoreDriver, times: RunTimes) -> None:
        self.in_force = SchedulesInForce(settings, store.now)
        self._store, self._times, self._is_stopped = store, times, False
        self._of_plugin: dict[PluginKey, list[Entry]] = {}
        #: By instant, and by whether they are fired ahead of it.
        self._waiting: dict[tuple[float, bool], set[Entry]] = {}
        self._places: dict[Entry, tuple[float, bool] | None] = {}
        self._order: list[tuple[float, bool]] = []
        self._alarm = Alarm(self._ring)
        self._offset = store.now() - store.clock.monotonic()

    async def put(self, plugin: PluginKey, declared: Schedules, early: set[str]) -> None:
        """Put a plugin's schedules in force. Until that is done, listings go on showing the old ones."""
        store = self._store
        controls = await store.write_until_stored(lambda tx: tx.catalog.controls)
        if any(loaded.key in controls for loaded in declared):
            chosen = await asyncio.to_thread(self.in_force.choose, declared, controls)
        else:
            chosen = self.in_force.choose(declared, controls)
        self._halt(plugin)
        due = await store.write_until_stored(lambda tx: install(tx, *plugin, chosen, early))
        self.remove(plugin)
        self.in_force.entries |= {loaded.key: entries for loaded, entries in chosen.items() if entries}
        self._of_plugin[plugin] = list(due)
        self._places |= dict.fromkeys(due)
        self._place(due)

    def _halt(self, plugin: PluginKey) -> None:
        for entry in self._of_plugin.get(plugin, ()):
            if entry in self._places:
                self._unplace(entry)
                del self._places[entry]

    def remove(self, plugin: PluginKey) -> None:
        """Its cursors stay in the store, so that slots are caught up when it is back."""
        self._halt(plugin)
        for entry in self._of_plugin.pop(plugin, ()):
            self.in_force.entries.pop(entry.loaded.key, None)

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
        is_wanted = self._order and not self._is_stopped
        self._alarm.set(self._start_of(self._order[0]) - self._store.now() if is_wanted else None)

    def _ring(self) -> None:
        if self._clock_stepped_back():
            return
        now = self._store.now()
        exact: list[Entry] = []
        near: list[Entry] = []
        while self._order and not self._is_stopped:
            place = self._order[0]
            # Where slots are dense, rounds cost more than their jobs, so the next window comes along.
            comes_along = len(near) > CROWD and place[1] and place[0] <= now + 2 * WINDOW
            if self._start_of(place) > now and not comes_along:
                break
            heappop(self._order)
            (near if place[1] else exact).extend(self._waiting.pop(place))
        self._places |= dict.fromkeys(exact + near)
        if len(near) > CROWD:
            for entry in near:
                self._times.presume_short(entry.loaded.key)
        estimates = self._times.estimates()
        is_short = {
            entry: batch_size(entry.loaded, estimates) > 1 and not entry.loaded.is_limited for entry in near
        }
        short = [entry for entry in near if is_short[entry]]
        # The others go back, to wait for their very instant. This also sets the alarm.
        self._place({entry: entry.due for entry in near if not is_short[entry]})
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

        self._store.write_until_stored(work).add_done_callback(done)

    def _reinstate(self, entry: Entry) -> None:
        """Another node has dropped its cursor, say while it took this node for dead."""
        self._apply([entry], lambda tx: agenda.install(tx, *entry.loaded.plugin, [entry]))

    def _clock_stepped_back(self) -> bool:
        offset = self._store.now() - self._store.clock.monotonic()
        step, self._offset = offset - self._offset, offset
        # Nodes that share a store would each shift the cursors, so there only a load fits them.
        if step > -CLOCK_STEP or self._store.is_shared:
            return False
        entries = list(self._places)
        self._apply(entries, lambda tx: agenda.step_back(tx, entries, step))
        return True

    def stop(self) -> None:
        """No more slots become jobs."""
        self._is_stopped = True
        self._set_alarm()

    def tick(self) -> None:
        """Timers run on the monotonic clock, which knows nothing of leaps or of sleep."""
        if not self._clock_stepped_back():
            self._set_alarm()
