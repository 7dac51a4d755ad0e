"""The built-in plugins. They live in the profile `system`, which needs no folder."""

from typing import Any

from msgspec import structs

from ...config.container import ContainerSettings
from ...config.profile import ProfileSettings
from ...model.plugins import Snapshot
from .host_spec import HostSpec

PROFILE = "system"
#: These run seldom, so they keep no host in memory.
ON_DEMAND = {"housekeeping"}


def host_specs(container: ContainerSettings, profile: ProfileSettings) -> dict[str, HostSpec]:
    wanted = {
        "housekeeping": {"archive": container.keep.archive},
        "web": structs.asdict(container.web) if container.web else None,
    }
    return {
        name: HostSpec(
            Snapshot(name, f"tasklet_container.builtin.{name}", "built in"),
            [],
            _as_written(settings),
            profile.env,
        )
        for name, settings in wanted.items()
        if settings is not None
    }


def _as_written(settings: dict[str, Any]) -> dict[str, Any]:
    values = settings.items()
    return {
        key: value if isinstance(value, list) else str(value) for key, value in values if value is not None
    }
