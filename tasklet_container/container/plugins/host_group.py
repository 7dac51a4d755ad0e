"""One plugin's hosts: keeping them up on the last good version, and choosing one for each job."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from ...core.assignments import Assignment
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
#: A crash can make a suspect of every run in a pool, so only this many get a separate host at once.
MOST_SEPARATE = 4
#: A run that lasts longer makes room for the next, which would otherwise wait for hours behind a long job.
_LONG_RUN = 10.0
#: A host says nothing when one of its runs begins to wait, so whoever needs it quiet looks this often.
_LOOK_EVERY = 0.25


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
        self._emptying = asyncio.Lock()
        self._separate = asyncio.Semaphore(MOST_SEPARATE)

    # Choosing a host

    @property
    def accepts(self) -> Accepts | None:
        if self.on_demand or (self.serving and not self._emptying.locked()):
            return "all"
        return "awaited" if self._host_with_waiting_run() else None

    @property
    def hold_up(self) -> str | None:
        """What its jobs are waiting for, when that is the plugin's own doing."""
        if self.accepts == "all":
            return None
        for host in self.main_hosts():
            if host.state == "starting" and host.runs:
                names = ", ".join(sorted(run.loaded.tasklet.name for run in host.runs.values()))
                return f"start-up tasklet {names} to end (work that never ends belongs in a @service)"
            if host.retiring and host.tasklets and (self.is_swapping or host.version.is_exclusive):
                return f"the old host of {self.key[1]} to finish its runs and stop"
        return "a job that must run alone" if self._emptying.locked() else None

    def run(self, assignment: Assignment) -> None:
        if assignment.is_suspect or self.on_demand:
            spawn(self._run_alone(assignment))
        elif self.serving and not self._emptying.locked():
            self._supervisor.assign(min(self.serving, key=lambda host: len(host.assignments)), assignment)
        else:
            self._supervisor.assign(self._host_with_waiting_run(), assignment)

    def _host_with_waiting_run(self) -> HostHandle | None:
        """A host that takes no more work would never be empty, if one of its runs waits for such work."""
        waiting = {wait.run.assignment.host for wait in self._parts.runs.waits}
        return next((host for host in self.main_hosts() if host.tasklets and host.id in waiting), None)

    def main_hosts(self, but: HostHandle | None = None) -> list[HostHandle]:
        return [host for host in self.every if host.role == "main" and host is not but]

    # Starting and ending hosts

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

    def replace(self, host: HostHandle, why: str, patience: float | None = None) -> None:
        self.retire(host, why, patience)
        self._keep_up()

    def resize(self, processes: int) -> None:
        self._wanted = processes
        self._keep_up()

    async def make_way(self, successor: HostHandle) -> None:
        """End the other main hosts, for a plugin that cannot have two at once."""
        self.is_swapping = True
        self._retire_main_hosts(but=successor)
        await self.changed.until(lambda: not self.main_hosts(but=successor))

    def give_up_swap(self) -> None:
        self.is_swapping = False
        self._keep_up()

    def put_in_force(self, host: HostHandle) -> None:
        """The host has started well on a new version, and takes the place of the other main hosts."""
        self._retire_main_hosts(but=host)
        self.version, self.is_swapping = host.version, False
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

    def _retire_main_hosts(self, but: HostHandle) -> None:
        self._stop_reviving()
        self._crashes = 0
        for host in self.main_hosts(but):
            self.retire(host, "the plugin was reloaded")

    def _serve(self, host: HostHandle) -> None:
        self.serving.append(host)
        self.error = None
        self.changed.fire()
        self._parts.store.ask_for_round()
        self._keep_up()

    def _lost(self, host: HostHandle) -> None:
        if host.exited.done() and host in self.serving and not host.killed_for:
            self.log.error("Host %d %s", host.pid, host.process.cause_of_death)
            # A host that dies again and again with no job to blame comes back ever more slowly.
            self._crashes = 0 if host.has_worked or host.age > STEADY else self._crashes + 1
        why = "its host was replaced after a run had to be stopped by force"
        self.replace(host, why, self._parts.settings.limits.retire)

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
                await self.changed.until(lambda: not any(host.retiring for host in self.main_hosts()))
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

    # Jobs that run alone

    async def _run_alone(self, assignment: Assignment) -> None:
        """Run a job where a crash can be nobody else's."""
        if await self._run_in_separate_host(assignment):
            return
        if self.version is None or self.is_closed:
            self._supervisor.assign(None, assignment)
        elif self.on_demand:
            self._supervisor.assign(None, assignment, delay=lifecycle.HOSTLESS_DELAY)
        else:
            await self._run_in_emptied_host(assignment)

    async def _run_in_separate_host(self, assignment: Assignment) -> bool:
        """False where the plugin cannot have one."""
        async with self._separate:
            if self.version is None or self.is_closed or self.version.is_exclusive:
                return False
            try:
                host = await self.start_host(self.version, "alone")
            except LoadError as error:
                if not self.is_closed:
                    self.log.warning("No separate host could be started for a job: %s", error)
                return False
            self._supervisor.assign(host, assignment)
            self.retire(host, "its job is done")
            with suppress(TimeoutError):
                await asyncio.wait_for(_quiet(host), _LONG_RUN)
            return True

    async def _run_in_emptied_host(self, assignment: Assignment) -> None:
        """For a plugin that cannot have a second host."""
        async with self._emptying:
            await self.changed.until(lambda: self.serving or self.is_closed)
            host = self.serving[0] if self.serving else None
            await _quiet(host)
            self._supervisor.assign(host if host in self.serving else None, assignment)
            await _quiet(host)
        self._parts.store.ask_for_round()


async def _quiet(host: HostHandle | None) -> None:
    """A run that waits does not count, as it may be waiting for the next job that must run alone."""
    while host and not await host.changed.until(
        lambda: all(run.assignment.purpose or run.assignment.waits for run in host.live_runs()), _LOOK_EVERY
    ):
        pass
