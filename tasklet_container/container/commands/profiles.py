"""Commands about one profile and its plugins."""

import asyncio
from typing import Any

from ...model import messages as m
from ...model.errors import NotFound, did_you_mean
from ...model.jobs import iso
from ...model.replies import PluginView, PoolView
from ..plugins.host_group import finish_runs
from ..plugins.plugin import Plugin
from ..plugins.profile import Profile
from ..supervisor.host_handle import HostHandle
from ..tasks import spawn, within
from .call import Call, Count
from .names import loaded_profile, plugin_named, profile_named
from .permissions import OPERATORS, READERS
from .table import command

#: How long `reload` and `load` wait for start-up tasklets, and `stacks` for a host's answer.
SETTLES_WITHIN, ANSWERS_WITHIN = 10.0, 0.5


def _describe(call: Call, plugin: Plugin) -> PluginView:
    error, hosts, version, spec = plugin.error, plugin.hosts, plugin.hosts.version, plugin.spec
    origin = version.origin if version else spec.snapshot.origin if spec else None
    return {
        "name": plugin.name, "profile": plugin.profile,
        "state": plugin.phase or ("serving" if plugin.placement.offer else "failed" if error else "starting"),
        "error": None if error is None else {
            "message": str(error), "cause": error.cause, "file": error.file, "line": error.line,
        },
        "old_code": bool(error and plugin.placement.offer), "note": plugin.placement.hold_up,
        "service_errors": plugin.followers.service_errors, "origin": origin and call.parts.home.shown(origin),
        "requirements": spec.snapshot.requirements if spec else (), "tasklets": len(hosts.tasklets),
        "version": plugin.live_code[:8] or None,
        "loaded_at": iso(plugin.loaded_at), "hosts": sorted(host.pid for host in hosts.every if host.pid),
    }  # fmt: skip


def describe_plugins(call: Call, profile: Profile) -> list[PluginView]:
    return [_describe(call, plugin) for _, plugin in sorted(profile.plugins.items())]


async def _settled(call: Call, profile: Profile) -> list[PluginView]:
    changed = call.parts.changed
    await changed.until(lambda: not any(plugin.is_importing for plugin in profile.plugins.values()))
    await changed.until(lambda: not any(plugin.phase for plugin in profile.plugins.values()), SETTLES_WITHIN)
    if profile.error:
        raise profile.error.with_traceback(None)
    return describe_plugins(call, profile)


@command("plugins", READERS)
async def plugins(call: Call, profile: str = "default") -> list[PluginView]:
    """Each plugin's state, and the file and line of a failed load."""
    return describe_plugins(call, await profile_named(call, profile))


@command("reload", OPERATORS, in_sandbox=False)
async def reload(call: Call, profile: str = "default", plugin: str | None = None) -> list[PluginView]:
    """Read the profile again, and give one plugin, or all, new hosts. Answers as `plugins` does."""
    found = await loaded_profile(call, profile)
    was_there = plugin in found.plugins
    call.record_in_audit()
    await call.node.profiles.scan(profile, plugin or "*")
    if plugin and not was_there:
        plugin_named(found, plugin)
    return [each for each in await _settled(call, found) if plugin in (None, each["name"])]


@command("load", OPERATORS, in_sandbox=False)
async def load(call: Call, profile: str = "default") -> list[PluginView]:
    """Start a profile that is not loaded. Answers as `plugins` does."""
    found = await profile_named(call, profile)
    call.record_in_audit()
    if found.loaded is not None:
        found.loaded = True
    await call.node.profiles.scan(profile)
    return await _settled(call, found)


@command("unload", OPERATORS, in_sandbox=False)
async def unload(call: Call, profile: str = "default") -> None:
    """Stop a profile as a container stops. Its jobs stay, and wait."""
    found = await profile_named(call, profile)

    async def wind_down() -> None:
        groups = [plugin.hosts for plugin in found.plugins.values()]
        patience = await finish_runs(call.parts, groups, call.settings.limits.stop)
        await asyncio.gather(*found.unload("its profile was unloaded", patience))

    call.record_in_audit()
    found.log.info("Unloading")
    await asyncio.shield(spawn(wind_down()))  # It goes on if the client leaves.


@command("resize", OPERATORS)
async def resize(call: Call, pool: str, size: Count, profile: str = "default") -> PoolView:
    """Lasts until the container restarts, or `profile.yaml` names another size."""
    pools = (await loaded_profile(call, profile)).pools
    if pool not in pools:
        raise NotFound(f"Profile {profile} has no pool {pool[:100]!r}{did_you_mean(pool, pools)}")
    call.parts.runs.resize((profile, pool), size)
    call.store.ask_for_round()
    return {"name": pool, "size": size, "busy": pools[pool].busy}


@command("stacks", READERS, in_sandbox=False)
async def stacks(call: Call, profile: str = "default") -> list[dict[str, Any]]:
    """Where every run and helper thread of the profile is."""

    async def of(host: HostHandle) -> dict[str, Any]:
        answer = call.parts.supervisor.ask(host, m.ShowStacks())
        if await within(answer, ANSWERS_WITHIN) and isinstance(shown := answer.result(), m.Stacks):
            threads = shown.threads
        else:
            threads = [
                {
                    "thread": "all (the host does not answer)",
                    "job": None,
                    "tasklet": None,
                    "stack": await host.process.dump_stacks(),
                }
            ]
        return {"plugin": host.version.plugin, "pid": host.pid, "threads": threads}

    await profile_named(call, profile)
    hosts = [host for host in call.parts.supervisor.hosts.values() if host.version.setup.profile == profile]
    # A host that is only just starting has no handler for the dump's signal yet.
    return await asyncio.gather(
        *(of(host) for host in sorted(hosts, key=lambda h: h.pid) if host.loaded.done() or host.age > 2)
    )
