"""One plugin of one profile: loading it, replacing its hosts, and keeping them up."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any, NamedTuple

from ...model import messages as m
from ...model.errors import LoadError
from ...model.plugins import Snapshot
from ...model.policy import backoff
from ...store import descriptions, events
from ..dispatch.plan import Parcel
from ..dispatch.takers import Pool, Taker
from ..logbook import PluginLog
from ..supervisor import lifecycle
from ..supervisor.host import Host, Role
from ..supervisor.lifecycle import StartFailed
from ..supervisor.version import Version
from ..tasks import Pulse, spawn
from . import services
from .fitting import Fitted, fit

if TYPE_CHECKING:
    from ..node import Node
    from .profile import Profile

FIRST_BACKOFF, LONGEST_BACKOFF = 1.0, 300.0
#: How long jobs wait when a host of their own could not be started.
HOSTLESS_DELAY = 5.0


class Recipe(NamedTuple):
    """All that calls for new hosts when it changes."""

    snapshot: Snapshot
    extensions: list[Snapshot]
    settings: dict[str, Any]
    env: dict[str, str]


class Plugin:
    def __init__(self, node: Node, profile: Profile, name: str, on_demand: bool = False) -> None:
        self._node, self.profile, self.name = node, profile, name
        #: It keeps no host: each job gets one.
        self.on_demand = on_demand
        self.log = PluginLog(f"{profile.name}/{name}")
        self.changed = Pulse()
        self.recipe: Recipe | None = None
        #: The last one that started well.
        self.version: Version | None = None
        self.loaded_at: float | None = None
        self.error: LoadError | None = None
        self.phase: str | None = None
        self.closed = False
        self.fitted = Fitted({}, {})
        #: Those that take new work.
        self.hosts: list[Host] = []
        self.all_hosts: set[Host] = set()
        self.service_errors: dict[str, str] = {}
        self._loading: asyncio.Task[None] | None = None
        self._reviving: asyncio.Task[None] | None = None
        self._followers: dict[object, asyncio.Task[None]] = {}
        self._swapping = False
        self._crashes = 0
        self._alone = asyncio.Lock()
        self._publishing = asyncio.Lock()

    @property
    def takers(self) -> dict[str, Taker]:
        return self.fitted.takers

    @property
    def pools(self) -> dict[str, Pool]:
        return self.profile.pools

    @property
    def is_importing(self) -> bool:
        return self.phase in ("installing", "importing")

    @property
    def accepting(self) -> bool:
        return self.on_demand or self.least_busy() is not None

    @property
    def hold_up(self) -> str | None:
        """What its jobs are waiting for, when that is the plugin's own doing."""
        if self.accepting:
            return None
        for host in self._main_hosts():
            if host.state == "starting" and host.runs:
                names = ", ".join(sorted(taker.tasklet.name for _, taker, _ in host.runs.values()))
                return f"start-up tasklet {names} to end (work that never ends belongs in a @service)"
            if host.retiring and host.takers:
                return f"the old host of {self.name} to finish its runs and stop"
        return "a job that must run alone" if self._alone.locked() else None

    def least_busy(self) -> Host | None:
        if (hosts := self.hosts[:]) and not self._alone.locked():
            return hosts[0] if len(hosts) == 1 else min(hosts, key=lambda host: len(host.turns))
        # Work is held back until these hosts are empty, which they never are if a run waits for that work.
        return next(
            (
                host
                for host in list(self.all_hosts)
                if host.role == "main" and host.takers and host.has_waiting_run
            ),
            None,
        )

    def load(self, recipe: Recipe) -> None:
        """A host still starting for an earlier recipe is dropped."""
        self._cancel_load()
        self.recipe, self.phase = recipe, "importing"
        self._loading = spawn(self._load(recipe))

    def _cancel_load(self) -> None:
        if self._loading:
            self._loading.cancel()
        self._loading, self.phase, self._swapping = None, None, False
        self.keep_up()

    def refuse(self, error: LoadError) -> None:
        """What is on disk cannot even be read. The old code keeps serving."""
        self._cancel_load()
        self.recipe = None
        self._fail(error)

    def _fail(self, error: LoadError) -> None:
        if str(error) != str(self.error):
            self.log.error(
                "Cannot load: %s%s", error, " (the old code keeps serving)" if self.version else ""
            )
            data = {"profile": self.profile.name, "plugin": self.name, "error": str(error)}
            self._node.engine.insist(lambda tx: events.emit(tx, "plugin.failed", [data]))
        self.error = LoadError(error.cause, error.file, error.line)  # A copy holds on to no frames.
        self._set_phase(None)

    def _set_phase(self, phase: str | None) -> None:
        self.phase = phase
        self.changed.fire()
        self._node.changed.fire()

    async def _load(self, recipe: Recipe) -> None:
        failures = 0
        while True:
            try:
                return await self._replace(await self._make_version(recipe))
            except LoadError as error:
                self._swapping = False
                self._fail(error)
                self.keep_up()
                if not isinstance(error, StartFailed):
                    return None
            await asyncio.sleep(backoff(FIRST_BACKOFF, failures, longest=LONGEST_BACKOFF))
            failures += 1

    async def _make_version(self, recipe: Recipe) -> Version:
        node, site = self._node, None
        home, limits = node.home, node.settings.limits
        if self.on_demand:
            await node.changed.until(
                lambda: not any(p.is_importing and not p.on_demand for p in node.profiles.plugins()), 2
            )
        try:
            if any(each.requirements for each in (recipe.snapshot, *recipe.extensions)):
                from ..discovery.requirements import install

                self._set_phase("installing")
                site = await install(home, [recipe.snapshot, *recipe.extensions])
            self._set_phase("importing")
            secrets = [*self.profile.settings.secrets, *node.secrets]
            setup = m.Load(
                home.root, self.profile.name, recipe.settings, secrets, limits.size, limits.depth, limits.log
            )
            return Version(home, m.Code(recipe.snapshot, recipe.extensions, site), setup, recipe.env)
        except LoadError as error:
            raise StartFailed(error.cause, error.file, error.line) from None
        except OSError as error:
            raise StartFailed(
                f"its code cannot be kept: {error}", home.shown(recipe.snapshot.origin)
            ) from None

    def _start_host(self, version: Version, role: Role = "main", actor: str | None = None) -> Host:
        host = self._node.supervisor.start(version, role, actor, self.log, self._lost)
        self.all_hosts.add(host)

        def forget(_: object) -> None:
            self.all_hosts.discard(host)
            self.changed.fire()

        host.exited.add_done_callback(forget)
        return host

    async def _replace(self, version: Version) -> None:
        node = self._node
        host = self._start_host(version)
        try:
            version.tasklets = await lifecycle.imported(node, host)
            fitted = await self._fit(version)
            self._swapping = version.is_exclusive or bool(self.version and self.version.is_exclusive)
            if self._swapping:
                self._set_phase("waiting for the old host to stop")
                self._retire_main("the plugin was reloaded", but=host)
                await self.changed.until(lambda: not self._main_hosts(but=host))
                await node.profiles.predecessors_gone(self)
            if self.version is None:
                self._adopt(fitted)  # Jobs can be submitted from now on, and wait for the start-up.
            self._set_phase("starting")
            await lifecycle.start_up(node, host, fitted.takers)
        except BaseException:
            lifecycle.retire(node, host, "the load was given up")
            raise
        self._retire_main("the plugin was reloaded", but=host)
        self.log.info(
            "%s %d tasklet%s",
            "Reloaded" if self.version else "Loaded",
            len(fitted.takers),
            "s" * (len(fitted.takers) != 1),
        )
        self.version, self.error, self.loaded_at = version, None, node.engine.now()
        self._swapping, self._crashes = False, 0
        self._adopt(fitted)
        if self.on_demand:
            lifecycle.retire(node, host, "it is started on demand")
        else:
            self._serve(host)
        await asyncio.shield(spawn(self.publish(early=True)))
        self._set_phase(None)

    async def _fit(self, version: Version) -> Fitted:
        node, profile = self._node, self.profile
        arguments = (
            node.home,
            profile.name,
            profile.settings,
            version.tasklets,
            self,
            node.scheduler.entries_of,
        )
        if profile.settings.tasklets or any(tasklet.schedules for tasklet in version.tasklets):
            return await asyncio.to_thread(fit, *arguments)
        return fit(*arguments)

    async def refit(self) -> None:
        """Apply changed overrides or pools, which needs no new host."""
        if self.recipe and (self.error or self.phase):
            self.load(self.recipe)
        if (version := self.version) is None:
            return None
        try:
            fitted = await self._fit(version)
        except LoadError as error:
            return self._fail(error)
        if version is self.version and not self.closed:
            self._adopt(fitted)
            self.keep_up()
            await self.publish()
        return None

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
            self._follow()

    def _follow(self) -> None:
        node = self._node
        services.stop_suspended(node, self)
        active = [
            t for t in self.takers.values() if not self.closed and not node.engine.catalog.is_suspended(t.key)
        ]
        files = {(taker, pattern) for taker in active for pattern in taker.tasklet.files}
        for key, task in list(self._followers.items()):
            if task.done() or (isinstance(key, tuple) and key not in files):
                self._followers.pop(key).cancel()
        for key in files - self._followers.keys():
            from ..scheduler.file_triggers import follow_files

            self._followers[key] = spawn(follow_files(node, *key))
        for name in {
            taker.tasklet.name for taker in active if taker.tasklet.service
        } - self._followers.keys():
            self._followers[name] = spawn(services.keep_service(node, self, name))
        self.changed.fire()

    def _serve(self, host: Host) -> None:
        self.hosts.append(host)
        self.changed.fire()
        self._node.engine.poke()
        self.keep_up()

    def _main_hosts(self, but: Host | None = None) -> list[Host]:
        return [host for host in self.all_hosts if host.role == "main" and host is not but]

    def _retire_main(self, why: str, but: Host) -> None:
        if self._reviving:
            self._reviving.cancel()
        self._reviving, self.hosts = None, []
        for host in self._main_hosts(but):
            lifecycle.retire(self._node, host, why)

    def _lost(self, host: Host) -> None:
        if host.exited.done() and host in self.hosts and not host.killed_for:
            self.log.error("Host %d %s", host.pid, host.cause_of_death)
            # One that dies again and again with no job to blame comes back ever more slowly.
            self._crashes = 0 if host.has_worked or host.age > 60 else self._crashes + 1
        self.replace_host(
            host,
            "its host was replaced after a run had to be stopped by force",
            self._node.settings.limits.retire,
        )

    def replace_host(self, host: Host, why: str, patience: float | None = None) -> None:
        self.hosts = [each for each in self.hosts if each is not host]
        lifecycle.retire(self._node, host, why, patience)
        self.keep_up()

    def keep_up(self) -> None:
        """Bring the number of hosts to what the profile asks for, on the last good code."""
        if self.closed or self.on_demand or self._swapping or not self.version:
            return
        wanted = self.profile.settings.processes.get(self.name, 1)
        while len(self.hosts) > wanted:
            lifecycle.retire(self._node, self.hosts.pop(), "the profile asks for fewer processes")
        if len(self.hosts) < wanted and self._reviving is None:
            self._reviving = spawn(self._revive(self.version))

    async def _revive(self, version: Version) -> None:
        while True:
            if self._crashes > 1:
                await asyncio.sleep(backoff(FIRST_BACKOFF / 4, self._crashes - 2, longest=LONGEST_BACKOFF))
            if version.is_exclusive:
                await self.changed.until(lambda: not any(host.retiring for host in self._main_hosts()))
            try:
                host = await self.start_host(version, "main")
                break
            except LoadError as error:
                self._crashes = max(self._crashes + 1, 2)
                self.error = self.error or error
                self.log.error("A host could not be started: %s", error)
        if (
            self.recipe
            and self.recipe.snapshot.digest == version.digest
            and self._loading
            and self._loading.done()
        ):
            self.error = None
        self._reviving = None
        self._serve(host)

    async def start_host(self, version: Version, role: Role, actor: str | None = None) -> Host:
        """Another host for code that has loaded before, with its start-up done."""
        host = self._start_host(version, role, actor)
        try:
            await lifecycle.imported(self._node, host)
            await lifecycle.start_up(self._node, host, self.takers)
        except BaseException:
            lifecycle.retire(self._node, host, "the start was given up")
            raise
        return host

    async def run_alone(self, parcel: Parcel) -> None:
        """Run a job where a crash can be nobody else's."""
        dispatcher, version = self._node.dispatcher, self.version
        if version is None or self.closed:
            dispatcher.hand_over(None, parcel)
        elif version.is_exclusive:
            async with self._alone:
                await self.changed.until(lambda: self.hosts or self.closed)
                host = self.hosts[0] if self.hosts else None
                await _emptied(host)
                dispatcher.hand_over(host if host in self.hosts else None, parcel)
                await _emptied(host)
            self._node.engine.poke()
        else:
            try:
                host = await self.start_host(version, "alone")
            except LoadError as error:
                self.log.error("A host could not be started: %s", error)
                dispatcher.hand_over(None, parcel, delay=0 if self.closed else HOSTLESS_DELAY)
            else:
                dispatcher.hand_over(None if self.closed else host, parcel)
                lifecycle.retire(self._node, host, "its job is done")

    async def close(self, why: str, patience: float | None) -> None:
        """Take no more work, and end every host once its runs have ended or patience has."""
        self.closed, self.hosts = True, []
        self._cancel_load()
        if self._reviving:
            self._reviving.cancel()
        self._node.dispatcher.takers.replace(list(self.takers.values()), [])
        self._node.scheduler.remove(self.profile.name, self.name)
        self._follow()
        self._set_phase(None)
        for host in list(self.all_hosts):
            lifecycle.retire(self._node, host, why, patience)
        await self.changed.until(lambda: not self.all_hosts)


async def _emptied(host: Host | None) -> None:
    if host:
        await host.changed.until(lambda: all(turn.pinned for _, _, turn in host.runs.values()))
