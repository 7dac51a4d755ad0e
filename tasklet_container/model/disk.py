"""Putting files on disk, and into the right hands."""

import os


def sync_path(path: str) -> None:
    """Put a file's content on disk, or the names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def give_to_owner(path: str) -> None:
    """Root may use any home, but the home's owner must be able to read what root leaves there."""
    if os.geteuid() == 0:
        folder = os.stat(os.path.dirname(path))
        os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)
