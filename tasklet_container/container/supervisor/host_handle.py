"""The container's side of one host: where it is in its life, and the runs that it has."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, Protocol

from ...core.assignments import Assignment, Run
from ...core.runs import Runs
from ...core.tasklets import LoadedTasklet
from ...model import journal
from ...model import messages as m
from ...model.errors import LoadError
from ...model.jobs import ClaimedRun
from ...model.replies import ProcessUsage
from ...model.tasklets import Tasklet
from ..clock import Clock
from ..logbook import PluginLog
from ..tasks import Pulse
from .version import Version

#: A forking host runs jobs only in forks of itself, and a host that is alone runs one job and ends.
Role = Literal["main", "forking", "alone", "actor"]
State = Literal["importing", "starting", "serving", "draining", "stopping", "gone"]


class HostProcess(Protocol):
    """What runs a plugin's code: a process in a container, and threads of the test in a sandbox."""

    #: Zero until it is known.
    pid: int
    #: It can be read without the host's help, and after its death.
    journal: journal.Journal
    #: The end of what it has printed outside any run.
    output: str
    cause_of_death: str

    def send(self, message: m.ToHost) -> None: ...
    def send_from_thread(self, message: m.StepsSaved) -> bool:
        """False where it cannot go at once."""

    def read_messages(self) -> None:
        """Pass on all that it has sent so far."""

    def kill(self, with_strays: bool) -> None: ...
    async def end_processes(self, runs: Iterable[ClaimedRun], grace: float, number: int) -> None:
        """Send that signal to the runs' processes, and kill those that outlast the grace."""

    async def dump_stacks(self) -> str:
        """Every thread's stack, from a host that may not be able to answer."""

    async def busy_threads(self) -> set[int]: ...
    def usage(self) -> ProcessUsage: ...


class Launcher(Protocol):
    #: Whether its hosts take several jobs in one assignment.
    takes_batches: bool

    def launch(
        self,
        version: Version,
        log: PluginLog,
        on_message: Callable[[m.FromHost], None],
        on_exit: Callable[[], None],
        lease_ends: float,
    ) -> HostProcess:
        """Raises `OSError`."""


class HostHandle:
    """The supervisor makes it, and `lifecycle` moves it from state to state."""

    process: HostProcess

    def __init__(
        self,
        id: int,
        version: Version,
        role: Role,
        actor: str | None,
        log: PluginLog,
        runs: Runs,
        clock: Clock,
    ) -> None:
        loop = asyncio.get_running_loop()
        self.id, self.version, self.role, self.actor, self.log = id, version, role, actor, log
        self._all_runs, self._clock, self.started_at = runs, clock, clock.monotonic()
        self.runs: Mapping[int, Run] = runs.add_host(id)
        #: Fires when a run has ended, and when the host has.
        self.changed = Pulse()

        # The supervisor sets these.
        self.loaded: asyncio.Future[list[Tasklet] | LoadError] = loop.create_future()
        #: Done once it has died, and its runs have ended with their processes.
        self.exited: asyncio.Future[None] = loop.create_future()
        #: Why the container killed it, which tells a kill from a crash.
        self.killed_for: str | None = None
        self.has_worked = False

        # `lifecycle` sets these.
        self.state: State = "importing"
        #: Its own version's tasklets by name, once it has started.
        self.tasklets: Mapping[str, LoadedTasklet] = {}
        self.retiring: asyncio.Task[None] | None = None
        self.retired_for = ""
        #: When its runs are interrupted, once it is draining.
        self.drain_by: float | None = None

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def age(self) -> float:
        return self._clock.monotonic() - self.started_at

    @property
    def assignments(self) -> Mapping[int, Assignment]:
        return self._all_runs.assignments_in(self.id)

    def started_runs(self) -> list[tuple[Run, journal.Entry]]:
        """The journal may still name a job that has since come back in another assignment."""
        return [
            (run, entry)
            for entry in self.process.journal.running()
            if (run := self.runs.get(entry.job)) and run.assignment.id == entry.assignment
        ]

    def live_runs(self) -> list[Run]:
        """Those that are worth waiting for."""
        return [run for run in self.runs.values() if not run.is_abandoned]

    def kill(self, why: str) -> None:
        """End it with its process tree. Runs that were not being stopped are interrupted."""
        if self.state != "gone":
            self.killed_for = self.killed_for or why
            self.process.kill(with_strays=bool(self.runs))
