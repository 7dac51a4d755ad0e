"""From the names that people type to profiles, plugins and tasklets."""

from collections.abc import Collection, Mapping

from ...core.tasklets import LoadedTasklet
from ...model.encoding import check_name
from ...model.errors import InvalidInput, NotFound, Unavailable, did_you_mean
from ...model.names import matching, plugin_in
from ...store import descriptions
from ..plugins.plugin import Plugin
from ..plugins.profile import Profile
from .call import Call


def actor_id(id: str) -> str:
    return check_name(id, "an actor's id")


def queue_name(name: str) -> str:
    return check_name(name, "a queue's name")


async def profile_named(call: Call, name: str) -> Profile:
    node = call.node
    call.require_profile(name)
    await call.parts.changed.until(lambda: node.profiles.scanned)
    if name not in node.profiles.by_name:
        await node.profiles.scan()
    if name not in node.profiles.by_name and call.reach.profiles is not None:
        raise NotFound(f"There is no profile {name!r}")  # The usual message names the other profiles.
    return node.profiles.get(name)


async def loaded_profile(call: Call, name: str) -> Profile:
    profile = await profile_named(call, name)
    if not profile.loaded and not call.parts.is_stopping:
        why = f": {profile.error}" if profile.error else f". Load it with: tell {name} load"
        raise Unavailable(f"Profile {name} is not loaded{why}")
    return profile


def plugin_named(profile: Profile, name: str) -> Plugin:
    if name not in profile.plugins:
        raise NotFound(
            f"Profile {profile.name} has no plugin {name[:100]!r}{did_you_mean(name, profile.plugins)}"
        )
    return profile.plugins[name]


async def tasklet_named(call: Call, profile_name: str, name: str) -> LoadedTasklet:
    """`name` is `plugin.function`, or the function alone where only one plugin has it."""
    node = call.node
    if loaded := call.parts.tasklets.by_key.get((profile_name, name)):
        return loaded
    if ":" in name and len(same := call.parts.tasklets.named(profile_name, name)) == 1:
        return same[0]
    profile = await loaded_profile(call, profile_name)
    plugin = plugin_in(name)

    def candidates() -> list[Plugin]:
        return [each for each in profile.plugins.values() if plugin in (None, each.name)]

    def in_force() -> dict[str, LoadedTasklet]:
        return {full: loaded for each in candidates() for full, loaded in each.hosts.tasklets.items()}

    await call.parts.changed.until(
        lambda: not any(each.phase and not each.hosts.tasklets for each in candidates())
    )
    if not _matching(name, in_force()) and profile.settings.reload:
        # It may have been saved a moment ago.
        await node.profiles.scan()
        await call.parts.changed.until(
            lambda: _matching(name, in_force()) or not any(each.phase for each in candidates())
        )
    known = in_force()
    if not _matching(name, known):
        stored = await call.read(lambda db: descriptions.load(db, profile_name))
        known = {full: LoadedTasklet(profile_name, each) for (_, full), each in stored.items()} | known
    if found := full_name(name, known):
        return known[found]
    broken = "".join(
        f"\nPlugin {each.name} failed to load: {each.error}" for each in candidates() if each.error
    )
    if broken and plugin:
        raise Unavailable(f"{name} is not loaded.{broken}")
    raise no_such_tasklet(profile_name, name, known, broken)


def full_name(name: str, known: Mapping[str, LoadedTasklet]) -> str | None:
    found = _matching(name, known)
    if len(found) > 1:
        raise InvalidInput(f"{name!r} could be {' or '.join(found)}; give the full name")
    return found[0] if found else None


def no_such_tasklet(profile: str, name: str, known: Collection[str], more: str = "") -> NotFound:
    bare = (full.partition(".")[2] for full in known)
    hint = did_you_mean(name.rpartition(":")[2], known if plugin_in(name) else bare)
    return NotFound(f"Profile {profile} has no tasklet {name[:100]!r}{hint}{more}")


def _matching(name: str, known: Mapping[str, LoadedTasklet]) -> list[str]:
    return sorted(each.name for each in matching(name, (loaded.tasklet for loaded in known.values())))
