"""Keeping a service running for as long as its plugin is loaded."""

from __future__ import annotations

import asyncio
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from ...model.jobs import Outcome
from ...model.policy import backoff
from ...model.text import format_duration

if TYPE_CHECKING:
    from ..node import Node
    from ..supervisor.host import Host
    from .plugin import Plugin

FIRST_BACKOFF, LONGEST_BACKOFF = 0.5, 300.0
#: After running this long, a service is taken to have recovered.
STEADY = 60.0
#: How often a node looks whether another still runs a service.
STANDBY = 0.5
_ENDS = {Outcome.UNSTARTED: "it could not be started", Outcome.DEFERRED: "it deferred itself"}


async def keep_service(node: Node, plugin: Plugin, name: str) -> None:
    """One task outlives reloads, so the service ends in the old host before it starts in the new."""
    key, failures = (plugin.profile.name, name), 0

    def is_declared() -> bool:
        return not plugin.closed and name in plugin.takers and plugin.takers[name].tasklet.service

    def may_run() -> bool:
        return (
            bool(plugin.hosts)
            and name in plugin.hosts[0].takers
            and not node.engine.catalog.is_suspended(key)
        )

    def has_left(host: Host) -> bool:
        return plugin.closed or plugin.version is not host.version

    while await plugin.changed.until(lambda: may_run() or not is_declared()) and is_declared():
        host, taker, began = plugin.hosts[0], plugin.takers[name], monotonic()
        ending = await node.dispatcher.run_pinned(host, taker, "service", sole=not taker.tasklet.everywhere)
        if ending is None:
            await asyncio.sleep(STANDBY)
        elif ending.outcome in (Outcome.CANCELLED, Outcome.UNSTARTED) and (host.retiring or not may_run()):
            failures = 0
        else:
            failures = 0 if monotonic() - began > STEADY else failures
            delay = ending.delay or backoff(FIRST_BACKOFF, failures, longest=LONGEST_BACKOFF)
            failures += 1
            why = ending.error.message if ending.error else _ENDS.get(ending.outcome, "it returned")
            plugin.service_errors[name] = why
            plugin.log.warning("Service %s ended, and starts again in %s", name, format_duration(delay))
            await plugin.changed.until(partial(has_left, host), delay)
            plugin.service_errors.pop(name, None)


def stop_suspended(node: Node, plugin: Plugin) -> None:
    for host in plugin.hosts:
        for job, (_, taker, _) in list(host.runs.items()):
            if taker.tasklet.service and node.engine.catalog.is_suspended(taker.key):
                node.supervisor.stop_run(
                    host, job, Outcome.CANCELLED, "the service was suspended", force=True
                )
