"""Why plugins are not loaded, and keeping that on record for the slots that pass meanwhile."""

from collections.abc import Mapping
from functools import partial

from ...store import cursors
from ..tasks import within
from .parts import Parts
from .profile import Profile

_LONGEST_ERROR = 200


def absences(profiles: Mapping[str, Profile]) -> dict[tuple[str, str | None], str]:
    """The cause for each profile and plugin. None stands for all the plugins of a profile."""
    found: dict[tuple[str, str | None], str] = {}
    for name, profile in profiles.items():
        if not profile.loaded:
            error = f" ({str(profile.error)[:_LONGEST_ERROR]})" if profile.error else ""
            found[name, None] = f"profile {name} was not loaded{error}"
        for plugin in profile.plugins.values():
            if plugin.error and plugin.hosts.version is None:
                found[plugin.key] = (
                    f"plugin {plugin.name} failed to load ({plugin.error.cause[:_LONGEST_ERROR]})"
                )
    return {key: " ".join(cause.replace("\0", " ").split()) for key, cause in found.items()}


async def record_absences(parts: Parts, profiles: Mapping[str, Profile]) -> None:
    recorded: dict[tuple[str, str | None], str] = {}
    while True:
        # A stop unloads every profile, and the record's default cause covers that.
        present = {} if parts.is_stopping else absences(profiles)
        for (profile, plugin), cause in present.items() - recorded.items():
            parts.store.write_until_stored(
                partial(cursors.note_absence, profile=profile, plugin=plugin, cause=cause)
            )
        recorded = present
        await within(parts.changed.next(), None)
