"""File system events, reduced to one signal: look again."""

from __future__ import annotations

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum, auto
from pathlib import PurePath
from typing import TYPE_CHECKING

from ...model.home import Home
from .scan import Found
from .sources import NEVER_CODE, list_folder

if TYPE_CHECKING:
    from watchdog.events import FileSystemEvent
    from watchdog.observers.api import BaseObserver, ObservedWatch

#: A path, and whether to watch all that is below it. It may also name a file, or lead through links.
Folder = tuple[str, bool]

_log = logging.getLogger(__name__)
_PLUGIN_SUFFIXES = (".py", ".whl", ".commands.yaml", ".commands.yml")
_SETTINGS_FILES = ("profile.yaml", "tasklets.yaml", "pyproject.toml", "profile.yml", "tasklets.yml")


class Change(Enum):
    """What has happened to a file."""

    #: Some program has written to it, and `CLOSED` will follow. Only Linux tells of that.
    WRITTEN = auto()
    CLOSED = auto()
    #: It was moved away or deleted.
    LEFT = auto()
    OTHER = auto()


_CHANGES = {"closed": Change.CLOSED, "moved": Change.LEFT, "deleted": Change.LEFT}
if sys.platform == "linux":
    _CHANGES["modified"] = Change.WRITTEN


def watched_folders(home: Home, found: Iterable[Found]) -> list[Folder]:
    """`profiles/`, `plugins/`, and the places outside them that links and editable installs lead to."""
    profiles = _subfolders(home.profiles)
    places: set[Folder] = {(profile, True) for profile in profiles}
    for folder in (home.plugins, *profiles):
        # Also those that are broken, and so have no snapshot. Not recursive: a project may hold a .venv.
        for path in filter(os.path.islink, _paths_in(folder)):
            marks = (os.path.join(path, mark) for mark in ("pyproject.toml", "__init__.py"))
            if path.endswith((".py", ".whl", ".yaml")) or any(map(os.path.exists, marks)):
                places.add((path, False))
    for each in found:
        for snapshot in (*each.plugins.values(), *each.extensions):
            folder = snapshot.folder or ""
            places.update((path, False) for path in filter(os.path.islink, snapshot.sources))
            for top in {path[len(folder) + 1 :].partition(os.sep)[0] for path in snapshot.sources}:
                places.add((folder, False) if top.endswith(".py") else (os.path.join(folder, top), True))
    roots, state = (home.profiles, home.plugins), os.path.realpath(home.state)

    def is_covered(path: str) -> bool:
        return any(
            _within(path, root) and os.path.realpath(path) == os.path.realpath(root) + path[len(root) :]
            for root in roots
        )

    return [(root, True) for root in roots] + sorted(
        (path, recursive and not _within(state, real))
        for path, recursive in places
        if not is_covered(path) and not _within(real := os.path.realpath(path), state)
    )


def _paths_in(folder: str) -> list[str]:
    with suppress(OSError):
        return [entry.path for entry in list_folder(folder)]
    return []


def _subfolders(folder: str) -> list[str]:
    return list(filter(os.path.isdir, _paths_in(folder)))


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def _may_be_code(path: str, below: str, is_folder: bool) -> bool:
    """`below` is the part of the path under the watched folder: the home itself may lie in a hidden one."""
    if any(part.startswith(".") or part in NEVER_CODE for part in below.split(os.sep)):
        return False
    name = os.path.basename(path)
    if is_folder or name.endswith(_PLUGIN_SUFFIXES) or name in _SETTINGS_FILES:
        return True
    # A link to a folder is reported as a file, and once it is gone only its name can tell.
    return os.path.isdir(path) or ("." not in name and not os.path.exists(path))


