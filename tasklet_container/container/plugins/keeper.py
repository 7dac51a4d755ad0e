"""Keeping a plugin's hosts up, on the last version that started well."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from ...model.errors import LoadError
from ...model.policy import backoff
from ..dispatch.plan import Parcel
from ..dispatch.takers import Pool, Taker
from ..logbook import PluginLog
from ..supervisor import lifecycle
from ..supervisor.host import Host, Role
from ..supervisor.version import Version
from ..tasks import Pulse, spawn
from .fitting import Fitted

if TYPE_CHECKING:
    from ..node import Node
    from .profile import Profile

FIRST_BACKOFF, LONGEST_BACKOFF = 0.25, 300.0
#: A host that has lived this long is taken to have been sound.
STEADY = 60.0
#: A crash can make a suspect of every run in a pool, so only this many get a separate host at once.
MOST_SEPARATE = 4
#: A run that lasts longer makes room for the next, which would otherwise wait for hours behind a long job.
_LONG_RUN = 10.0
#: A host says nothing when one of its runs begins to wait, so whoever needs it quiet looks this often.
_LOOK_EVERY = 0.25


class Keeper:
    """The half of a plugin that dispatching sees. `Plugin` adds the loading of new versions."""

    def __init__(self, node: Node, profile: Profile, name: str, on_demand: bool) -> None:
        self._node, self.profile, self.name = node, profile, name
        #: It keeps no host: each job gets one.
        self.on_demand = on_demand
        self.log = PluginLog(f"{profile.name}/{name}")
        self.changed = Pulse()
        self.version: Version | None = None
        self.fitted = Fitted({}, {})
        self.closed = False
        #: Those that take new work.
        self.hosts: list[Host] = []
        self.all_hosts: set[Host] = set()
        #: Why a lost host has no successor yet.
        self._host_error: LoadError | None = None
        #: While a new version needs the old hosts gone, none is brought back.
        self._swapping = False
        self._reviving: asyncio.Task[None] | None = None
        self._crashes = 0
        self._alone = asyncio.Lock()
        self._separate = asyncio.Semaphore(MOST_SEPARATE)

    @property
    def takers(self) -> dict[str, Taker]:
        return self.fitted.takers

    @property
    def pools(self) -> dict[str, Pool]:
        return self.profile.pools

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
            if host.retiring and host.takers and (self._swapping or host.version.is_exclusive):
                return f"the old host of {self.name} to finish its runs and stop"
        return "a job that must run alone" if self._alone.locked() else None

    def least_busy(self) -> Host | None:
        """The store's writer calls this too, so it works on copies."""
        if (hosts := self.hosts[:]) and not self._alone.locked():
            return hosts[0] if len(hosts) == 1 else min(hosts, key=lambda host: len(host.turns))
        # Work is held back until these hosts are empty, which they never are if a run waits for that work.
        return next((host for host in self._main_hosts() if host.takers and host.has_waiting_run), None)

    def _main_hosts(self, but: Host | None = None) -> list[Host]:
        return [host for host in list(self.all_hosts) if host.role == "main" and host is not but]

    def _spawn_host(self, version: Version, role: Role = "main", actor: str | None = None) -> Host:
        host = self._node.supervisor.start(version, role, actor, self.log, self._lost)
        self.all_hosts.add(host)
        host.exited.add_done_callback(lambda _: self._forget(host))
        return host

    def _forget(self, host: Host) -> None:
        self.all_hosts.discard(host)
        self.changed.fire()

    async def start_host(self, version: Version, role: Role, actor: str | None = None) -> Host:
        """Another host for the version in force, with its start-up done."""
        takers = self.takers  # A reload may change them while the host imports.
        host = self._spawn_host(version, role, actor)
        try:
            await lifecycle.imported(self._node, host)
            await lifecycle.start_up(self._node, host, takers)
        except BaseException:
            lifecycle.retire(self._node, host, "the start was given up")
            raise
        return host

    def _serve(self, host: Host) -> None:
        self.hosts.append(host)
        self._host_error = None
        self.changed.fire()
        self._node.engine.poke()
        self.keep_up()

    def _retire_main(self, but: Host) -> None:
        self._stop_reviving()
        self.hosts, self._crashes = [], 0
        for host in self._main_hosts(but):
            lifecycle.retire(self._node, host, "the plugin was reloaded")

    def _lost(self, host: Host) -> None:
        if host.exited.done() and host in self.hosts and not host.killed_for:
            self.log.error("Host %d %s", host.pid, host.cause_of_death)
            # One that dies again and again with no job to blame comes back ever more slowly.
            self._crashes = 0 if host.has_worked or host.age > STEADY else self._crashes + 1
        why = "its host was replaced after a run had to be stopped by force"
        self.replace_host(host, why, self._node.settings.limits.retire)

    def replace_host(self, host: Host, why: str, patience: float | None = None) -> None:
        self.hosts = [each for each in self.hosts if each is not host]
        lifecycle.retire(self._node, host, why, patience)
        self.keep_up()

    def keep_up(self) -> None:
        """Bring the number of hosts to what the profile asks for."""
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
                await asyncio.sleep(backoff(FIRST_BACKOFF, self._crashes - 2, longest=LONGEST_BACKOFF))
            if version.is_exclusive:
                await self.changed.until(lambda: not any(host.retiring for host in self._main_hosts()))
            try:
                host = await self.start_host(version, "main")
                break
            except LoadError as error:
                self._crashes = max(self._crashes + 1, 2)
                self._host_error = LoadError(error.cause, error.file, error.line)
                self.log.error("A host could not be started: %s", error)
        self._reviving = None
        self._serve(host)

    def _stop_reviving(self) -> None:
        if self._reviving:
            self._reviving.cancel()
            self._reviving = None

    async def run_alone(self, parcel: Parcel) -> None:
        """Run a job where a crash can be nobody else's."""
        if await self._run_in_separate_host(parcel):
            return
        if self.version is None or self.closed:
            self._node.dispatcher.hand_over(None, parcel)
        elif self.on_demand:
            self._node.dispatcher.hand_over(None, parcel, delay=lifecycle.HOSTLESS_DELAY)
        else:
            await self._run_in_emptied_host(parcel)

    async def _run_in_separate_host(self, parcel: Parcel) -> bool:
        """False where the plugin cannot have one."""
        async with self._separate:
            if self.version is None or self.closed or self.version.is_exclusive:
                return False
            try:
                host = await self.start_host(self.version, "alone")
            except LoadError as error:
                if not self.closed:
                    self.log.warning("No separate host could be started for a job: %s", error)
                return False
            self._node.dispatcher.hand_over(host, parcel)
            lifecycle.retire(self._node, host, "its job is done")
            with suppress(TimeoutError):
                await asyncio.wait_for(_quiet(host), _LONG_RUN)
            return True

    async def _run_in_emptied_host(self, parcel: Parcel) -> None:
        """For a plugin that cannot have a second host."""
        async with self._alone:
            await self.changed.until(lambda: self.hosts or self.closed)
            host = self.hosts[0] if self.hosts else None
            await _quiet(host)
            self._node.dispatcher.hand_over(host if host in self.hosts else None, parcel)
            await _quiet(host)
        self._node.engine.poke()

    async def _end_hosts(self, why: str, patience: float | None) -> None:
        self.hosts = []
        self._stop_reviving()
        for host in list(self.all_hosts):
            lifecycle.retire(self._node, host, why, patience)
        await self.changed.until(lambda: not self.all_hosts)


async def _quiet(host: Host | None) -> None:
    """A run that waits does not count, as it may be waiting for the next job that must run alone."""
    while host and not await host.changed.until(
        lambda: all(host.runs[job][2].pinned or host.runs[job][2].waits for job in host.live_runs()),
        _LOOK_EVERY,
    ):
        pass
