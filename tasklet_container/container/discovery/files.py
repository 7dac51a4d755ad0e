"""Which files `@run_on_file` should run for."""

import glob
import os
import stat
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import PurePath

from msgspec import Struct

QUIET_FOR = 1.0


class FileStamp(Struct, frozen=True):
    path: str
    size: int
    mtime_ns: int


class FileWatch:
    """Follows the files that match a glob pattern. As in a shell, wildcards match no hidden name."""

    def __init__(self, home_root: str, pattern: str) -> None:
        parts = PurePath(os.path.expanduser(pattern)).parts or ("*",)
        fixed = list(takewhile(lambda part: not glob.has_magic(part), parts[:-1]))
        self._rest = parts[len(fixed) :]
        recursive = len(self._rest) > 1 or self._rest == ("**",)
        #: The folder to watch, and whether to watch all that is below it.
        self.folder = os.path.normpath(os.path.join(home_root, *fixed)), recursive
        #: When each file present was first seen as it is now; None once it has been reported.
        self._since: dict[FileStamp, float | None] = {}

    def matters(self, path: str) -> bool:
        """Whether a change to this path calls for another look. It errs toward yes."""
        below = path.removeprefix(os.path.join(self.folder[0], ""))
        if below == path:
            return False
        if "/." in f"/{below}" and not any(part.startswith(".") for part in self._rest):
            return False
        return fnmatchcase(os.path.basename(path), self._rest[-1])

    def settled(self, now: float) -> tuple[list[FileStamp], bool]:
        """The files that have newly stopped changing, oldest first, and whether others are yet to."""
        self._since = {stamp: self._since.get(stamp, now) for stamp in self._present()}
        ready = [
            stamp for stamp, since in self._since.items() if since is not None and now - since >= QUIET_FOR
        ]
        self._since.update(dict.fromkeys(ready))
        ready.sort(key=lambda stamp: (stamp.mtime_ns, stamp.path))
        return ready, any(since is not None for since in self._since.values())

    def _present(self) -> list[FileStamp]:
        stamps = []
        for name in glob.iglob(os.path.join(*self._rest), root_dir=self.folder[0], recursive=True):
            path = os.path.join(self.folder[0], name)
            try:
                status = os.stat(path)
                path.encode()  # A name that is not UTF-8 cannot be a job's argument.
            except (OSError, UnicodeError):
                continue
            if stat.S_ISREG(status.st_mode):
                stamps.append(FileStamp(path, status.st_size, status.st_mtime_ns))
        return stamps
