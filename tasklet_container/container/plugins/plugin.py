"""One plugin of one profile: loading each new version of it, and putting that in force."""

from __future__ import annotations

import asyncio
from itertools import count
from typing import TYPE_CHECKING

from ...model.errors import LoadError
from ...model.policy import backoff
from ...model.reporting import counted
from ...store import descriptions, events
from ..supervisor import lifecycle
from ..supervisor.lifecycle import StartFailed
from ..supervisor.version import Version
from ..tasks import spawn
from .fitting import Fitted, fit
from .followers import Followers
from .keeper import Keeper
from .recipe import Recipe, make_version

if TYPE_CHECKING:
    from ..node import Node
    from .profile import Profile

FIRST_BACKOFF, LONGEST_BACKOFF = 1.0, 300.0


class Plugin(Keeper):
    def __init__(self, node: Node, profile: Profile, name: str, on_demand: bool = False) -> None:
        super().__init__(node, profile, name, on_demand)
        self.recipe: Recipe | None = None
        self.loaded_at: float | None = None
        #: How far the load has come. None once it has succeeded or failed.
        self.phase: str | None = None
        self.service_errors: dict[str, str] = {}
        self._load_error: LoadError | None = None
        self._loading: asyncio.Task[None] | None = None
        self._followers = Followers(node, self)
        self._refitting = asyncio.Lock()
        self._publishing = asyncio.Lock()

    @property
    def error(self) -> LoadError | None:
        return self._load_error or self._host_error

    @property
    def is_importing(self) -> bool:
        return self.phase in ("installing", "importing")

    def load(self, recipe: Recipe) -> None:
        """A host still starting for an earlier recipe is dropped."""
        self._cancel_load()
        self.recipe, self.phase = recipe, "installing" if recipe.has_requirements else "importing"
        self._loading = spawn(self._load(recipe))

    def refuse(self, error: LoadError) -> None:
        """What is on disk cannot even be read. The old code keeps serving."""
        self._cancel_load()
        self.recipe = None
        self._fail(error)

    def _cancel_load(self) -> None:
        if self._loading:
            self._loading.cancel()
        self._loading, self.phase, self._swapping = None, None, False
        self.keep_up()

    def _fail(self, error: LoadError) -> None:
        if str(error) != str(self._load_error):
            self.log.error("Cannot load: %s%s", error, " (the old code keeps serving)" * bool(self.version))
            data = {"profile": self.profile.name, "plugin": self.name, "error": str(error)}
            self._node.engine.insist(lambda tx: events.emit(tx, "plugin.failed", [data]))
        self._load_error = LoadError(error.cause, error.file, error.line)  # A copy holds on to no frames.
        self._set_phase(None)

    def _set_phase(self, phase: str | None) -> None:
        self.phase = phase
        self.changed.fire()
        self._node.changed.fire()

    async def _load(self, recipe: Recipe) -> None:
        """While a later try installs and imports, the plugin still shows as failed, and nobody waits."""
        node = self._node
        if self.on_demand:  # It is needed seldom, so the others go first.
            others = [plugin for plugin in node.profiles.plugins() if not plugin.on_demand]
            await node.changed.until(lambda: not any(plugin.is_importing for plugin in others), 2)
            await node.changed.until(lambda: not any(plugin.phase for plugin in others), 0.05)
        for failures in count():
            try:
                version = await make_version(node, self.profile, recipe)
                if not failures:
                    self._set_phase("importing")
                await self._replace(version)
                return
            except LoadError as error:
                self._swapping = False
                self._fail(error)
                self.keep_up()
                if not isinstance(error, StartFailed):
                    return
            await asyncio.sleep(backoff(FIRST_BACKOFF, failures, longest=LONGEST_BACKOFF))

    async def _replace(self, version: Version) -> None:
        node, host = self._node, self._spawn_host(version)
        try:
            version.tasklets = await lifecycle.imported(node, host)
            fitted = await self._fit(version)
            self._swapping = version.is_exclusive or bool(self.version and self.version.is_exclusive)
            if self.version is None:
                self._adopt(fitted)  # Jobs can be submitted from now on, and wait for the start-up.
            self._set_phase("waiting for the old host to stop")
            if self._swapping:
                self._retire_main(but=host)
                await self.changed.until(lambda: not self._main_hosts(but=host))
            await node.profiles.predecessors_gone(self, version)
            self._set_phase("starting")
            await lifecycle.start_up(node, host, fitted.takers)
        except BaseException:
            lifecycle.retire(node, host, "the load was given up")
            raise
        self._retire_main(but=host)
        self.log.info(
            "%s %s", "Reloaded" if self.version else "Loaded", counted(len(fitted.takers), "tasklet")
        )
        self.version, self.loaded_at = version, node.engine.now()
        self._load_error, self._swapping = None, False
        self._adopt(fitted)
        if self.on_demand:
            lifecycle.retire(node, host, "it is started on demand")
        else:
            self._serve(host)
        await asyncio.shield(spawn(self.publish(early=True)))
        self._set_phase(None)

    async def _fit(self, version: Version) -> Fitted:
        node, name, settings = self._node, self.profile.name, self.profile.settings
        arguments = node.home, name, settings, version.tasklets, self, node.scheduler.entries_of
        if settings.tasklets or any(tasklet.schedules for tasklet in version.tasklets):
            return await asyncio.to_thread(fit, *arguments)
        return fit(*arguments)

    async def refit(self) -> None:
        """Apply changed overrides or pools, which needs no new host."""
        if self.recipe and (self._load_error or self.phase):
            self.load(self.recipe)
        async with self._refitting:  # So that an earlier edit cannot overtake a later one.
            if (version := self.version) is None:
                return
            try:
                fitted = await self._fit(version)
            except LoadError as error:
                if not self.phase:  # Otherwise the load under way has the last word.
                    self._fail(error)
                return
            if version is not self.version or self.closed:
                return
            self._adopt(fitted)
        self.keep_up()
        await self.publish()

    def _adopt(self, fitted: Fitted) -> None:
        for name in fitted.takers.keys() & self.takers.keys():
            fitted.takers[name].seconds = self.takers[name].seconds
        self._node.dispatcher.takers.replace(list(self.takers.values()), list(fitted.takers.values()))
        self.fitted = fitted
        self._node.changed.fire()
        tasklets, profile = [taker.tasklet for taker in fitted.takers.values()], self.profile.name
        self._node.engine.insist(lambda tx: descriptions.save(tx, profile, self.name, tasklets))

    async def publish(self, early: bool = False) -> None:
        """Put its schedules, services and file triggers in force, as operators' controls now stand."""
        async with self._publishing:
            if self.closed or self.version is None:
                return
            first_runs = {t.name for t in self.version.tasklets if early and t.on_start and t.schedules}
            await self._node.scheduler.put(self.profile.name, self.name, self.fitted.entries, first_runs)
            if self.closed:
                self._node.scheduler.remove(self.profile.name, self.name)
            self._followers.update()

    async def close(self, why: str, patience: float | None) -> None:
        """Take no more work, and end every host once its runs have ended or patience has."""
        if not self.closed:
            self.closed = True
            self._cancel_load()
            self._node.dispatcher.takers.replace(list(self.takers.values()), [])
            self._node.scheduler.remove(self.profile.name, self.name)
            self._followers.update()
            self._set_phase(None)
        await self._end_hosts(why, patience)
