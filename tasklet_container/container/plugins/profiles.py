"""All the profiles of a home, kept in step with the disk."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable, Iterator
from time import monotonic
from typing import TYPE_CHECKING

from ...config.profile import ProfileSettings, load_profile_settings
from ...model.errors import LoadError, NotFound, did_you_mean
from ...store import cursors, descriptions
from ...store.catalog import Control, TaskletKey
from ...store.transaction import Transaction
from ..discovery.scan import Found, discover, profile_names
from ..supervisor.version import Version
from ..tasks import Alarm, call_back, spawn
from . import builtins
from .plugin import Plugin
from .profile import GONE_AFTER, Profile

if TYPE_CHECKING:
    from ..discovery.watcher import Watcher
    from ..node import Node

#: A burst of changes is scanned once it has paused this long, or gone on for `LONGEST_BURST`.
QUIET, LONGEST_BURST = 0.03, 1.0
SAFETY_SCAN = 30.0
Reading = tuple[ProfileSettings | None, Found | None, LoadError | None]
_log = logging.getLogger("container")


class Profiles:
    def __init__(self, node: Node) -> None:
        self._node = node
        self.by_name: dict[str, Profile] = {}
        self.scanned = False
        self._closing: dict[Plugin, asyncio.Task[None]] = {}
        self._missing_since: dict[str, float] = {}
        self._scanning = asyncio.Lock()
        self._alarm = Alarm(lambda: spawn(self.scan()))
        self._burst_began: float | None = None
        self._watcher: Watcher | None = None

    def get(self, name: str) -> Profile:
        if name not in self.by_name:
            hint = did_you_mean(name, self.by_name) or f". There are: {', '.join(sorted(self.by_name))}"
            raise NotFound(f"There is no profile {name[:100]!r}{hint}")
        return self.by_name[name]

    def plugins(self) -> Iterator[Plugin]:
        return (plugin for profile in self.by_name.values() for plugin in profile.plugins.values())

    async def run(self) -> None:
        node = self._node
        await self.scan()
        if not node.engine.shared:  # Other nodes may have plugins that this one has not.
            node.engine.insist(self._forget_absent())
        spawn(self._follow_controls())
        # The watcher's import would slow the first jobs down, and the scan after it covers the gap.
        await node.changed.until(lambda: not any(plugin.is_importing for plugin in self.plugins()), 0.5)
        from ..discovery.watcher import Watcher

        loop = asyncio.get_running_loop()
        self._watcher = Watcher(lambda: call_back(loop, self._changed))
        await self.scan()

    def _changed(self) -> None:
        self._burst_began = self._burst_began or monotonic()
        if monotonic() - self._burst_began < LONGEST_BURST:
            self._alarm.set(QUIET)

    async def scan(self, only: str | None = None, reload: str | None = None) -> None:
        """With `only`, that profile is read even if it has reload off. `reload` is a plugin, or `*`."""
        async with self._scanning:
            self._burst_began = None
            if self._node.stopping:
                return
            self._alarm.set(SAFETY_SCAN)
            try:
                readings = await asyncio.to_thread(self._read, only)
            except OSError as error:
                _log.error("Cannot read the profiles: %s", error)
                return
            if not self._node.stopping and self._apply(readings, only, reload):
                self._alarm.set(GONE_AFTER / 2)
            self.scanned = True
            self._node.changed.fire()

    def _read(self, only: str | None) -> dict[str, Reading]:
        home, readings = self._node.home, dict[str, Reading]()
        if self._watcher:
            from ..discovery.watcher import watched_folders

            self._watcher.watch(
                watched_folders(home, [profile.found for profile in list(self.by_name.values())])
            )
        for name in {*profile_names(home), builtins.PROFILE}:
            known = self.by_name.get(name)
            settings, found, error = (
                known.settings if known and known.loaded is not None else None,
                None,
                None,
            )
            try:
                settings = load_profile_settings(home, name, self._node.settings.limits.settings)
            except LoadError as refusal:
                error = refusal
            if settings and (
                name == only or (known.loaded if known and known.loaded is not None else settings.autostart)
            ):
                try:
                    found = discover(home, name, settings) if os.path.isdir(home.profile(name)) else Found()
                except LoadError as refusal:
                    error = refusal
            readings[name] = settings, found, error
        return readings

    def _apply(self, readings: dict[str, Reading], only: str | None, reload: str | None) -> bool:
        look_again = False
        for name, (settings, found, error) in sorted(readings.items()):
            self._missing_since.pop(name, None)
            profile = self.by_name.get(name) or self.by_name.setdefault(name, Profile(self._node, name))
            if error:
                profile.refuse(error)
            else:
                profile.error = None
            if settings is None:
                continue
            is_first = profile.loaded is None
            if is_first:
                profile.loaded, profile.settings = settings.autostart, settings
            if (
                found
                and profile.loaded
                and (is_first or name == only or settings.reload or profile.settings.reload)
            ):
                named = None if name != only else {*profile.plugins} if reload == "*" else {reload or ""}
                look_again |= profile.apply(settings, found, named)
        for name in self.by_name.keys() - readings.keys():
            look_again = True
            if monotonic() - self._missing_since.setdefault(name, monotonic()) >= GONE_AFTER:
                del self._missing_since[name]
                self.by_name.pop(name).unload("its profile was removed", None, forget=True)
        return look_again

    def close(self, plugin: Plugin, why: str, patience: float | None, forget: bool) -> asyncio.Task[None]:
        """`forget` drops its stored descriptions and cursors. Its jobs stay, and wait."""
        task = self._closing[plugin] = spawn(plugin.close(why, patience))

        def closed(_: object) -> None:
            del self._closing[plugin]
            self._node.changed.fire()

        task.add_done_callback(closed)
        if forget:
            self._node.engine.insist(lambda tx: _forget(tx, plugin.profile.name, plugin.name))
        return task

    async def predecessors_gone(self, plugin: Plugin, version: Version) -> None:
        """A plugin that was removed or unloaded a moment ago may still be saving."""

        def is_in_the_way(old: Plugin) -> bool:
            is_same = (old.profile.name, old.name) == (plugin.profile.name, plugin.name)
            return is_same and any(each and each.is_exclusive for each in (version, old.version))

        await self._node.changed.until(lambda: not any(map(is_in_the_way, self._closing)))

    def _forget_absent(self) -> Callable[[Transaction], None]:
        present = {name: set(p.plugins) if p.loaded else None for name, p in self.by_name.items()}

        def forget(tx: Transaction) -> None:
            for profile, plugin in descriptions.plugins(tx.db):
                if (plugins := present.get(profile, set())) is not None and plugin not in plugins:
                    _forget(tx, profile, plugin)

        return forget

    async def _follow_controls(self) -> None:
        """Operators' commands may come through any node."""
        engine, known = self._node.engine, dict[TaskletKey, Control]()
        while await engine.catalog_changed.until(lambda known=known: engine.catalog.controls != known):  # type: ignore[misc]
            controls = engine.catalog.controls
            takers = self._node.dispatcher.takers.by_key
            changed = [key for key in known.keys() | controls.keys() if known.get(key) != controls.get(key)]
            known = controls
            for provider in {takers[key].provider for key in changed if key in takers}:
                spawn(provider.publish())

    def sites_in_use(self) -> set[str]:
        versions = [host.version for host in self._node.supervisor.hosts]
        return {v.site for v in (*versions, *(plugin.version for plugin in self.plugins())) if v and v.site}

    async def stop(self, why: str, patience: float) -> None:
        self._alarm.set(None)
        for plugin in self._closing:
            spawn(plugin.close(why, patience))
        for profile in self.by_name.values():
            profile.unload(why, patience)
        await self._node.changed.until(lambda: not self._closing)


def _forget(tx: Transaction, profile: str, plugin: str) -> None:
    descriptions.save(tx, profile, plugin, ())
    cursors.keep_only(tx, profile, plugin, {})
