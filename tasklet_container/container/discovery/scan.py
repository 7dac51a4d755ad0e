"""Which profiles a home has, and which plugins a profile has."""

import os
from functools import cached_property

from msgspec import Struct

from ...config.profile import ProfileSettings
from ...model.errors import LoadError, did_you_mean
from ...model.home import Home
from ...model.plugins import Snapshot
from .apps import app_candidates
from .candidates import Candidate, printable
from .folders import candidates_in
from .installed import installed_candidates
from .metadata import canonical
from .sources import list_folder

Claims = dict[str, list[Candidate]]


class Found(Struct):
    plugins: dict[str, Snapshot] = {}
    extensions: list[Snapshot] = []
    #: Plugins and extensions that cannot be loaded. None of them is also in `plugins` or `extensions`.
    broken: dict[str, LoadError] = {}


def profile_names(home: Home) -> list[str]:
    return [
        entry.name
        for entry in list_folder(home.profiles)
        if not entry.name.startswith("_") and entry.name.isprintable() and os.path.isdir(entry.path)
    ]


def discover(home: Home, profile: str, settings: ProfileSettings) -> Found:
    """Raises `LoadError` only where the profile's own folder cannot be listed."""
    places, found = _Places(home, profile, settings), Found()

    def claims_for(names: list[str]) -> Claims:
        claims: Claims = {}
        for name in names:
            try:
                claims |= places.look_up(name)
            except LoadError as error:
                found.broken[name] = error
        return claims

    plugins = _by_name(places.installed if "*" in settings.plugins else [])
    plugins |= claims_for([name for name in settings.plugins if name != "*"]) | _by_name(places.dropped)
    extensions = claims_for(settings.extensions)
    snapshots = {}
    for name, claimants in (extensions | plugins).items():
        try:
            snapshots[name] = _sole(home, claimants).snapshot(home)
            found.broken.pop(name, None)
        except LoadError as error:
            found.broken[printable(name)] = error
    found.plugins = {name: snapshots[name] for name in sorted(plugins) if name in snapshots}
    found.extensions = [snapshots[name] for name in extensions if name in snapshots]
    return found


def _by_name(candidates: list[Candidate]) -> Claims:
    claims: Claims = {}
    for candidate in candidates:
        claims.setdefault(candidate.name, []).append(candidate)
    return claims


def _sole(home: Home, claimants: list[Candidate]) -> Candidate:
    first, *others = claimants
    if others:
        rivals = " and ".join(printable(home.shown(other.path)) for other in others)
        cause = f"the name {first.name!r} is also claimed by {rivals}; remove or rename one"
        raise LoadError(cause, printable(home.shown(first.path)))
    return first


class _Places:
    """Where a name is looked for, nearest first. The further places are read only when needed."""

    def __init__(self, home: Home, profile: str, settings: ProfileSettings) -> None:
        self._home, self._folder = home, home.profile(profile)
        self.dropped = candidates_in(home, self._folder) + app_candidates(home, profile, settings.apps)

    @cached_property
    def shared(self) -> list[Candidate]:
        return candidates_in(self._home, self._home.plugins)

    @cached_property
    def installed(self) -> list[Candidate]:
        return installed_candidates(self._home)

    def look_up(self, name: str) -> Claims:
        claims = _named(name, self.dropped) or _named(name, self.shared) or _named(name, self.installed)
        if claims:
            return claims
        known = [*self.dropped, *self.shared, *self.installed]
        # A project that cannot be read may be the very one that declares the name.
        unread = next((each.load for each in known if isinstance(each.load, LoadError)), None)
        hint = did_you_mean(name, (each.name for each in known)) or (
            f"; perhaps because of {unread}" if unread else ""
        )
        file = self._home.shown(os.path.join(self._folder, "profile.yaml"))
        raise LoadError(f"no plugin named {name!r} is in this profile, in plugins/ or installed{hint}", file)


def _named(name: str, candidates: list[Candidate]) -> Claims:
    return _by_name(
        [each for each in candidates if each.name == name]
        or [each for each in candidates if each.alias and canonical(each.alias) == canonical(name)]
    )
