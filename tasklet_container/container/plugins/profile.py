"""One profile: its settings, its pools, and which plugins it has."""

from __future__ import annotations

import asyncio
from time import monotonic
from typing import TYPE_CHECKING

from ...config.profile import ProfileSettings
from ...model.errors import LoadError
from ..discovery.scan import Found
from ..dispatch.takers import Pool
from ..logbook import PluginLog
from ..tasks import spawn
from . import builtins
from .fitting import strays
from .plugin import Plugin
from .recipe import Recipe

if TYPE_CHECKING:
    from ..node import Node

#: An editor may rename a file away before it writes the new one.
GONE_AFTER = 0.75


class Profile:
    def __init__(self, node: Node, name: str) -> None:
        self._node, self.name = node, name
        self.log = PluginLog(name)
        self.settings = ProfileSettings()
        #: Why the settings on disk are not in force.
        self.error: LoadError | None = None
        #: None until its settings have been read once.
        self.loaded: bool | None = None
        self.pools: dict[str, Pool] = {}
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
        recipes = {
            name: Recipe(snapshot, found.extensions, settings.settings.get(name, {}), settings.env)
            for name, snapshot in found.plugins.items()
        }
        built_in = builtins.recipes(self._node.settings, settings) if self.name == builtins.PROFILE else {}
        recipes |= built_in
        broken = dict(found.broken)
        for name in set(settings.extensions) & found.broken.keys():
            broken |= dict.fromkeys(recipes, found.broken[name])
        refit = (old.tasklets, old.pools.keys(), old.processes) != (
            settings.tasklets, settings.pools.keys(), settings.processes,
        )  # fmt: skip
        for name in sorted(recipes.keys() | broken.keys()):
            self._missing_since.pop(name, None)
            if name not in self.plugins:
                self.plugins[name] = Plugin(
                    self._node, self, name, name in built_in and name in builtins.ON_DEMAND
                )
            plugin = self.plugins[name]
            if name in broken:
                plugin.refuse(broken[name])
            elif plugin.recipe != recipes[name] or name in (reload or ()):
                plugin.load(recipes[name])
            elif refit:
                spawn(plugin.refit())
        for name in self.plugins.keys() - recipes.keys() - broken.keys():
            since = self._missing_since.setdefault(name, monotonic())
            if reload is not None or monotonic() - since >= GONE_AFTER:
                del self._missing_since[name]
                self.plugins[name].log.info("Removed")
                self._node.profiles.close(self.plugins.pop(name), "the plugin was removed", None, forget=True)
        return bool(self._missing_since)

    def _size_pools(self) -> None:
        """A size set by `resize` lasts until the file names another."""
        wanted, dispatcher = self.settings.pools, self._node.dispatcher
        for name, size in wanted.items():
            pool = self.pools.setdefault(name, Pool(name, size))
            if self._sized.get(name) != size:
                pool.size = size
            dispatcher.pools.add(pool)
        self._sized = wanted
        self._node.engine.poke()

    def unload(self, why: str, patience: float | None, forget: bool = False) -> list[asyncio.Task[None]]:
        self.loaded = False
        self._node.dispatcher.pools.difference_update(self.pools.values())
        plugins, self.plugins = self.plugins, {}
        return [self._node.profiles.close(plugin, why, patience, forget) for plugin in plugins.values()]

    def problems(self) -> list[str]:
        """None while some plugin has yet to load, as there is no telling which tasklets exist."""
        if any(plugin.version is None for plugin in self.plugins.values()) or not self.loaded:
            return []
        tasklets = [taker.tasklet for plugin in self.plugins.values() for taker in plugin.takers.values()]
        return strays(self.name, self.settings, self.plugins, tasklets)
