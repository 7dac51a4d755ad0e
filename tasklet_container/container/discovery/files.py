"""Which files `@run_on_file` should run for."""

import glob
import os
import stat
import time
from collections import deque
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from itertools import takewhile
from pathlib import PurePath

from msgspec import Struct

from .watcher import Change

#: How long a file must stay the same, and how long while the program that wrote to it still has it open.
QUIET_FOR, QUIET_WHILE_OPEN = 1.0, 60.0
#: File systems round the times that they record, the coarsest to two seconds.
_ROUNDING = 2.0

#: The watched folder's device and inode, and the device of a file's own folder.
_Place = tuple[int, int, int]


class FileStamp(Struct, frozen=True):
    path: str
    size: int
    mtime_ns: int


class Look(Struct):
    """What has changed since the last look."""

    #: Files that have stopped changing, oldest first.
    settled: list[FileStamp] = []
    #: Paths whose file has left or has just arrived. Whatever ran for such a path before no longer counts.
    forgotten: list[str] = []
    #: Whether some file has yet to settle.
    is_waiting: bool = False


class _Sighting(Struct):
    stamp: FileStamp
    #: A move changes this time of a file, and leaves its stamp as it was.
    ctime_ns: int
    place: _Place | None
    #: When it was first seen with this stamp. None once it has been reported as settled.
    since: float | None


class FileWatch:
    """Follows the files that match a glob pattern. As in a shell, wildcards match no hidden name."""

    def __init__(self, home_root: str, pattern: str) -> None:
        parts = PurePath(os.path.expanduser(pattern)).parts or ("*",)
        fixed = list(takewhile(lambda part: not glob.has_magic(part), parts[:-1]))
        self._rest = parts[len(fixed) :]
        recursive = len(self._rest) > 1 or self._rest == ("**",)
        #: The folder to watch, and whether to watch all that is below it.
        self.folder = os.path.normpath(os.path.join(home_root, *fixed)), recursive
        self._seen: dict[str, _Sighting] = {}
        #: On the wall clock, as files' times are.
        self._last_look = float("inf")
        #: These two are written on the watcher's thread.
        self._departures: deque[str] = deque()
        self._being_written: set[str] = set()

    def notice(self, path: str, change: Change) -> bool:
        """Take note of an event. Returns whether it calls for another look, and errs toward yes."""
        below = path.removeprefix(os.path.join(self.folder[0], ""))
        if below == path:
            return False
        if "/." in f"/{below}" and not any(part.startswith(".") for part in self._rest):
            return False
        if not fnmatchcase(os.path.basename(path), self._rest[-1]):
            return False
        if change is Change.WRITTEN:
            self._being_written.add(path)
        elif change in (Change.CLOSED, Change.LEFT):
            self._being_written.discard(path)
        if change is Change.LEFT:
            self._departures.append(path)
        return True

    def look(self, now: float) -> Look:
        departed = {self._departures.popleft() for _ in range(len(self._departures))}
        recent, self._last_look = self._last_look - _ROUNDING, time.time()
        before, self._seen, look = self._seen, {}, Look()
        place_of = cache(self._place)
        for path, status in self._present():
            stamp, seen = FileStamp(path, status.st_size, status.st_mtime_ns), before.pop(path, None)
            if seen is None:
                # The files of a folder that has been mounted again appear too, but have not been moved.
                has_arrived = status.st_ctime > recent
            else:
                has_arrived = path in departed and status.st_ctime_ns != seen.ctime_ns
            if has_arrived:
                look.forgotten.append(path)
            if seen is None or has_arrived or seen.stamp != stamp:
                seen = _Sighting(stamp, status.st_ctime_ns, place_of(os.path.dirname(path)), now)
            self._seen[path] = seen
            if seen.since is None:
                continue
            if now - seen.since >= (QUIET_WHILE_OPEN if path in self._being_written else QUIET_FOR):
                look.settled.append(stamp)
                seen.since = None
            else:
                look.is_waiting = True
        # An unmounted folder looks empty, and its files must not all run again when it is back.
        look.forgotten += [
            path
            for path, seen in before.items()
            if seen.place and seen.place == place_of(os.path.dirname(path)) and is_gone(path)
        ]
        look.settled.sort(key=lambda stamp: (stamp.mtime_ns, stamp.path))
        return look

    def _present(self) -> Iterator[tuple[str, os.stat_result]]:
        for name in glob.iglob(os.path.join(*self._rest), root_dir=self.folder[0], recursive=True):
            try:
                status = os.stat(path := os.path.join(self.folder[0], name))
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode):
                yield path, status

    def _place(self, folder: str) -> _Place | None:
        """It changes when a file system is mounted or unmounted there, or the watched folder is replaced."""
        while is_gone(folder):
            folder = os.path.dirname(folder)
        try:
            watched = os.stat(self.folder[0])
            return watched.st_dev, watched.st_ino, os.stat(folder).st_dev
        except OSError:
            return None


def is_gone(path: str | bytes) -> bool:
    """False where that cannot be told, as when a folder is unreadable or its server is away."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
