"""A plugin that has been seen, but whose sources are read only if a profile wants it."""

import re
from collections.abc import Callable

from msgspec import Struct

from ...model.errors import LoadError
from ...model.home import Home
from ...model.plugins import PackageSources, Snapshot
from .sources import digest_of


class Candidate(Struct, frozen=True):
    name: str
    path: str
    #: Gives the snapshot, or is the reason why there can be none.
    load: Callable[[], Snapshot] | LoadError
    #: The name of its folder or distribution, which a profile may use in place of its own.
    alias: str | None = None

    def snapshot(self, home: Home) -> Snapshot:
        if isinstance(self.load, LoadError):
            raise self.load
        if not re.fullmatch(r"[^\W_][\w-]{0,99}", self.name):
            cause = f"{self.name[:100]!r} cannot be a plugin's name; use only letters, digits, _ and -"
            raise LoadError(cause, printable(home.shown(self.path)))
        return self.load()


def printable(name: str) -> str:
    """A file's name may hold control characters, or bytes that are not text."""
    return name if name.isprintable() else repr(name)[1:-1]


def source_snapshot(
    name: str,
    target: str,
    origin: str,
    folder: str,
    sources: dict[str, bytes],
    requirements: tuple[str, ...] = (),
    package_sources: PackageSources | None = None,
) -> Snapshot:
    if package_sources == PackageSources():
        package_sources = None
    needs = repr((requirements, package_sources))
    digest = digest_of([target, needs, *(part for source in sources.items() for part in source)])
    return Snapshot(name, target, origin, folder, sources, requirements, digest, package_sources)
