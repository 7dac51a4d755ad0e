"""Which jobs a plugin can take at the moment, and which of its hosts gets each."""

import asyncio

from ...core.assignments import Assignment
from ...core.claiming import Offer
from ...model import messages as m
from ...model.errors import LoadError
from ...model.tasklets import Way
from ..supervisor.host_handle import HostHandle, Role
from ..supervisor.lifecycle import HOSTLESS_DELAY
from ..tasks import spawn, within
from .host_group import HostGroup
from .parts import Parts

#: A crash can make a suspect of every run in a pool. So many run at once in forks, or in hosts.
MOST_FORKED, MOST_ALONE = 64, 8
#: A forking host that only suspects needed ends after so many idle seconds.
_IDLE = 3.0
#: A host says nothing when one of its runs begins to wait, so whoever needs it quiet looks this often.
_LOOK_EVERY = 0.25
_USUAL_OFFER = Offer("all", suspects=MOST_ALONE)


class Placement:
    """Threads and coroutines go to the least busy main host.

    Isolated jobs go to a forking host, which has the plugin loaded and runs nothing itself. So do jobs under
    suspicion of a crash, unless a fork would lack something that their author could count on.
    """

    def __init__(self, parts: Parts, group: HostGroup) -> None:
        self._runs, self._supervisor, self._store, self._group = (
            parts.runs,
            parts.supervisor,
            parts.store,
            group,
        )
        self._forking: HostHandle | None = None
        self._starting, self._emptying = asyncio.Lock(), asyncio.Lock()
        self._suspects: set[Assignment] = set()
        #: Why the latest host for a job that runs apart did not start.
        self._start_error: LoadError | None = None

    @property
    def offer(self) -> Offer | None:
        group = self._group
        accepts = group.accepts
        if self._emptying.locked() or not (group.serving or group.on_demand):
            if not self._host_with_waiting_run():
                return None
            accepts = "awaited"
        if accepts == "all" and not (self._suspects or self._runs.recalled or self._starting.locked()):
            return _USUAL_OFFER
        self._suspects = {each for each in self._suspects if self._runs.holds(each)}
        most = MOST_FORKED if group.version and group.version.can_be_forked else MOST_ALONE
        room = 0 if self._starting.locked() else most - sum(not each.waits for each in self._suspects)
        return Offer(accepts, self._closed_ways(), room)

    def _closed_ways(self) -> frozenset[Way]:
        stalled = [self._runs.stalled_ways(host.id) for host in self._group.serving]
        closed = set.intersection(*stalled) if stalled else set()
        if self._starting.locked() or (self._forking and self._runs.stalled_ways(self._forking.id)):
            closed.add("process")
        return frozenset(closed)

    @property
    def hold_up(self) -> str | None:
        """What its jobs are waiting for, when that is the plugin's own doing."""
        group, offer = self._group, self.offer
        if offer and offer.accepts == "all":
            stalled = [host.pid for host in group.every if self._runs.stalled_ways(host.id)]
            return (
                f"host {min(stalled)}, which does not answer (see tell {group.key[0]} stacks)"
                if stalled
                else None
            )
        for host in group.lasting_hosts():
            if host.state == "starting" and host.runs:
                names = ", ".join(sorted(run.loaded.tasklet.name for run in host.runs.values()))
                return f"start-up tasklet {names} to end (work that never ends belongs in a @service)"
            is_leaving = host.retiring and (group.is_swapping or host.version.is_exclusive)
            if host.tasklets and (is_leaving or group.accepts != "all"):
                return f"the old host of {group.key[1]} to finish its runs and stop"
        return "a job that must run alone" if self._emptying.locked() else None

    def run(self, assignment: Assignment) -> None:
        group, supervisor = self._group, self._supervisor
        if assignment.is_suspect:
            self._suspects.add(assignment)
        if group.on_demand:
            spawn(self._run_in_own_host(assignment))
        elif assignment.way == "process" and (host := self._current_forking_host()):
            supervisor.assign(host, assignment)
        elif assignment.way == "process" or assignment.is_suspect:
            spawn(self._run_apart(assignment))
        elif len(group.serving) == 1 and not self._emptying.locked():
            supervisor.assign(group.serving[0], assignment)
        elif group.serving and not self._emptying.locked():
            supervisor.assign(self._least_busy(assignment.way), assignment)
        else:
            supervisor.assign(self._host_with_waiting_run(), assignment)

    def _least_busy(self, way: Way) -> HostHandle:
        hosts, runs = self._group.serving, self._runs
        if runs.recalled:
            hosts = [host for host in hosts if way not in runs.stalled_ways(host.id)] or hosts
        least = hosts[0]  # `min` with a key would be slower, and each coroutine comes here.
        for host in hosts[1:]:
            if len(runs.assignments_in(host.id)) < len(runs.assignments_in(least.id)):
                least = host
        return least

    def _host_with_waiting_run(self) -> HostHandle | None:
        """A host that takes no more work would never be empty, if one of its runs waits for such work."""
        waiting = {wait.run.assignment.host for wait in self._runs.waits}
        hosts = self._group.lasting_hosts()
        return next(
            (host for host in hosts if host.role == "main" and host.tasklets and host.id in waiting), None
        )

    # Jobs that need a process to themselves

    async def _run_apart(self, assignment: Assignment) -> None:
        version = self._group.version
        if assignment.way == "process":
            host = await self._forking_host()
            if host is None and self._start_error and version is self._group.version:
                self._group.error = self._start_error  # Isolated jobs have no other way to run.
            await self._assign_late(host, assignment)
        elif version and version.is_exclusive:
            await self._run_in_emptied_host(assignment)
        elif version and version.can_be_forked is False:
            await self._run_in_own_host(assignment)
        elif (host := await self._forking_host()) is None:
            await self._run_in_emptied_host(assignment)
        elif host.version.can_be_forked:
            assignment.way = "process"
            await self._assign_late(host, assignment)
        else:
            await self._run_in_own_host(assignment)

    async def _assign_late(self, host: HostHandle | None, assignment: Assignment) -> None:
        await self._supervisor.assign_late(host, assignment, 0 if self._group.is_closed else HOSTLESS_DELAY)

    async def _start(self, role: Role) -> HostHandle | None:
        group = self._group
        if group.version is None or group.is_closed or group.is_swapping:
            return None
        try:
            host = await group.start_host(group.version, role)
        except LoadError as error:
            cause = f"isolated runs need a second host, which did not start: {error.cause}"
            self._start_error = LoadError(cause, error.file, error.line)
            if not group.is_closed:
                group.log.warning("No host could be started for a job that runs apart: %s", error)
            return None
        if group.error is self._start_error:
            group.error = None
        self._start_error = None
        return host

    def _current_forking_host(self) -> HostHandle | None:
        host = self._forking
        return host if host and host.state == "serving" and host.version is self._group.version else None

    async def _forking_host(self) -> HostHandle | None:
        if host := self._current_forking_host():
            return host
        has_tried = self._starting.locked()
        async with self._starting:
            if not has_tried and (host := await self._start("forking")):
                holdings = await self._supervisor.ask(host, m.ShowHoldings())
                host.version.can_be_forked = isinstance(holdings, m.Holdings) and not holdings.has_any
                self._forking = host
                spawn(self._end_when_unneeded(host))
        self._store.ask_for_round()
        return self._current_forking_host()

    async def _end_when_unneeded(self, host: HostHandle) -> None:
        while host.state == "serving" and host.version is self._group.version:
            if not await host.changed.until(lambda: host.runs or host.state != "serving", _IDLE):
                if not any(loaded.way == "process" for loaded in self._group.tasklets.values()):
                    break
                await within(host.changed.next(), None)
            await host.changed.until(lambda: not host.runs)
        self._group.retire(host, "it is no longer needed")
        if self._forking is host:
            self._forking = None

    async def _run_in_own_host(self, assignment: Assignment) -> None:
        """For a plugin whose start-up opens connections or starts threads, and for one that keeps no host."""
        await self._assign_late(host := await self._start("alone"), assignment)
        if host:
            self._group.retire(host, "its job is done")

    async def _run_in_emptied_host(self, assignment: Assignment) -> None:
        """For a plugin that cannot have a second host."""
        group = self._group
        async with self._emptying:
            await group.changed.until(lambda: group.serving or group.is_closed)
            host = group.serving[0] if group.serving else None
            await _quiet(host)
            await self._supervisor.assign_late(host if host in group.serving else None, assignment)
            await _quiet(host)
        self._store.ask_for_round()


async def _quiet(host: HostHandle | None) -> None:
    """A run that waits does not count, as it may be waiting for the next job that must run alone."""
    while host and not await host.changed.until(
        lambda: all(run.assignment.purpose or run.assignment.waits for run in host.live_runs()), _LOOK_EVERY
    ):
        pass
