"""The one list of what a profile's runs must not show: in a container, `check`, `debug` and a sandbox."""

import os

from ..model.secrets import is_secret
from .container import ContainerSettings
from .profile import ProfileSettings

#: A shorter value in the environment is more likely a switch, as in `USE_TOKEN=true`.
_SHORTEST_INHERITED = 8
#: The shell's names for folders, which only look like those of passwords.
_FOLDERS = ("PWD", "OLDPWD")


def secrets_of(container: ContainerSettings, profile: ProfileSettings) -> list[str]:
    """A run inherits this process's environment, so it could print the secrets in that too."""
    inherited = (
        value.encode(errors="replace").decode()
        for name, value in os.environ.items()
        if is_secret(name) and name not in _FOLDERS and len(value) >= _SHORTEST_INHERITED
    )
    return sorted({*profile.secrets, *container.secrets, *inherited})
