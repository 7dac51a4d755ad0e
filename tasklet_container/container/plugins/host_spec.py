"""What a plugin's hosts are made from, and how that becomes a version."""

from typing import Any, NamedTuple

from ...config.container import ContainerSettings
from ...config.profile import ProfileSettings
from ...config.secrets import secrets_of
from ...model import messages as m
from ...model.errors import LoadError
from ...model.home import Home
from ...model.plugins import Snapshot
from ..discovery.sources import digest_of
from ..supervisor.lifecycle import StartFailed
from ..supervisor.version import Version


class HostSpec(NamedTuple):
    """All that calls for new hosts when it changes."""

    snapshot: Snapshot
    extensions: list[Snapshot]
    settings: dict[str, Any]
    env: dict[str, str]

    @property
    def has_requirements(self) -> bool:
        return any(each.requirements for each in (self.snapshot, *self.extensions))

    def code_digest(self) -> str:
        """The same for the same code, under any name and on any machine. Empty for a built-in plugin."""
        sources = self.snapshot.sources
        return digest_of(sorted(sources.values())) if sources else self.snapshot.digest


async def make_version(
    home: Home, container: ContainerSettings, profile: str, settings: ProfileSettings, spec: HostSpec
) -> Version:
    """Installs its requirements, if it has any. Raises `StartFailed`."""
    limits, site = container.limits, None
    try:
        if spec.has_requirements:
            from ..discovery.requirements import install

            site = await install(home, [spec.snapshot, *spec.extensions])
        secrets = secrets_of(container, settings)
        setup = m.Load(
            home.root,
            profile,
            spec.settings,
            secrets,
            limits.size,
            limits.depth,
            limits.log,
            mail_server=container.alerts.mail,
        )
        return Version(home, m.Code(spec.snapshot, spec.extensions, site), setup, spec.env)
    except LoadError as error:
        raise StartFailed(error.cause, error.file, error.line) from None
    except OSError as error:
        raise StartFailed(f"its code cannot be kept: {error}", home.shown(spec.snapshot.origin)) from None
