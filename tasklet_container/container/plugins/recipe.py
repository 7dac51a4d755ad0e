"""What a plugin's hosts are made from, and how that becomes a version."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ...config.secrets import secrets_of
from ...model import messages as m
from ...model.errors import LoadError
from ...model.plugins import Snapshot
from ..supervisor.lifecycle import StartFailed
from ..supervisor.version import Version

if TYPE_CHECKING:
    from ..node import Node
    from .profile import Profile


class Recipe(NamedTuple):
    """All that calls for new hosts when it changes."""

    snapshot: Snapshot
    extensions: list[Snapshot]
    settings: dict[str, Any]
    env: dict[str, str]

    @property
    def has_requirements(self) -> bool:
        return any(each.requirements for each in (self.snapshot, *self.extensions))


async def make_version(node: Node, profile: Profile, recipe: Recipe) -> Version:
    """Installs its requirements, if it has any. Raises `StartFailed`."""
    home, limits, site = node.home, node.settings.limits, None
    try:
        if recipe.has_requirements:
            from ..discovery.requirements import install

            site = await install(home, [recipe.snapshot, *recipe.extensions])
        secrets = secrets_of(node.settings, profile.settings)
        setup = m.Load(
            home.root, profile.name, recipe.settings, secrets, limits.size, limits.depth, limits.log
        )
        return Version(home, m.Code(recipe.snapshot, recipe.extensions, site), setup, recipe.env)
    except LoadError as error:
        raise StartFailed(error.cause, error.file, error.line) from None
    except OSError as error:
        raise StartFailed(f"its code cannot be kept: {error}", home.shown(recipe.snapshot.origin)) from None
