"""Commands about the container as a whole. They answer even when the store does not."""

import os
from collections.abc import Iterator
from time import monotonic
from typing import Any

from ...model.errors import ContainerError
from ...model.jobs import iso
from ...store import listing, owners
from ...store.database import Database
from ..plugins.profile import Profile
from ..supervisor.host import Host
from ..tasks import spawn, within
from .call import Call, Count, Id, Timeout, command
from .names import profile_named
from .profiles import describe_plugin

STORE_ANSWERS_WITHIN = 0.5


@command("ping")
async def ping(call: Call) -> dict[str, Any]:
    """The container's pid, and whether it is taking work."""
    return {"pid": os.getpid(), "healthy": not (call.node.engine.trouble or call.node.stopping)}


@command("ready")
async def ready(call: Call) -> dict[str, Any]:
    """Answers as `status` does, once every plugin has been imported or has failed to be."""
    await call.node.changed.until(lambda: call.node.has_imported)
    return await status(call)


@command("stop")
async def stop(call: Call, force: bool = False) -> dict[str, Any]:
    """Answers when the last host has ended."""
    call.node.stop(force)
    await within(call.node.stopped, None)
    return {"pid": os.getpid()}


@command("status")
async def status(call: Call, profile: str | None = None) -> dict[str, Any]:
    """The store, the nodes, and each profile's pools, plugins, hosts, runs and counts."""
    node = call.node
    await node.changed.until(lambda: node.profiles.scanned, 1)
    profiles = (
        [await profile_named(call, profile)]
        if profile
        else sorted(node.profiles.by_name.values(), key=lambda p: p.name)
    )

    def read(db: Database) -> tuple[list[Any], list[dict[str, Any]]]:
        return listing.tallies(db), owners.nodes(db, node.engine.now())

    async def stored() -> tuple[Any, Any, str | None]:
        try:
            return *await node.engine.read(read), None
        except ContainerError as error:
            return None, [], str(error)

    reading = spawn(stored())
    lanes, nodes, trouble = (
        reading.result() if await within(reading, STORE_ANSWERS_WITHIN) else (None, [], None)
    )
    web = node.settings.web
    return {
        "pid": os.getpid(), "node": node.life.name, "home": node.home.root, "stopping": node.stopping,
        "started_at": iso(node.started_at), **node.supervisor.usage.of(os.getpid()),
        "control_port": node.control_port,
        "web": web and {"host": web.host, "port": web.port},
        "store": {"name": node.home.shown(node.engine.writer.db.label), "shared": node.engine.shared,
                  "trouble": node.engine.trouble or trouble},
        "nodes": nodes, "profiles": [_profile(call, each, lanes) for each in profiles],
    }  # fmt: skip


def _profile(call: Call, profile: Profile, lanes: list[Any] | None) -> dict[str, Any]:
    hosts = [host for host in call.node.supervisor.hosts if host.version.setup.profile == profile.name]
    own = (n for _, lane, n in lanes or () if lane.profile == profile.name)
    hosts.sort(key=lambda host: (host.version.label, host.started))
    return {
        "name": profile.name, "loaded": bool(profile.loaded), "error": profile.error and str(profile.error),
        "problems": profile.problems(),
        "counts": None if lanes is None else listing.total(own),
        "pools": [
            {"name": name, "size": profile.pools[name].size, "busy": profile.pools[name].used}
            for name in profile.settings.pools if name in profile.pools
        ],
        "plugins": [describe_plugin(call, plugin) for _, plugin in sorted(profile.plugins.items())],
        "hosts": [
            {"pid": host.pid, "plugin": host.version.plugin, "role": host.role, "actor": host.actor,
             "state": host.state, "seconds": round(host.age, 1), **call.node.supervisor.usage.of(host.pid)}
            for host in hosts
        ],
        "runs": sorted((run for host in hosts for run in _runs(host)), key=lambda run: run["job"]),
    }  # fmt: skip


def _runs(host: Host) -> Iterator[dict[str, Any]]:
    for _, job, _, since in host.running():
        ticket, taker, turn = host.runs[job]
        note = host.flagged.get(job) or ("waiting for another job" if turn.waits else None)
        yield {
            "job": job, "tasklet": taker.tasklet.name, "attempt": ticket.attempt, "pid": host.pid,
            "pool": turn.pool and turn.pool.name, "service": taker.tasklet.service,
            "seconds": round(monotonic() - since, 3),
            "progress": host.beats[job].progress if job in host.beats else None,
            "note": f"stopping: {host.halts[job].reason}" if job in host.halts else note,
        }  # fmt: skip


@command("container.log")
async def container_log(
    call: Call, profile: str | None = None, after: Id | None = None, limit: Count = 100, timeout: Timeout = 0
) -> dict[str, Any]:
    """The latest lines, or those `after` an earlier answer's number, for which it waits up to `timeout`."""
    logbook = call.node.logbook
    if profile:
        await profile_named(call, profile)
    # After a restart the numbers begin again.
    start = after if after is not None and logbook.lines and after <= logbook.lines[-1]["number"] else 0

    def fresh() -> list[dict[str, Any]]:
        lines = (line for line in list(logbook.lines) if line["number"] > start)
        return [line for line in lines if profile in (None, line["source"].partition("/")[0])]

    await logbook.grew.until(fresh, timeout)
    lines = fresh()[-limit:] if after is None else fresh()[:limit]
    return {"lines": lines, "after": lines[-1]["number"] if lines else start}
