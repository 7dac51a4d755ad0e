"""Keeping a service running for as long as its plugin is loaded."""

import asyncio
from typing import NamedTuple

from ...core.assignments import Run
from ...core.services import FLAPS_AFTER, STEADY, Restarts, cause_of, starts_again
from ...model.jobs import Ending, Outcome
from ...model.tasklets import Tasklet
from ...model.text import format_duration
from ...store.catalog import Control
from ..supervisor.host_handle import HostHandle
from ..tasks import Alarm, spawn
from .host_group import HostGroup
from .parts import Parts

#: How often a node looks whether another still runs a service.
STANDBY = 0.5
#: How a run ends when the container stops it.
_STOPPED = (Outcome.CANCELLED, Outcome.UNSTARTED)
#: By name and copy: what is wrong with each service that keeps ending, or has failed for good.
Flapping = dict[tuple[str, int], str]


class _Order(NamedTuple):
    """What a service was started for. When this changes, the service must start afresh."""

    #: A function belongs to one version of its plugin. A shell command depends only on its own definition
    #: and on the profile's environment, so it may stay in its old host through a reload.
    definition: object
    #: How often operators have asked for a restart.
    restarts: int


class ServiceKeeper:
    """Keeps one copy of one service. It outlives reloads, so the old run ends before the new one starts."""

    def __init__(
        self, parts: Parts, hosts: HostGroup, name: str, copy: int, errors: dict[str, str], flapping: Flapping
    ) -> None:
        self._parts, self._hosts, self._errors, self._flapping = parts, hosts, errors, flapping
        self._steady = Alarm(lambda: self._note_flapping(None))
        self._name, self._copy, self._key = name, copy, (hosts.key[0], name)
        self._label = f"{name} (copy {copy})" if copy else name
        self._order = self._current_order()
        #: The reason for a stop may be gone by the time that the run has ended, as after suspend and resume.
        self._has_stopped_it = False

    async def keep(self) -> None:
        """Returns once the service has ended and is no longer declared."""
        hosts, restarts = self._hosts, Restarts()
        await hosts.changed.until(self._is_past_autostart)
        while (
            await hosts.changed.until(lambda: self._may_start() or not self._declared()) and self._declared()
        ):
            host, began, self._order = hosts.serving[0], self._parts.clock.monotonic(), self._current_order()
            ending = await self._run_in(host)
            was_moved = ending and ending.outcome in _STOPPED and (self._has_stopped_it or host.retiring)
            if ending is None:
                await asyncio.sleep(STANDBY)
            elif was_moved or self._reason_to_stop():
                restarts = Restarts()
            else:
                delay = restarts.delay_after(ending, self._parts.clock.monotonic() - began)
                await self._rest(ending, delay, restarts.failures)
            if not self._declared() or self._control().suspended:
                self._note_flapping(None)

    async def _run_in(self, host: HostHandle) -> Ending | None:
        supervisor, changed = self._parts.supervisor, self._hosts.changed
        loaded, placed = self._hosts.tasklets[self._name], list[Run]()

        self._has_stopped_it = False

        def on_placed(run: Run) -> None:
            placed.append(run)
            changed.fire()

        copy = self._copy if loaded.tasklet.program else None
        running = spawn(
            supervisor.run_pinned(host, loaded, "service", not loaded.tasklet.everywhere, copy, on_placed)
        )
        running.add_done_callback(lambda _: changed.fire())
        await changed.until(lambda: running.done() or (placed and self._reason_to_stop()))
        if placed and placed[0].job in host.runs and (reason := self._reason_to_stop()):
            self._has_stopped_it = True
            why = host.retired_for if self._hosts.is_closed else reason
            supervisor.stop_run(placed[0], Outcome.CANCELLED, why or reason, force=True)
        return await running

    async def _rest(self, ending: Ending, delay: float, failures: int) -> None:
        """Wait out the delay or, if the service has ended for good, until there is a new reason to start."""

        def goes_on() -> bool:
            return (tasklet := self._declared()) is None or starts_again(tasklet, ending)

        hosts = self._hosts
        if goes_on() or ending.outcome is not Outcome.SUCCEEDED:
            self._errors[self._label] = cause = cause_of(ending)
            self._steady.set(None)
            if not goes_on():
                self._note_flapping(f"It has failed, and is not started again: {cause}")
            elif failures >= FLAPS_AFTER and ending.outcome is not Outcome.DEFERRED:
                self._note_flapping(f"It keeps ending: {cause}")
        if goes_on():
            hosts.log.warning("Service %s ended, and starts again in %s", self._label, format_duration(delay))
            await hosts.changed.until(self._reason_to_stop, delay)
        else:
            hosts.log.info("Service %s ended, and is not started again", self._label)
        await hosts.changed.until(lambda: goes_on() or self._reason_to_stop())
        self._errors.pop(self._label, None)
        self._steady.set(STEADY)

    def _note_flapping(self, message: str | None) -> None:
        self._flapping.pop((self._name, self._copy), None)
        if message:
            self._flapping[self._name, self._copy] = message
        self._parts.changed.fire()

    def _declared(self) -> Tasklet | None:
        loaded = None if self._hosts.is_closed else self._hosts.tasklets.get(self._name)
        return (
            loaded.tasklet
            if loaded and loaded.tasklet.service and self._copy < loaded.tasklet.copies
            else None
        )

    def _control(self) -> Control:
        return self._parts.store.switches.controls.get(self._key, Control())

    def _current_order(self) -> _Order:
        tasklet, version = self._declared(), self._hosts.version
        definition = (tasklet.program, version.env) if tasklet and tasklet.program and version else version
        return _Order(definition, self._control().restarts)

    def _is_past_autostart(self) -> bool:
        tasklet = self._declared()
        return not tasklet or tasklet.autostart or self._control().restarts != self._order.restarts

    def _may_start(self) -> bool:
        serving = self._hosts.serving
        return bool(serving) and self._name in serving[0].tasklets and not self._control().suspended

    def _reason_to_stop(self) -> str | None:
        if not self._declared():
            return "the service was removed"
        if self._control().suspended:
            return "the service was suspended"
        order = self._current_order()
        if order.restarts != self._order.restarts:
            return "the service was restarted"
        return "the plugin was reloaded" if order != self._order or self._hosts.is_swapping else None
