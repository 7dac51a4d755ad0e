"""Distributions in the container's own environment.

Their files are read directly: importing `importlib.metadata` costs more than the whole scan.
"""

import os
import sys
from contextlib import suppress
from functools import partial

import msgspec

from ...config.files import read_file
from ...model.home import Home
from ...model.plugins import Snapshot
from .candidates import Candidate, source_snapshot
from .metadata import GROUP, canonical, checked_target, listed_entry_points
from .projects import source_folder
from .sources import LARGEST_SOURCE, collect_sources, digest_of, list_folder


class _FolderInfo(msgspec.Struct):
    editable: bool = False


class _DirectUrl(msgspec.Struct):
    url: str
    dir_info: _FolderInfo


def installed_candidates(home: Home) -> list[Candidate]:
    first: dict[str, str] = {}  # As for imports, an earlier entry of `sys.path` hides a later one.
    for folder in filter(os.path.isabs, sys.path):
        with suppress(OSError):
            for entry in list_folder(folder):
                stem, extension = os.path.splitext(entry.name)
                if extension in (".dist-info", ".egg-info"):
                    first.setdefault(canonical(stem.partition("-")[0]), entry.path)
    return [
        Candidate(name, info, partial(_snapshot, home, info, name, target), distribution)
        for distribution, info in first.items()
        if GROUP.encode() in (listing := _read(info, "entry_points.txt"))
        for name, target in listed_entry_points(listing).items()
    ]


def _read(info: str, name: str) -> bytes:
    try:
        return read_file(os.path.join(info, name), LARGEST_SOURCE)
    except OSError:
        return b""


def _snapshot(home: Home, info: str, name: str, entry: str) -> Snapshot:
    target = checked_target(entry, home.shown(info))
    if (root := _editable_project(info)) and (folder := source_folder(root, target)):
        return source_snapshot(
            name, target, root, folder, collect_sources(home, folder, target.partition(":")[0])
        )
    return Snapshot(
        name, target, info, digest=digest_of([target, info, _read(info, "RECORD"), _read(info, "PKG-INFO")])
    )


def _editable_project(info: str) -> str | None:
    from urllib.parse import unquote, urlsplit

    try:
        direct = msgspec.json.decode(_read(info, "direct_url.json"), type=_DirectUrl)
        return unquote(urlsplit(direct.url).path) if direct.dir_info.editable else None
    except (msgspec.DecodeError, ValueError):
        return None
