"""Reading a home's profiles from its folders, and hearing of changes to them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from ...config.container import ContainerSettings
from ...config.profile import load_profile_settings
from ...model.errors import LoadError
from ...model.home import Home
from ..discovery.scan import Found, discover, profile_names
from . import builtins
from .profiles import Known, Reading

if TYPE_CHECKING:
    from ..discovery.watcher import Watcher


class ProfileFolders:
    #: Seconds after which the folders are read again, in case a change went unnoticed.
    read_again_after: float | None = 30.0

    def __init__(self, home: Home, settings: ContainerSettings) -> None:
        self._home, self._size_limit = home, settings.limits.settings
        self._watcher: Watcher | None = None

    def watch(self, on_change: Callable[[], None]) -> None:
        from ..discovery.watcher import Watcher

        self._watcher = Watcher(on_change)

    def read(self, known: Mapping[str, Known]) -> dict[str, Reading]:
        if self._watcher:
            from ..discovery.watcher import watched_folders

            self._watcher.watch(watched_folders(self._home, [each.found for each in known.values()]))
        names = {*profile_names(self._home), builtins.PROFILE}
        return {name: self._read_one(name, known.get(name, Known())) for name in names}

    def _read_one(self, name: str, known: Known) -> Reading:
        home, reading = self._home, Reading(known.settings)
        try:
            reading.settings = load_profile_settings(home, name, self._size_limit)
        except LoadError as error:
            reading.error = error
        if reading.settings and (reading.settings.autostart if known.is_wanted is None else known.is_wanted):
            try:
                has_folder = os.path.isdir(home.profile(name))
                reading.found = discover(home, name, reading.settings) if has_folder else Found()
            except LoadError as error:
                reading.error = error
        return reading
