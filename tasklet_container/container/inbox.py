"""Looking into the inbox: when a producer rings, when the tasklets change, and on PostgreSQL now and then."""

import asyncio
import logging
import os
from contextlib import suppress
from functools import partial
from math import inf
from typing import NamedTuple

from ..core.tasklets import LoadedTasklets, PluginKey
from ..model.errors import ContainerError
from ..model.inbox import InboxFull, check_room, inbox_folder, open_bell
from ..store import inbox, inbox_files
from ..store.catalog import TaskletKey
from ..store.transaction import Transaction
from .plugins.parts import Parts
from .plugins.profiles import Profiles
from .tasks import Pulse, settle, spawn, within

#: After a look, entries gather for the next. The more it has found, the longer they do, so that under load
#: few syncs of the store get in the way of the producers' own.
_SHORTEST_PAUSE, _PAUSE_PER_ENTRY, _LONGEST_PAUSE = 0.005, 0.001, 0.05
#: The longest time between looks at a shared store, where most entries come with no notice.
_LONGEST_POLL = 1.0
#: How often a node checks whether entries that another node has set aside are for a tasklet that it has.
_REVIEW_EVERY = 10.0
_log = logging.getLogger("container")


class _Knowledge(NamedTuple):
    """All that decides whether an entry can become a job. The epoch moves with the stored tasklets."""

    tasklets: LoadedTasklets
    loading: frozenset[PluginKey]
    epoch: int


class Inbox:
    def __init__(self, parts: Parts, profiles: Profiles) -> None:
        self._parts, self._profiles, self._store = parts, profiles, parts.store
        self._folder = inbox_folder(parts.home)
        self._rung: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.looked = Pulse()
        self._looks_begun = self._last_whole_look = 0
        #: Never below the bytes that wait in the table, as far as this node has put them there.
        self._size_bound = parts.settings.limits.inbox
        self._removed: list[str] = []
        #: What the node knew when it last went through the entries that are set aside.
        self._reviewed: _Knowledge | None = None
        self._bell: int | None = None
        self._review_at = inf

    def ring(self) -> None:
        settle(self._rung, None)

    async def collect_files(self, timeout: float) -> bool:
        """Whether, in time, all that is in the files by now has reached the table."""
        if not inbox_files.segments_in(self._folder):
            return True
        begun = self._looks_begun
        self.ring()
        return await self.looked.until(lambda: self._last_whole_look > begun, timeout)

    async def run(self) -> None:
        parts, poll, is_stuck = self._parts, _LONGEST_POLL, False
        await parts.changed.until(lambda: self._profiles.have_imported, 2)
        for pulse in (parts.changed, self._store.switches_changed):
            spawn(self._ring_at_changes(pulse))
        while not parts.is_stopping:
            self._rung = asyncio.get_running_loop().create_future()
            try:
                self._listen()
                pause, is_stuck = await self._look(), False
            except (ContainerError, OSError) as error:
                if not is_stuck and not self._store.trouble:
                    _log.error("The inbox's entries must wait: %s", error)
                pause, is_stuck = _LONGEST_POLL, True
            self.looked.fire()
            await asyncio.sleep(pause)
            was_rung = await within(self._rung, poll if self._store.is_shared or is_stuck else None)
            poll = 2 * _SHORTEST_PAUSE if was_rung else min(2 * poll, _LONGEST_POLL)

    def _listen(self) -> None:
        """Hear the next ring. The bell is not watched meanwhile, as a busy producer rings for each entry."""
        if self._bell is None:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            self._bell = open_bell(self._folder)
        loop, bell = asyncio.get_running_loop(), self._bell
        with suppress(BlockingIOError):
            os.read(bell, 1 << 16)

        def hear() -> None:
            loop.remove_reader(bell)
            self.ring()

        loop.add_reader(bell, hear)

    async def _ring_at_changes(self, pulse: Pulse) -> None:
        while True:
            await within(pulse.next(), None)
            if self._knowledge() != self._reviewed:
                self.ring()

    def _knowledge(self) -> _Knowledge:
        loading = frozenset(plugin.key for plugin in self._profiles.plugins() if plugin.phase)
        return _Knowledge(self._parts.tasklets, loading, self._store.switches.epoch)

    async def _look(self) -> float:
        """Returns how long to pause."""
        self._looks_begun += 1
        store, known, now = self._store, self._knowledge(), self._parts.clock.monotonic()
        waited_for: list[TaskletKey] = []
        if known != self._reviewed or (store.is_shared and now >= self._review_at):
            waited_for = await store.read(inbox.waited_for)
        trouble = None
        try:
            await self._collect()
            self._last_whole_look = self._looks_begun
        except (InboxFull, OSError) as error:  # What is in the table can still go on, and make room.
            trouble = error
        has_fresh = await store.read(inbox.has_fresh)
        taken, has_more = await self._take(known, waited_for) if has_fresh or waited_for else (0, False)
        if known != self._reviewed or now >= self._review_at:
            self._reviewed, self._review_at = known, now + _REVIEW_EVERY
        if trouble and not has_more:
            raise trouble
        if has_more:
            self.ring()
            return 0
        return min(_SHORTEST_PAUSE + taken * _PAUSE_PER_ENTRY, _LONGEST_PAUSE)

    async def _collect(self) -> None:
        """Move entries from the files to the table. All of them go first, so that they keep their order."""
        store, limit = self._store, self._parts.settings.limits.inbox
        while self._removed or inbox_files.segments_in(self._folder):
            if self._size_bound >= limit:
                self._size_bound = sum(each.bytes for each in await store.read(inbox.waiting))
                check_room(self._size_bound, 1, limit)
            collected = await store.try_write(partial(_collect, self._folder, self._removed))
            self._size_bound += collected.size
            self._removed = []
            if collected.spent:
                await asyncio.to_thread(inbox_files.remove, self._folder, collected.spent)
                self._removed = collected.spent
            elif not collected.has_more:
                return

    async def _take(self, known: _Knowledge, waited_for: list[TaskletKey]) -> tuple[int, bool]:
        """Returns how many entries it has dealt with, and whether more are waiting."""
        from ..core.inbox import Intake

        def take(tx: Transaction) -> tuple[int, bool]:
            intake = Intake(tx, known.tasklets, known.loading, self._parts.settings)
            # A tasklet that has been stored meanwhile must get its older entries first.
            intake.bring_back(waited_for if tx.catalog.epoch == known.epoch else inbox.waited_for(tx.db))
            return intake.take_oldest(), inbox.has_fresh(tx.db)

        return await self._store.write_synced(take, is_repeatable=True)


def _collect(folder: str, removed: list[str], tx: Transaction) -> inbox_files.Collected:
    inbox_files.forget(tx.db, removed)
    collected = inbox_files.collect(tx.db, folder)
    tx.sync |= bool(collected.spent)  # A file may go only once its entries are on disk in the store.
    return collected
