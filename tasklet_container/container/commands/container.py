"""Commands about the container as a whole. They answer even when the store does not."""

import os
from collections.abc import Iterator
from typing import Any

from ...model.errors import ContainerError
from ...model.jobs import iso
from ...model.replies import LiveRun, LogLine, LogLines, NodeView, ProfileView, Status
from ...store import inbox, listing, owners
from ...store.database import Database
from ..plugins.profile import Profile
from ..supervisor.host_handle import HostHandle
from ..supervisor.usage import Usage
from ..tasks import spawn, within
from .call import Call, Count, Id, Timeout
from .names import profile_named
from .permissions import EVERY_ROLE, READERS
from .problems import open_problems
from .profiles import describe_plugins
from .table import command, every_command

STORE_ANSWERS_WITHIN = 0.5
_own_usage = Usage(os.getpid())


@command("ping", EVERY_ROLE)
async def ping(call: Call) -> dict[str, Any]:
    """The container's pid, whether it is taking work, and how many problems are open."""
    problems = call.node.problems
    is_healthy = not (problems.outage().is_open or call.parts.is_stopping)
    count = sum(not each.profile or call.reach.covers(each.profile) for each in problems.open())
    return {"pid": os.getpid(), "healthy": is_healthy, "problems": count}


@command("ready", READERS)
async def ready(call: Call) -> Status:
    """Answers as `status` does, once every plugin has been imported or has failed to be."""
    await call.parts.changed.until(lambda: call.node.profiles.have_imported)
    return await status(call)


@command("stop", in_sandbox=False)
async def stop(call: Call, force: bool = False, drain: bool = False) -> dict[str, Any]:
    """Answers when the last host has ended."""
    call.record_in_audit()
    call.node.stop(force, drain)
    await within(call.node.stopped, None)
    return {"pid": os.getpid()}


@command("status", READERS)
async def status(call: Call, profile: str | None = None) -> Status:
    """The store, the nodes, and each profile's pools, plugins, hosts, runs and counts."""
    node = call.node
    await call.parts.changed.until(lambda: node.profiles.scanned, 1)
    profiles = (
        [await profile_named(call, profile)]
        if profile
        else sorted(node.profiles.by_name.values(), key=lambda p: p.name)
    )

    profiles = [each for each in profiles if call.reach.covers(each.name)]
    now = call.store.now()

    def read(db: Database) -> tuple[list[Any], list[NodeView], list[inbox.Waiting]]:
        return listing.tallies(db), owners.nodes(db, now), inbox.waiting(db)

    async def stored() -> tuple[list[Any] | None, list[NodeView], list[inbox.Waiting], str | None]:
        try:
            return *await call.store.read(read), None
        except ContainerError as error:
            return None, [], [], str(error)

    reading, looking = spawn(stored()), spawn(node.problems.refresh(STORE_ANSWERS_WITHIN))
    lanes, nodes, entries, trouble = (
        reading.result() if await within(reading, STORE_ANSWERS_WITHIN) else (None, [], [], None)
    )
    await looking
    web = call.settings.web
    return {
        "pid": os.getpid(), "node": call.parts.process.name,
        "home": call.parts.home.root, "stopping": call.parts.is_stopping,
        "started_at": iso(call.parts.process.started_at), **_own_usage.sample(),
        "control_port": node.control_port, "remote_port": node.remote_port,
        "internal_error": node.logbook.internal_error if call.reach.profiles is None else None,
        "web": {"host": web.host, "port": web.port} if web else None,
        "store": {"name": call.parts.home.shown(call.store.connections.label), "shared": call.store.is_shared,
                  "trouble": call.store.trouble or trouble},
        "inbox": [each.as_json() for each in entries if _is_shown(call, each, profile)],
        "problems": open_problems(call, profile), "alert_errors": {} if call.token else node.alerts.errors,
        "nodes": nodes, "profiles": [_profile(call, each, lanes) for each in profiles],
    }  # fmt: skip


def _is_shown(call: Call, entries: inbox.Waiting, profile: str | None) -> bool:
    """Entries that no container has looked at yet have no profile, and may be anyone's."""
    return call.reach.covers(entries.profile) and (not entries.profile or profile in (None, entries.profile))


def _profile(call: Call, profile: Profile, lanes: list[Any] | None) -> ProfileView:
    hosts = [
        host
        for host in call.parts.supervisor.hosts.values()
        if host.version.setup.profile == profile.name and host.pid
    ]
    own = (n for _, lane, n in lanes or () if lane.profile == profile.name)
    hosts.sort(key=lambda host: (host.version.label, host.started_at))
    return {
        "name": profile.name, "loaded": bool(profile.loaded),
        "error": str(profile.error) if profile.error else None, "problems": profile.problems(),
        "counts": None if lanes is None else listing.total(own),
        "pools": [
            {"name": name, "size": pool.size, "busy": pool.busy} for name, pool in profile.pools.items()
        ],
        "plugins": describe_plugins(call, profile),
        "hosts": [
            {"pid": host.pid, "plugin": host.version.plugin, "role": host.role, "actor": host.actor,
             "state": host.state, "seconds": round(host.age, 1), **host.process.usage()}
            for host in hosts
        ],
        "runs": sorted((run for host in hosts for run in _runs(call, host)), key=lambda run: run["job"]),
    }  # fmt: skip


def _runs(call: Call, host: HostHandle) -> Iterator[LiveRun]:
    for run, entry in host.started_runs():
        tasklet, pool = run.loaded.tasklet, None if run.loaded.own_pool else run.assignment.pool
        note = run.flag or ("waiting for another job" if run.assignment.waits else None)
        yield {
            "job": run.job, "tasklet": tasklet.name, "attempt": run.claimed.attempt, "pid": host.pid,
            "pool": pool[1] if pool else None, "service": tasklet.service,
            "seconds": round(call.parts.clock.monotonic() - entry.since, 3),
            "progress": run.beat.progress if run.beat else None,
            "note": f"stopping: {run.stop.reason}" if run.stop else note,
        }  # fmt: skip


@command("commands", EVERY_ROLE)
async def commands(call: Call) -> dict[str, dict[str, Any]]:
    """Every method, with what it does, its parameters, and the roles that may use it beside the owner."""
    return {
        name: {
            "doc": each.handler.__doc__,
            "parameters": [parameter.name for parameter in each.parameters],
            "roles": sorted(each.permission.roles),
        }
        for name, each in sorted(every_command().items())
    }


@command("container.log", READERS, in_sandbox=False)
async def container_log(
    call: Call, profile: str | None = None, after: Id | None = None, limit: Count = 100, timeout: Timeout = 0
) -> LogLines:
    """The latest lines, or those `after` an earlier answer's number, for which it waits up to `timeout`."""
    logbook, profiles = call.node.logbook, [profile] if profile else call.reach.profiles
    if profile:
        await profile_named(call, profile)
    # After a restart the numbers begin again.
    start = after if after is not None and logbook.lines and after <= logbook.lines[-1]["number"] else 0

    def fresh() -> list[LogLine]:
        lines = (line for line in list(logbook.lines) if line["number"] > start)
        return [line for line in lines if profiles is None or line["source"].partition("/")[0] in profiles]

    await logbook.grew.until(fresh, timeout)
    lines = fresh()[-limit:] if after is None else fresh()[:limit]
    return {"lines": lines, "after": lines[-1]["number"] if lines else start}
