"""All the profiles of a home, kept in step with the disk."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from msgspec import Struct, field

from ...config.profile import ProfileSettings
from ...core.switches import Switches
from ...core.tasklets import PluginKey
from ...model.errors import LoadError, NotFound, did_you_mean
from ...store import descriptions
from ...store.transaction import Transaction
from ..discovery.scan import Found
from ..tasks import Alarm, call_back, keep_going, report, spawn, within
from .host_group import finish_runs
from .parts import Parts
from .plugin import Plugin
from .profile import GONE_AFTER, Profile, forget_plugin

#: A burst of changes is scanned once it has paused this long, or gone on for `LONGEST_BURST`.
QUIET, LONGEST_BURST = 0.03, 1.0
_log = logging.getLogger("container")


class Known(Struct):
    """What the node knows of a profile as a scan begins."""

    settings: ProfileSettings | None = None
    #: Whether its plugins must be looked for. None leaves that to its `autostart`.
    is_wanted: bool | None = None
    found: Found = field(default_factory=Found)


class Reading(Struct):
    """What a scan found of a profile. Where its settings cannot be read, these are the known ones."""

    settings: ProfileSettings | None
    found: Found | None = None
    error: LoadError | None = None


class ProfileSource(Protocol):
    """Where profiles come from: a home's folders, or what a test has given to a sandbox."""

    read_again_after: float | None

    def read(self, known: Mapping[str, Known]) -> dict[str, Reading]:
        """Called off the event loop."""

    def watch(self, on_change: Callable[[], None]) -> None: ...


class Profiles:
    def __init__(self, parts: Parts, source: ProfileSource) -> None:
        self._parts, self._source, self._now = parts, source, parts.clock.monotonic
        self.by_name: dict[str, Profile] = {}
        self.scanned = False
        #: Every plugin, even those that are closed but still have hosts.
        self._everyone: set[Plugin] = set()
        self._missing_since: dict[str, float] = {}
        self._scanning = asyncio.Lock()
        self._alarm = Alarm(lambda: spawn(self.scan()))
        self._burst_began: float | None = None
        self._real_home = os.path.realpath(parts.home.root)

    def get(self, name: str) -> Profile:
        if name not in self.by_name:
            hint = did_you_mean(name, self.by_name) or f". There are: {', '.join(sorted(self.by_name))}"
            raise NotFound(f"There is no profile {name[:100]!r}{hint}")
        return self.by_name[name]

    def plugins(self) -> Iterator[Plugin]:
        return (plugin for profile in self.by_name.values() for plugin in profile.plugins.values())

    def plugin_at(self, key: PluginKey) -> Plugin | None:
        return profile.plugins.get(key[1]) if (profile := self.by_name.get(key[0])) else None

    @property
    def have_imported(self) -> bool:
        return self.scanned and not any(plugin.is_importing for plugin in self.plugins())

    async def run(self) -> None:
        parts = self._parts
        await self.scan()
        if self.scanned:  # A scan that failed says nothing of what is absent.
            parts.store.write_until_stored(self._forget_absent())
        spawn(keep_going(self._follow_controls, "following operators' commands"))
        # The watcher's import would slow the first jobs down, and the scan after it covers the gap.
        await parts.changed.until(lambda: self.have_imported, 0.5)
        loop = asyncio.get_running_loop()
        self._source.watch(lambda: call_back(loop, self._changed))
        await self.scan()

    def list_without_loading(self) -> None:
        self.by_name = {name: Profile(self._parts, name, self._everyone) for name in self._source.read({})}
        self.scanned = True

    def _changed(self) -> None:
        self._burst_began = self._burst_began or self._now()
        if self._now() - self._burst_began < LONGEST_BURST:
            self._alarm.set(QUIET)

    async def scan(self, only: str | None = None, reload: str | None = None) -> None:
        """With `only`, that profile is read even if it has reload off. `reload` is a plugin, or `*`."""
        async with self._scanning:
            self._burst_began = None
            if self._parts.is_stopping:
                return
            self._alarm.set(self._source.read_again_after)
            try:
                readings = await asyncio.to_thread(self._source.read, self._known(only))
                if not self._parts.is_stopping and self._apply(readings, only, reload):
                    self._alarm.set(GONE_AFTER / 2)
            except OSError as error:
                _log.error("Cannot read the profiles: %s", error)
                return
            except Exception as error:  # The watcher must still be started, or no edit could mend this.
                report(error, "reading the profiles")
                return
            self.scanned, self._parts.is_starting = True, False
            self._parts.changed.fire()

    def _known(self, only: str | None) -> dict[str, Known]:
        known = {
            name: Known(profile.settings, profile.loaded, profile.found)
            for name, profile in self.by_name.items()
            if profile.loaded is not None
        }
        if only:
            known.setdefault(only, Known()).is_wanted = True
        return known

    def _apply(self, readings: dict[str, Reading], only: str | None, reload: str | None) -> bool:
        # When a link to the home is swapped, hosts still work in the old folder, even those of equal code.
        former_home, self._real_home = self._real_home, os.path.realpath(self._parts.home.root)
        look_again = False
        for name, reading in sorted(readings.items()):
            settings, found, error = reading.settings, reading.found, reading.error
            self._missing_since.pop(name, None)
            profile = self.by_name.get(name) or self.by_name.setdefault(
                name, Profile(self._parts, name, self._everyone)
            )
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
                if former_home != self._real_home:
                    named = {*profile.plugins}
                look_again |= profile.apply(settings, found, named)
        for name in self.by_name.keys() - readings.keys():
            look_again = True
            if self._now() - self._missing_since.setdefault(name, self._now()) >= GONE_AFTER:
                del self._missing_since[name]
                self.by_name.pop(name).unload("its profile was removed", None, forget=True)
        return look_again

    def _forget_absent(self) -> Callable[[Transaction], None]:
        present = {name: set(p.plugins) if p.loaded else None for name, p in self.by_name.items()}
        # Other nodes may have other plugins, even while they are down.
        home = self._parts.home_name if self._parts.store.is_shared else None

        def forget(tx: Transaction) -> None:
            for profile, plugin in descriptions.plugins(tx.db, home):
                if (plugins := present.get(profile, set())) is not None and plugin not in plugins:
                    forget_plugin(tx, (profile, plugin))

        return forget

    async def _follow_controls(self) -> None:
        """Operators' commands may come through any node."""
        store, known = self._parts.store, Switches().controls
        while True:
            while (controls := store.switches.controls) == known:
                await within(store.switches_changed.next(), None)
            changed = [key for key in known.keys() | controls.keys() if known.get(key) != controls.get(key)]
            known, loaded = controls, self._parts.tasklets.by_key
            for plugin in {self.plugin_at(loaded[key].plugin) for key in changed if key in loaded}:
                if plugin:
                    spawn(plugin.publish())

    def sites_in_use(self) -> set[str]:
        versions = [host.version for host in self._parts.supervisor.hosts.values()]
        versions += [plugin.hosts.version for plugin in self.plugins() if plugin.hosts.version]
        return {version.site for version in versions if version.site}

    async def stop(self, why: str, patience: float | None) -> None:
        self._alarm.set(None)
        patience = await finish_runs(self._parts, [plugin.hosts for plugin in self._everyone], patience)
        for plugin in self._everyone.difference(self.plugins()):
            spawn(plugin.close(why, patience))
        for profile in self.by_name.values():
            profile.unload(why, patience)
        await self._parts.changed.until(lambda: not self._everyone)
