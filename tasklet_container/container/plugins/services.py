"""Keeping a service running for as long as its plugin is loaded."""

import asyncio
from functools import partial

from ...core.services import Restarts, cause_of
from ...model.jobs import Outcome
from ...model.text import format_duration
from ..supervisor.host_handle import HostHandle
from .host_group import HostGroup
from .parts import Parts

#: How often a node looks whether another still runs a service.
STANDBY = 0.5


async def keep_service(parts: Parts, hosts: HostGroup, name: str, errors: dict[str, str]) -> None:
    """One task outlives reloads, so the service ends in the old host before it starts in the new."""
    restarts = Restarts()

    def is_declared() -> bool:
        return not hosts.is_closed and name in hosts.tasklets and hosts.tasklets[name].tasklet.service

    def may_run() -> bool:
        is_suspended = parts.store.switches.is_suspended((hosts.key[0], name))
        return bool(hosts.serving) and name in hosts.serving[0].tasklets and not is_suspended

    def has_left(host: HostHandle) -> bool:
        return hosts.is_closed or hosts.version is not host.version

    while await hosts.changed.until(lambda: may_run() or not is_declared()) and is_declared():
        host, loaded, began = hosts.serving[0], hosts.tasklets[name], parts.clock.monotonic()
        ending = await parts.supervisor.run_pinned(host, loaded, "service", not loaded.tasklet.everywhere)
        if ending is None:
            await asyncio.sleep(STANDBY)
        elif ending.outcome in (Outcome.CANCELLED, Outcome.UNSTARTED) and (host.retiring or not may_run()):
            restarts = Restarts()
        else:
            delay = restarts.delay_after(ending, parts.clock.monotonic() - began)
            errors[name] = cause_of(ending)
            hosts.log.warning("Service %s ended, and starts again in %s", name, format_duration(delay))
            await hosts.changed.until(partial(has_left, host), delay)
            errors.pop(name, None)


def stop_suspended(parts: Parts, hosts: HostGroup) -> None:
    for host in hosts.serving:
        for run in host.runs.values():
            if run.loaded.tasklet.service and parts.store.switches.is_suspended(run.loaded.key):
                parts.supervisor.stop_run(run, Outcome.CANCELLED, "the service was suspended", force=True)
