"""Appending entries to this process's segment file."""

import fcntl
import os
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO

from ...model.disk import give_to_owner, sync_path
from ...model.errors import Unavailable
from ...model.home import Home
from ...model.inbox import SEGMENT_SUFFIX, StoredEntry, check_room, inbox_folder, new_id, open_bell

#: Each of a process's segments is larger than its last, so that a script that enqueues once wastes little.
_SMALLEST, _LARGEST = 4 << 10, 1 << 20
_sync = getattr(os, "fdatasync", os.fsync)
_all_segments: "weakref.WeakSet[_Segment]" = weakref.WeakSet()


class InboxFiles:
    def __init__(self, home: Home, limit: int) -> None:
        self._home, self._folder, self._limit = home, inbox_folder(home), limit
        self._lock = threading.Lock()
        self._segment: _Segment | None = None
        self._next_size = _SMALLEST

    def put(self, entries: Sequence[StoredEntry]) -> None:
        """Returns once they are on disk."""
        data = b"".join(map(StoredEntry.as_line, entries))
        try:
            with self._lock:
                # It is put back only after a whole write, so that nothing ever follows a torn line.
                segment, self._segment = self._segment, None
                if segment is None or not segment.can_take(len(data)):
                    segment = self._new_segment(len(data))
                segment.append(data)
                self._segment = segment
            segment.sync_and_ring()  # Outside the lock, so that threads share their syncs.
        except OSError as error:
            self._segment = None
            raise Unavailable(f"Cannot write to the inbox in {self._folder}: {error.strerror}") from None

    def _new_segment(self, needed: int) -> "_Segment":
        for folder in (self._home.state, self._folder):
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
                give_to_owner(folder)
                sync_path(os.path.dirname(folder))
        used = 0
        for name in os.listdir(self._folder):
            with suppress(FileNotFoundError):
                used += os.path.getsize(os.path.join(self._folder, name))
        check_room(used, needed, self._limit)
        size = max(needed, min(self._next_size, (self._limit - used) // 16))
        self._next_size = min(16 * self._next_size, _LARGEST)
        return _Segment(self._folder, size)


class _Segment:
    """It is closed, and so unlocked, once no thread refers to it."""

    def __init__(self, folder: str, size: int) -> None:
        self._size, self._end = 0, 0
        self._bell = FileIO(open_bell(folder), "w")
        _all_segments.add(self)
        path = os.path.join(folder, new_id())
        self._file = FileIO(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w")
        # It gets its name once it is locked, as the container removes a segment that nobody holds.
        fcntl.flock(self._file, fcntl.LOCK_EX)
        give_to_owner(path)
        self._path = path + SEGMENT_SUFFIX
        os.rename(path, self._path)
        # Overwriting these zeros changes no metadata, which makes each later sync several times quicker.
        self._write(bytes(size), 0)
        sync_path(folder)
        self._size = size

    def can_take(self, size: int) -> bool:
        """Not if it is full, or if someone has removed the state folder."""
        # After a `stat`, Linux would record the exact time of the next write, which slows its sync.
        return self._end + size <= self._size and os.access(self._path, os.F_OK)

    def append(self, data: bytes) -> None:
        self._write(data, self._end)
        self._end += len(data)

    def _write(self, data: bytes, position: int) -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(self._file.fileno(), data[written:], position + written)

    def sync_and_ring(self) -> None:
        _sync(self._file)
        self._bell.write(b"!")  # With the pipe full of rings that nobody has heard, this does nothing.

    def close(self) -> None:
        """The last ring lets the container remove it."""
        self._size = 0
        with suppress(AttributeError, ValueError):  # It was never whole, or is closed already.
            self._file.close()
            self._bell.write(b"!")
            self._bell.close()

    __del__ = close


def _after_fork() -> None:
    """A child would otherwise keep its parent's segments locked."""
    for segment in list(_all_segments):
        segment.close()


os.register_at_fork(after_in_child=_after_fork)
