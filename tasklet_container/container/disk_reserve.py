"""Disk space that is set aside, and handed to the store piece by piece once the disk is full."""

import os
from contextlib import suppress

SIZE, _PIECE = 32 << 20, 1 << 20


def tend_reserve(path: str) -> int | None:
    """Give a piece up or fill the reserve, as free space allows. While it is not whole, returns its size."""
    with suppress(OSError, AttributeError):  # Some file systems, and macOS, cannot set space aside.
        disk = os.statvfs(os.path.dirname(path))
        free, whole = disk.f_bavail * disk.f_frsize, min(SIZE, disk.f_blocks * disk.f_frsize // 8)
        size = os.path.getsize(path) if os.path.exists(path) else 0
        if size and free < _PIECE:
            os.truncate(path, size := max(size - _PIECE, 0))
        elif size < whole and size + free >= 2 * whole:
            with open(path, "ab") as file:
                os.posix_fallocate(file.fileno(), 0, size := whole)
        return size if size < whole else None
    return None
