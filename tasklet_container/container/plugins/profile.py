"""One profile: its settings, its pools, and which plugins it has."""

import asyncio
from functools import partial

from ...config.profile import ProfileSettings
from ...core.runs import Pool
from ...core.tasklets import PluginKey
from ...model.errors import LoadError
from ...store import cursors, descriptions, renaming
from ...store.transaction import Transaction
from ..discovery.scan import Found
from ..logbook import PluginLog
from ..tasks import spawn
from . import builtins
from .apply_profile import unused_settings
from .host_spec import HostSpec
from .parts import Parts
from .plugin import Plugin

#: An editor may rename a file away before it writes the new one.
GONE_AFTER = 0.75


class Profile:
    def __init__(self, parts: Parts, name: str, everyone: set[Plugin]) -> None:
        self._parts, self.name, self._everyone = parts, name, everyone
        self.log = PluginLog(name)
        self.settings = ProfileSettings()
        #: Why the settings on disk are not in force.
        self.error: LoadError | None = None
        #: None until its settings have been read once.
        self.loaded: bool | None = None
        self.plugins: dict[str, Plugin] = {}
        self.found = Found()
        self._sized: dict[str, int] = {}
        self._missing_since: dict[str, float] = {}

    def refuse(self, error: LoadError) -> None:
        if str(error) != str(self.error):
            self.log.error("%s%s", error, " (the old settings stay in force)" if self.loaded else "")
        self.error = error

    def apply(self, settings: ProfileSettings, found: Found, reload: set[str] | None = None) -> bool:
        """`reload` names plugins to load afresh even if unchanged. True where a second look is needed."""
        old, self.settings, self.found = self.settings, settings, found
        self._size_pools()
        specs = {
            name: HostSpec(snapshot, found.extensions, settings.settings.get(name, {}), settings.env)
            for name, snapshot in found.plugins.items()
        }
        built_in = (
            builtins.host_specs(self._parts.settings, settings) if self.name == builtins.PROFILE else {}
        )
        specs |= built_in
        broken = dict(found.broken)
        for name in set(settings.extensions) & found.broken.keys():
            broken |= dict.fromkeys(specs, found.broken[name])
        must_reapply = (old.tasklets, old.pools.keys(), old.processes) != (
            settings.tasklets, settings.pools.keys(), settings.processes,
        )  # fmt: skip
        present = specs.keys() | broken.keys()
        for name in sorted(present):
            self._missing_since.pop(name, None)
            if name not in self.plugins:
                on_demand = name in built_in and name in builtins.ON_DEMAND
                self.plugins[name] = Plugin(
                    self._parts, (self.name, name), settings, self._everyone, on_demand
                )
            plugin = self.plugins[name]
            plugin.settings = settings
            if name in broken:
                plugin.refuse(broken[name])
            elif plugin.spec != specs[name] or name in (reload or ()):
                plugin.load(specs[name])
                self._follow_move(plugin, present)
            elif must_reapply:
                spawn(plugin.reapply_profile())
        for name in self.plugins.keys() - present:
            since = self._missing_since.setdefault(name, self._parts.clock.monotonic())
            if reload is not None or self._parts.clock.monotonic() - since >= GONE_AFTER:
                del self._missing_since[name]
                self.plugins[name].log.info("Removed")
                self._close(self.plugins.pop(name), "the plugin was removed", None, forget=True)
        return bool(self._missing_since)

    def _follow_move(self, plugin: Plugin, present: set[str]) -> None:
        """A new plugin that has the code of one that is gone takes that one's state, before it runs."""
        code, write = plugin.code, self._parts.store.write_until_stored
        if not code or (plugin.moving_in and not plugin.moving_in.done()):
            return

        def note(tx: Transaction, present: set[str]) -> None:
            if former := renaming.note_code(tx, *plugin.key, code, present):
                forget_plugin(tx, (self.name, former))
                plugin.log.info("Takes over the jobs, values and settings by command of %s", former)

        async def move_from(old: Plugin) -> None:
            # Its last runs and its stop tasklets still write under the old name.
            await old.close("the plugin was moved", None)
            if not plugin.hosts.is_closed:
                await write(partial(note, present=set(self.plugins)))
                if old.name not in self.plugins:
                    await write(partial(forget_plugin, key=old.key))

        gone = [each for name, each in self.plugins.items() if name not in present and each.code == code]
        if len(gone) == 1 and plugin.hosts.version is None:
            self._missing_since.pop(gone[0].name, None)
            plugin.moving_in = spawn(move_from(self.plugins.pop(gone[0].name)))
        else:
            write(partial(note, present=present))

    @property
    def pools(self) -> dict[str, Pool]:
        every = self._parts.runs.pools
        return {name: every[self.name, name] for name in self.settings.pools if (self.name, name) in every}

    def _size_pools(self) -> None:
        """A size set by the command `resize` lasts until the file names another."""
        for name, size in self.settings.pools.items():
            if self._sized.get(name) != size:
                self._parts.runs.resize((self.name, name), size)
        self._sized = self.settings.pools
        self._parts.store.ask_for_round()

    def unload(self, why: str, patience: float | None, forget: bool = False) -> list[asyncio.Task[None]]:
        self.loaded = False
        plugins, self.plugins = self.plugins, {}
        return [self._close(plugin, why, patience, forget) for plugin in plugins.values()]

    def _close(self, plugin: Plugin, why: str, patience: float | None, forget: bool) -> asyncio.Task[None]:
        closing, key = spawn(plugin.close(why, patience)), plugin.key
        if forget:
            self._parts.store.write_until_stored(lambda tx: forget_plugin(tx, key))
        return closing

    def problems(self) -> list[str]:
        """None while some plugin has yet to load, as there is no telling which tasklets exist."""
        groups = [plugin.hosts for plugin in self.plugins.values()]
        if not self.loaded or any(group.version is None for group in groups):
            return []
        tasklets = [loaded.tasklet for group in groups for loaded in group.tasklets.values()]
        return unused_settings(self.name, self.settings, self.plugins, tasklets)


def forget_plugin(tx: Transaction, key: PluginKey) -> None:
    """Drop its stored descriptions and cursors, but for those of other nodes. Its jobs stay, and wait."""
    descriptions.save(tx, *key, ())
    cursors.drop_unused(tx, *key)
    renaming.forget_code(tx, *key)
