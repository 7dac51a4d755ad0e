"""From the names that people type to profiles, plugins and tasklets."""

from collections.abc import Collection, Mapping

from ...model.encoding import check_name
from ...model.errors import InvalidInput, NotFound, Unavailable, did_you_mean
from ...model.names import matching, plugin_in
from ...store import descriptions
from ..dispatch.takers import Pool, Taker
from ..plugins.plugin import Plugin
from ..plugins.profile import Profile
from .call import Call


class _Absent:
    """Stands for a plugin that is known from the store alone: it is broken here, or on another node."""

    accepting = False

    @property
    def pools(self) -> dict[str, Pool]:
        return {}

    async def publish(self) -> None:
        pass


def actor_id(id: str) -> str:
    return check_name(id, "an actor's id")


def queue_name(name: str) -> str:
    return check_name(name, "a queue's name")


async def profile_named(call: Call, name: str) -> Profile:
    node = call.node
    await node.changed.until(lambda: node.profiles.scanned)
    if name not in node.profiles.by_name:
        await node.profiles.scan()
    return node.profiles.get(name)


async def loaded_profile(call: Call, name: str) -> Profile:
    profile = await profile_named(call, name)
    if not profile.loaded and not call.node.stopping:
        why = f": {profile.error}" if profile.error else f". Load it with: tell {name} load"
        raise Unavailable(f"Profile {name} is not loaded{why}")
    return profile


def plugin_named(profile: Profile, name: str) -> Plugin:
    if name not in profile.plugins:
        raise NotFound(
            f"Profile {profile.name} has no plugin {name[:100]!r}{did_you_mean(name, profile.plugins)}"
        )
    return profile.plugins[name]


async def tasklet_named(call: Call, profile_name: str, name: str) -> Taker:
    """`name` is `plugin.function`, or the function alone where only one plugin has it."""
    node = call.node
    if taker := node.dispatcher.takers.by_key.get((profile_name, name)):
        return taker
    profile = await loaded_profile(call, profile_name)
    plugin = plugin_in(name)

    def candidates() -> list[Plugin]:
        return [each for each in profile.plugins.values() if plugin in (None, each.name)]

    def loaded() -> dict[str, Taker]:
        return {full: taker for each in candidates() for full, taker in each.takers.items()}

    await node.changed.until(lambda: not any(each.phase and not each.takers for each in candidates()))
    if not _matching(name, loaded()) and profile.settings.reload:
        # It may have been saved a moment ago.
        await node.profiles.scan()
        await node.changed.until(
            lambda: _matching(name, loaded()) or not any(each.phase for each in candidates())
        )
    known = loaded()
    if not _matching(name, known):
        stored = await call.read(lambda db: descriptions.load(db, profile_name))
        known = {full: Taker(profile_name, each, _Absent()) for (_, full), each in stored.items()} | known
    if found := full_name(name, known):
        return known[found]
    broken = "".join(
        f"\nPlugin {each.name} failed to load: {each.error}" for each in candidates() if each.error
    )
    if broken and plugin:
        raise Unavailable(f"{name} is not loaded.{broken}")
    raise no_such_tasklet(profile_name, name, known, broken)


def full_name(name: str, known: Mapping[str, Taker]) -> str | None:
    found = _matching(name, known)
    if len(found) > 1:
        raise InvalidInput(f"{name!r} could be {' or '.join(found)}; give the full name")
    return found[0] if found else None


def no_such_tasklet(profile: str, name: str, known: Collection[str], more: str = "") -> NotFound:
    bare = (full.partition(".")[2] for full in known)
    hint = did_you_mean(name.rpartition(":")[2], known if plugin_in(name) else bare)
    return NotFound(f"Profile {profile} has no tasklet {name[:100]!r}{hint}{more}")


def _matching(name: str, known: Mapping[str, Taker]) -> list[str]:
    return sorted(each.name for each in matching(name, (taker.tasklet for taker in known.values())))
