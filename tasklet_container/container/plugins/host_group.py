"""One plugin's hosts: keeping them up on the last good version."""

import asyncio
from collections.abc import Mapping

from ...core.assignments import Run
from ...core.claiming import Accepts
from ...core.tasklets import LoadedTasklet, PluginKey
from ...model.errors import LoadError
from ...model.policy import backoff
from ..logbook import PluginLog
from ..supervisor import lifecycle
from ..supervisor.host_handle import HostHandle, Role
from ..supervisor.version import Version
from ..tasks import Pulse, spawn
from .parts import Parts

FIRST_BACKOFF, LONGEST_BACKOFF = 0.25, 300.0
#: A host that has lived this long is taken to have been sound.
STEADY = 60.0


class HostGroup:
    def __init__(self, parts: Parts, key: PluginKey, log: PluginLog, on_demand: bool) -> None:
        self._parts, self._supervisor, self.key, self.log = parts, parts.supervisor, key, log
        #: The plugin keeps no host: each of its jobs gets one.
        self.on_demand = on_demand
        self.changed = Pulse()
        #: The version in force, and its tasklets by name.
        self.version: Version | None = None
        self.tasklets: Mapping[str, LoadedTasklet] = {}
        self.is_closed = False
        self.accepts: Accepts = "all"
        #: The main hosts that take new work.
        self.serving: list[HostHandle] = []
        self.every: set[HostHandle] = set()
        #: Why a lost host has no successor yet.
        self.error: LoadError | None = None
        self._wanted = 1
        #: While a new version needs the old hosts gone, none is brought back.
        self.is_swapping = False
        self._reviving: asyncio.Task[None] | None = None
        self._crashes = 0

    def lasting_hosts(self, but: HostHandle | None = None) -> list[HostHandle]:
        """Those that stay until the plugin is reloaded."""
        return [host for host in self.every if host.role in ("main", "forking") and host is not but]

    def working_runs(self) -> list[Run]:
        """Those of jobs, and not of services or of a host's start or stop."""
        return [run for host in self.every for run in host.live_runs() if not run.assignment.purpose]

    def launch(self, version: Version, role: Role = "main", actor: str | None = None) -> HostHandle:
        host = self._supervisor.start_host(version, role, actor, self.log, self._lost)
        self.every.add(host)
        host.exited.add_done_callback(lambda _: self._forget(host))
        return host

    def _forget(self, host: HostHandle) -> None:
        self.every.discard(host)
        self.changed.fire()

    async def start_host(self, version: Version, role: Role, actor: str | None = None) -> HostHandle:
        """Another host for the version in force, with its start-up done."""
        tasklets = self.tasklets  # A reload may change them while the host imports.
        host = self.launch(version, role, actor)
        try:
            await lifecycle.imported(self._supervisor, host)
            await lifecycle.start_up(self._supervisor, host, tasklets)
        except BaseException:
            self.retire(host, "the start was given up")
            raise
        return host

    def retire(self, host: HostHandle, why: str, patience: float | None = None) -> asyncio.Task[None]:
        self.serving = [each for each in self.serving if each is not host]
        return lifecycle.retire(self._supervisor, host, why, patience)

    def replace(self, host: HostHandle, why: str) -> None:
        self.retire(host, why)
        self._keep_up()

    def resize(self, processes: int) -> None:
        self._wanted = processes
        self._keep_up()

    async def make_way(self, successor: HostHandle) -> None:
        """End the other hosts, for a plugin that cannot have two at once.

        Its schedules go on until the runs that are under way have ended, and its services until all have.
        """

        def old_runs() -> set[Run]:
            lasting = {host.id for host in self.lasting_hosts(but=successor)}
            return {run for run in self.working_runs() if run.assignment.host in lasting}

        under_way, self.accepts = old_runs(), "scheduled"
        await self._supervisor.run_ended.until(lambda: under_way.isdisjoint(old_runs()))
        self.accepts = "awaited"
        await self._supervisor.run_ended.until(lambda: not old_runs())
        self.is_swapping = True
        self._retire_lasting_hosts(but=successor)
        self.changed.fire()
        await self.changed.until(lambda: not self.lasting_hosts(but=successor))

    def give_up_swap(self) -> None:
        self.is_swapping, self.accepts = False, "all"
        self._parts.store.ask_for_round()
        self._keep_up()

    def put_in_force(self, host: HostHandle) -> None:
        """The host has started well on a new version, and takes the place of the other main hosts."""
        self._retire_lasting_hosts(but=host)
        self.version, self.is_swapping, self.accepts = host.version, False, "all"
        if self.on_demand:
            self.retire(host, "it is started on demand")
        else:
            self._serve(host)

    def close(self) -> None:
        """No host is started from now on."""
        self.is_closed = True
        self._stop_reviving()

    async def end_all(self, why: str, patience: float | None) -> None:
        for host in list(self.every):
            self.retire(host, why, patience)
        await self.changed.until(lambda: not self.every)

    def _retire_lasting_hosts(self, but: HostHandle) -> None:
        self._stop_reviving()
        self._crashes = 0
        for host in self.lasting_hosts(but):
            self.retire(host, "the plugin was reloaded")

    def _serve(self, host: HostHandle) -> None:
        self.serving.append(host)
        self.error = None
        self.changed.fire()
        self._parts.store.ask_for_round()
        self._keep_up()

    def _lost(self, host: HostHandle) -> None:
        if host.state == "gone" and host in self.serving and not host.killed_for:
            self.log.error("Host %d %s", host.pid, host.process.cause_of_death)
            # A host that dies again and again with no job to blame comes back ever more slowly.
            self._crashes = 0 if host.has_worked or host.age > STEADY else self._crashes + 1
        self.replace(host, "its host was replaced after a run had to be stopped by force")

    def _keep_up(self) -> None:
        """Bring the number of main hosts to what the profile asks for."""
        if self.is_closed or self.on_demand or self.is_swapping or not self.version:
            return
        for host in self.serving[self._wanted :]:
            self.retire(host, "the profile asks for fewer processes")
        if len(self.serving) < self._wanted and self._reviving is None:
            self._reviving = spawn(self._revive(self.version))

    async def _revive(self, version: Version) -> None:
        while True:
            if self._crashes > 1:
                await asyncio.sleep(backoff(FIRST_BACKOFF, self._crashes - 2, longest=LONGEST_BACKOFF))
            if version.is_exclusive:
                await self.changed.until(lambda: not any(host.retiring for host in self.lasting_hosts()))
            try:
                host = await self.start_host(version, "main")
                break
            except LoadError as error:
                self._crashes = max(self._crashes + 1, 2)
                self.error = LoadError(error.cause, error.file, error.line)
                self.log.error("A host could not be started: %s", error)
        self._reviving = None
        self._serve(host)

    def _stop_reviving(self) -> None:
        if self._reviving:
            self._reviving.cancel()
            self._reviving = None


async def finish_runs(parts: Parts, groups: list[HostGroup], patience: float | None) -> float | None:
    """Before plugins are closed: let their runs end, and start only what those wait for.

    Returns the patience that is left.
    """
    began = parts.clock.monotonic()
    for group in groups:
        group.accepts = "awaited"
    await parts.supervisor.run_ended.until(
        lambda: not any(group.working_runs() for group in groups), patience
    )
    return patience and max(began + patience - parts.clock.monotonic(), 0)
