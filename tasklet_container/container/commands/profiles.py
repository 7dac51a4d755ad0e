"""Commands about one profile and its plugins."""

import asyncio
from typing import Any

from ...model.errors import NotFound, did_you_mean
from ...model.jobs import iso
from ..plugins.plugin import Plugin
from ..plugins.profile import Profile
from ..supervisor.host import Host
from ..tasks import within
from .call import Call, Count, command
from .names import loaded_profile, plugin_named, profile_named

#: How long `reload` and `load` wait for start-up tasklets, and `stacks` for a host's answer.
SETTLES_WITHIN, ANSWERS_WITHIN = 10.0, 0.5


def describe_plugin(call: Call, plugin: Plugin) -> dict[str, Any]:
    error, version, recipe = plugin.error, plugin.version, plugin.recipe
    origin = version.origin if version else recipe.snapshot.origin if recipe else None
    return {
        "name": plugin.name, "profile": plugin.profile.name,
        "state": plugin.phase or ("serving" if plugin.accepting else "failed" if error else "starting"),
        "error": error and {
            "message": str(error), "cause": error.cause, "file": error.file, "line": error.line,
        },
        "old_code": bool(error and plugin.accepting), "note": plugin.hold_up,
        "service_errors": plugin.service_errors, "origin": origin and call.node.home.shown(origin),
        "requirements": recipe.snapshot.requirements if recipe else (), "tasklets": len(plugin.takers),
        "loaded_at": iso(plugin.loaded_at), "hosts": sorted(host.pid for host in plugin.all_hosts),
    }  # fmt: skip


def _plugins(call: Call, profile: Profile) -> list[dict[str, Any]]:
    return [describe_plugin(call, plugin) for _, plugin in sorted(profile.plugins.items())]


async def _settled(call: Call, profile: Profile) -> list[dict[str, Any]]:
    changed = call.node.changed
    await changed.until(lambda: not any(plugin.is_importing for plugin in profile.plugins.values()))
    await changed.until(lambda: not any(plugin.phase for plugin in profile.plugins.values()), SETTLES_WITHIN)
    if profile.error:
        raise profile.error.with_traceback(None)
    return _plugins(call, profile)


@command("plugins")
async def plugins(call: Call, profile: str = "default") -> list[dict[str, Any]]:
    """Each plugin's state, and the file and line of a failed load."""
    return _plugins(call, await profile_named(call, profile))


@command("reload")
async def reload(call: Call, profile: str = "default", plugin: str | None = None) -> list[dict[str, Any]]:
    """Read the profile again, and give one plugin, or all, new hosts. Answers as `plugins` does."""
    found = await loaded_profile(call, profile)
    was_there = plugin in found.plugins
    await call.node.profiles.scan(profile, plugin or "*")
    if plugin and not was_there:
        plugin_named(found, plugin)
    return [each for each in await _settled(call, found) if plugin in (None, each["name"])]


@command("load")
async def load(call: Call, profile: str = "default") -> list[dict[str, Any]]:
    """Start a profile that is not loaded. Answers as `plugins` does."""
    found = await profile_named(call, profile)
    if found.loaded is not None:
        found.loaded = True
    await call.node.profiles.scan(profile)
    return await _settled(call, found)


@command("unload")
async def unload(call: Call, profile: str = "default") -> None:
    """Stop a profile as a container stops. Its jobs stay, and wait."""
    found = await profile_named(call, profile)
    if closing := found.unload("its profile was unloaded", call.node.settings.limits.stop):
        found.log.info("Unloading")
        await asyncio.wait(closing)


@command("resize")
async def resize(call: Call, pool: str, size: Count, profile: str = "default") -> dict[str, Any]:
    """Lasts until the container restarts, or `profile.yaml` names another size."""
    pools = (await loaded_profile(call, profile)).pools
    if pool not in pools:
        raise NotFound(f"Profile {profile} has no pool {pool[:100]!r}{did_you_mean(pool, pools)}")
    pools[pool].size = size
    call.node.engine.poke()
    return {"name": pool, "size": size, "busy": pools[pool].used}


@command("stacks")
async def stacks(call: Call, profile: str = "default") -> list[dict[str, Any]]:
    """Where every run and helper thread of the profile is."""

    async def of(host: Host) -> dict[str, Any]:
        if await within(answer := host.stacks(), ANSWERS_WITHIN):
            threads = answer.result()
        else:
            threads = [
                {
                    "thread": "all (the host does not answer)",
                    "job": None,
                    "tasklet": None,
                    "stack": await host.dump(),
                }
            ]
        return {"plugin": host.version.plugin, "pid": host.pid, "threads": threads}

    await profile_named(call, profile)
    hosts = [host for host in call.node.supervisor.hosts if host.version.setup.profile == profile]
    # A host that is only just starting has no handler for the dump's signal yet.
    return await asyncio.gather(
        *(of(host) for host in sorted(hosts, key=lambda h: h.pid) if host.loaded.done() or host.age > 2)
    )
