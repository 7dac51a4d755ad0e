"""Reading a file that a user put in place, whatever it turns out to be."""

import os
import stat

from ..model.text import format_size


def read_file(path: str, limit: int) -> bytes:
    """Raises `OSError`, with a `strerror` fit to show, also for a pipe, a device or too many bytes."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a pipe would otherwise wait.
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "Not a regular file")
        if status.st_size > limit:
            raise OSError(0, f"Larger than the limit of {format_size(limit)}")
        with open(descriptor, "rb", closefd=False) as file:
            return file.read()
    finally:
        os.close(descriptor)
