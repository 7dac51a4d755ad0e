"""Wheels: read for their entry points here, and installed as their own requirement."""

import hashlib
import os
import re
from functools import lru_cache, partial

from ...model.errors import LoadError
from ...model.home import Home
from ...model.plugins import Snapshot
from .candidates import Candidate
from .metadata import GROUP, checked_target, listed_entry_points
from .sources import LARGEST_SOURCE, unreadable


def wheel_digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def distribution_of(wheel: str) -> str:
    return os.path.basename(wheel).removesuffix(".whl").partition("-")[0]


def wheel_candidates(home: Home, path: str) -> list[Candidate]:
    file = home.shown(path)
    if not re.fullmatch(r"(?:[\w.+!]+-){4,5}[\w.]+\.whl", os.path.basename(path)):
        raise LoadError("a wheel must keep its built name, such as feeds-1.0-py3-none-any.whl", file)
    try:
        status = os.stat(path)
        digest, entries = _inspect(path, file, (status.st_ino, status.st_size, status.st_ctime_ns))
    except OSError as error:
        raise unreadable(home, path, error) from None

    def snapshot(name: str) -> Snapshot:
        return Snapshot(name, checked_target(entries[name], file), path, requirements=(path,), digest=digest)

    return [Candidate(name, path, partial(snapshot, name), distribution_of(path)) for name in entries]


@lru_cache(maxsize=256)
def _inspect(path: str, file: str, version: tuple[int, int, int]) -> tuple[str, dict[str, str]]:
    """`version` only keys the cache, which spares each scan the hashing of large wheels."""
    import zipfile

    digest, entries = wheel_digest(path), {}
    try:
        with zipfile.ZipFile(path) as wheel:
            for member in wheel.namelist():
                if re.fullmatch(r"[^/]+\.dist-info/entry_points\.txt", member):
                    with wheel.open(member) as listing:
                        entries = listed_entry_points(listing.read(LARGEST_SOURCE))
    except Exception as error:  # A damaged archive raises whatever its decompressor does.
        raise LoadError(f"not a whole wheel ({error}); copy or build it again", file) from None
    if not entries:
        raise LoadError(f"declares no plugin: it has no entry point in the group {GROUP}", file)
    return digest, entries