class Watcher:
    """Calls `on_change`, on a thread of its own, when a file that matters changes in a watched folder.

    `matters` is told of each change. Without it, the files that matter are those that discovery reads.
    """

    def __init__(
        self, on_change: Callable[[], None], matters: Callable[[str, Change], bool] | None = None
    ) -> None:
        self._on_change, self._matters = on_change, matters
        self._lock = threading.Lock()
        self._observer: BaseObserver | None = None
        self._closed = False
        #: The real path of each folder that was asked for.
        self._wanted: dict[Folder, str] = {}
        #: The links on the way to them. A deploy swaps one, which gives no event on any real path.
        self._links: set[str] = set()
        #: The watches in force, by real path, with the inode that each was put on.
        self._watches: dict[Folder, tuple[ObservedWatch, int]] = {}
        self._refused: set[Folder] = set()

    def watch(self, folders: Iterable[Folder]) -> None:
        """Replace the set of watched folders. One that is missing is watched from when it appears."""
        with self._lock:
            self._attach(list(folders))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            observer, self._observer = self._observer, None
        if observer:
            observer.stop()
            observer.join()

    def _attach(self, folders: list[Folder], replaced: str | None = None) -> None:
        """`replaced` names a folder whose watches are dead: a recreated one often gets its old inode."""
        if self._closed:
            return
        self._wanted = {folder: os.path.realpath(folder[0]) for folder in folders}
        self._links = {link for path, _ in folders for link in _links_on_the_way(path)}
        needed: set[Folder] | None = None
        # Again until nothing moves: `mkdir -p` may go deeper before a parent's watch is in place.
        while needed != (needed := self._needed()):
            for folder, (watch, inode) in list(self._watches.items()):
                is_dead = inode != _inode(folder[0]) or (replaced and _within(folder[0], replaced))
                if is_dead or folder not in needed:
                    self._started().unschedule(watch)
                    del self._watches[folder]
            replaced = None
            self._refused &= needed
            for folder in sorted(needed - self._watches.keys()):
                if (current := _inode(folder[0])) is not None:
                    self._schedule(folder, current)

    def _needed(self) -> set[Folder]:
        """With each one's parent: a folder's own watch sees neither its creation nor its being moved away."""
        present = {(real, recursive) for (_, recursive), real in self._wanted.items() if os.path.isdir(real)}
        trees = [real for real, recursive in present if recursive]
        holders = {os.path.dirname(link) for link in self._links}
        return (
            present
            | {(_nearest_parent(real), False) for real in self._wanted.values()}
            | {(holder, False) for holder in holders if not any(_within(holder, tree) for tree in trees)}
        )

    def _started(self) -> BaseObserver:
        if self._observer is None:
            from watchdog.observers import Observer

            self._observer = Observer()
            self._observer.start()
        return self._observer

    def _schedule(self, folder: Folder, inode: int) -> None:
        from watchdog import events

        # Named one by one, so that the kernel never wakes us for an open or a read.
        kinds: list[type[FileSystemEvent]] = [
            *(
                events.FileCreatedEvent,
                events.FileDeletedEvent,
                events.FileMovedEvent,
                events.FileModifiedEvent,
            ),
            *(events.DirCreatedEvent, events.DirDeletedEvent, events.DirMovedEvent),
            *(events.FileAttribEvent, events.FileClosedEvent, events.EventsLostEvent),
        ]
        try:
            watch = self._started().schedule(self, folder[0], recursive=folder[1], event_filter=kinds)  # type: ignore[arg-type]
        except OSError as error:
            if folder not in self._refused and not isinstance(error, FileNotFoundError):
                self._refused.add(folder)
                _log.warning("Cannot watch %s, so changes there are noticed late: %s", folder[0], error)
        else:
            self._watches[folder] = watch, inode

    def dispatch(self, event: FileSystemEvent) -> None:
        """Watchdog's entry. An error here would end its thread, and with that all watching."""
        try:
            changed = self._follow(os.fsdecode(event.src_path), event, _CHANGES.get(event.event_type))
            if event.dest_path:  # An atomic save shows the file's name only here.
                changed |= self._follow(os.fsdecode(event.dest_path), event, None)
        except Exception:
            _log.exception("Cannot follow a change to %s", event.src_path)
            changed = True
        if changed:
            self._on_change()

    def _follow(self, path: str, event: FileSystemEvent, change: Change | None) -> bool:
        if path in self._links or any(_within(real, path) for real in self._wanted.values()):
            with self._lock:
                self._attach(list(self._wanted), replaced=path)
            return True
        for (given, recursive), real in self._wanted.items():
            if _within(path, real) and (recursive or os.path.dirname(path) == real):
                below = path[len(real) :].lstrip(os.sep)
                if self._matters is None:
                    if _may_be_code(path, below, event.is_directory):
                        return True
                elif self._matters(os.path.join(given, below), change or Change.OTHER):
                    return True
        return False


def _links_on_the_way(path: str) -> set[str]:
    """The real place of each symbolic link that is followed to reach `path`."""
    links: set[str] = set()
    pending = [PurePath(path)]
    while pending:
        way = pending.pop()
        for step in filter(os.path.islink, (way, *way.parents)):
            if (link := os.path.join(os.path.realpath(step.parent), step.name)) not in links:
                links.add(link)
                with suppress(OSError):
                    pending.append(PurePath(link).parent / os.readlink(link))
    return links


def _inode(folder: str) -> int | None:
    try:
        return os.stat(os.path.join(folder, "")).st_ino
    except OSError:
        return None


def _nearest_parent(path: str) -> str:
    while not os.path.isdir(path := os.path.dirname(path)):
        pass
    return path
