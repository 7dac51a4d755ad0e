"""One plugin of one profile: loading each new version of it, and putting that in force."""

from __future__ import annotations

import asyncio
from itertools import count

from ...config.profile import ProfileSettings
from ...core.schedules_in_force import Schedules
from ...core.tasklets import RUNS_OF_A_COMMAND, PluginKey
from ...model.errors import LoadError
from ...model.policy import backoff
from ...model.reporting import counted
from ...store import descriptions, events
from ..logbook import PluginLog
from ..supervisor import lifecycle
from ..supervisor.lifecycle import StartFailed
from ..supervisor.version import Version
from ..tasks import report, spawn
from .apply_profile import apply_profile
from .followers import Followers
from .host_group import HostGroup
from .host_spec import HostSpec, make_version
from .parts import Parts
from .placement import Placement

FIRST_BACKOFF, LONGEST_BACKOFF = 1.0, 300.0


class Plugin:
    def __init__(
        self, parts: Parts, key: PluginKey, settings: ProfileSettings, everyone: set[Plugin], on_demand: bool
    ) -> None:
        """It stays in `everyone`, the node's plugins, until it is closed and its last host is gone."""
        self._parts, self._everyone, self.key = parts, everyone, key
        self.profile, self.name = key
        #: Those of its profile, which replaces them when they change.
        self.settings = settings
        self.log = PluginLog(f"{self.profile}/{self.name}")
        self.hosts = HostGroup(parts, key, self.log, on_demand)
        self.placement = Placement(parts, self.hosts)
        self.followers = Followers(parts, self.hosts)
        #: What it was last asked to load.
        self.spec: HostSpec | None = None
        #: The digest of the code that the container started with. No later version runs boot commands.
        self._boot_digest: str | None = None
        self.loaded_at: float | None = None
        #: The digests of the code that it was last asked to load, and of the code that is serving.
        self.code = self.live_code = ""
        #: For a plugin that was moved: done once it has the state of its former name.
        self.moving_in: asyncio.Task[None] | None = None
        #: How far the load has come. None once it has succeeded or failed.
        self.phase: str | None = None
        self._declared: Schedules = {}
        self._declared_code: str | None = None
        self._load_error: LoadError | None = None
        self._loading: asyncio.Task[None] | None = None
        self._reapplying = asyncio.Lock()
        self._publishing = asyncio.Lock()
        everyone.add(self)

    @property
    def error(self) -> LoadError | None:
        return self._load_error or self.hosts.error

    @property
    def is_importing(self) -> bool:
        return self.phase in ("installing", "importing")

    def load(self, spec: HostSpec) -> None:
        """A host that is still starting for an earlier spec is dropped."""
        accepts = self.hosts.accepts
        self._cancel_load()
        self.hosts.accepts = accepts  # Jobs that were waiting for new code go on waiting.
        self.spec, self.phase = spec, "installing" if spec.has_requirements else "importing"
        if self._parts.is_starting:
            self._boot_digest = spec.snapshot.digest
        self.code, self._loading = spec.code_digest(), spawn(self._load(spec))

    def refuse(self, error: LoadError) -> None:
        """What is on disk cannot even be read. The old code keeps serving."""
        self._cancel_load()
        self.spec = None
        self._fail(error)

    def _cancel_load(self) -> None:
        if self._loading:
            self._loading.cancel()
        self._loading, self.phase = None, None
        self.hosts.give_up_swap()

    def _fail(self, error: LoadError) -> None:
        if str(error) != str(self._load_error):
            self.log.error(
                "Cannot load: %s%s", error, " (the old code keeps serving)" * bool(self.hosts.version)
            )
            data = {"profile": self.profile, "plugin": self.name, "error": str(error)}
            self._parts.store.write_until_stored(lambda tx: events.emit(tx, "plugin.failed", [data]))
        self._load_error = LoadError(error.cause, error.file, error.line)  # A copy holds on to no frames.
        self._set_phase(None)

    def _set_phase(self, phase: str | None) -> None:
        self.phase = phase
        self.hosts.changed.fire()
        self._parts.changed.fire()

    async def _load(self, spec: HostSpec) -> None:
        """While a later try installs and imports, the plugin still shows as failed, and nobody waits."""
        parts = self._parts
        if self.hosts.on_demand:  # It is needed seldom, so the others go first.
            others = [plugin for plugin in self._everyone if not plugin.hosts.on_demand]
            await parts.changed.until(lambda: not any(plugin.is_importing for plugin in others), 2)
            await parts.changed.until(lambda: not any(plugin.phase for plugin in others), 0.05)
        if self.moving_in and not self.moving_in.done():
            self._set_phase("waiting for the old host to stop")
            await asyncio.shield(self.moving_in)
        for failures in count():
            try:
                version = await make_version(parts.home, parts.settings, self.profile, self.settings, spec)
                if not failures:
                    self._set_phase("importing")
                await self._replace(version)
                return
            except LoadError as error:
                self._fail(error)
                self.hosts.give_up_swap()
                if not isinstance(error, StartFailed):
                    return
            except Exception as error:  # Otherwise it would show as loading for ever, and callers would wait.
                report(error, f"loading {self.profile}/{self.name}")
                self._fail(LoadError("the container met an internal error; see its log"))
                self.hosts.give_up_swap()
            await asyncio.sleep(backoff(FIRST_BACKOFF, failures, longest=LONGEST_BACKOFF))

    async def _replace(self, version: Version) -> None:
        parts, hosts, old = self._parts, self.hosts, self.hosts.version
        host = hosts.launch(version)
        try:
            version.tasklets = await lifecycle.imported(parts.supervisor, host)
            declared = await self._apply_profile(version)
            if old is None:
                self._adopt(declared, self.code)  # Jobs can be submitted now, and wait for the start-up.
            self._set_phase("waiting for the old host to stop")
            if version.is_exclusive or (old and old.is_exclusive):
                await hosts.make_way(host)
            await parts.changed.until(lambda: not self._has_predecessor_in_the_way(version))
            self._set_phase("starting")
            await lifecycle.start_up(parts.supervisor, host, {each.tasklet.name: each for each in declared})
        except BaseException:
            hosts.retire(host, "the load was given up")
            raise
        self.log.info("%s %s", "Reloaded" if old else "Loaded", counted(len(declared), "tasklet"))
        self.loaded_at, self.live_code, self._load_error = parts.store.now(), self.code, None
        self._adopt(declared, self.code)
        hosts.put_in_force(host)
        hosts.resize(self.settings.processes.get(self.name, 1))
        await asyncio.shield(spawn(self.publish(is_new_code=True)))
        self._set_phase(None)

    def _has_predecessor_in_the_way(self, version: Version) -> bool:
        """A plugin of this name that was removed or unloaded a moment ago may still be saving its state."""
        return any(
            version.is_exclusive or (other.hosts.version and other.hosts.version.is_exclusive)
            for other in self._everyone
            if other.key == self.key and other is not self
        )

    async def _apply_profile(self, version: Version) -> Schedules:
        parts, settings = self._parts, self.settings
        arguments = parts.home, self.profile, settings, version.tasklets, parts.scheduler.in_force
        if settings.tasklets or any(tasklet.schedules for tasklet in version.tasklets):
            return await asyncio.to_thread(apply_profile, *arguments, version.exceptions)
        return apply_profile(*arguments, version.exceptions)

    async def reapply_profile(self) -> None:
        """Apply changed overrides, pools or numbers of processes, which needs no new version."""
        if self.spec and (self._load_error or self.phase):
            self.load(self.spec)
        async with self._reapplying:  # So that an earlier edit cannot overtake a later one.
            if (version := self.hosts.version) is None:
                return
            try:
                declared = await self._apply_profile(version)
            except LoadError as error:
                if not self.phase:  # Otherwise the load under way has the last word.
                    self._fail(error)
                return
            if version is not self.hosts.version or self.hosts.is_closed:
                return
            self._adopt(declared, self.live_code)
        self.hosts.resize(self.settings.processes.get(self.name, 1))
        await self.publish()

    def _adopt(self, declared: Schedules, code: str) -> None:
        parts, self._declared_code = self._parts, code
        parts.tasklets = parts.tasklets.replacing(self._declared, declared)
        self._declared, self.hosts.tasklets = declared, {loaded.tasklet.name: loaded for loaded in declared}
        for loaded in declared:
            if own_pool := loaded.own_pool:
                parts.runs.resize(own_pool, loaded.tasklet.concurrency or RUNS_OF_A_COMMAND)
        parts.changed.fire()
        self.store_descriptions()

    def store_descriptions(self) -> None:
        """Tell the store, and so the other nodes, which version this node has."""
        if (code := self._declared_code) is None or self.hosts.is_closed:
            return
        declared, home = self._declared.items(), self._parts.home_name
        tasklets = [loaded.tasklet for loaded, _ in declared]
        schedules = {loaded.tasklet.name: [it.schedule.key for it in entries] for loaded, entries in declared}
        self._parts.store.write_until_stored(
            lambda tx: descriptions.save(tx, *self.key, tasklets, code, home, schedules)
        )

    async def publish(self, is_new_code: bool = False) -> None:
        """Put its schedules, services and file triggers in force, as operators' controls now stand."""
        async with self._publishing:
            if self.hosts.is_closed or (version := self.hosts.version) is None:
                return
            first_runs = {t.name for t in version.tasklets if is_new_code and t.on_start and t.schedules}
            await self._parts.scheduler.put(self.key, self._declared, first_runs)
            if self.hosts.is_closed:
                self._parts.scheduler.remove(self.key)
            self.followers.update()
            if self._boot_digest == version.digest:
                self.followers.run_boot_commands()
            self._boot_digest = None

    async def close(self, why: str, patience: float | None) -> None:
        """Take no more work, and end every host once its runs have ended or patience has."""
        parts = self._parts
        if not self.hosts.is_closed:
            self.hosts.close()
            self._cancel_load()
            parts.tasklets = parts.tasklets.replacing(self._declared, [])
            parts.scheduler.remove(self.key)
            if parts.store.is_shared:
                parts.store.write_until_stored(lambda tx: descriptions.leave(tx, tx.owner, self.key))
            self.followers.update()
            self._set_phase(None)
        await self.hosts.end_all(why, patience)
        self._everyone.discard(self)
        parts.changed.fire()
