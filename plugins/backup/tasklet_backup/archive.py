"""Writing one archive, whole or not at all."""

import os
import stat
import tarfile
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path
from typing import BinaryIO

from tasklet_container import Monitor


def list_entries(folder: Path, exclude: list[str], destination: Path, monitor: Monitor) -> dict[Path, int]:
    """Everything to archive, with its size in bytes. Links are not followed."""
    monitor.begin(f"Listing {folder}")
    entries, unlisted = {folder: 0}, [folder]
    while unlisted:
        parent = unlisted.pop()
        try:
            children = sorted(parent.iterdir())
        except OSError as error:
            if parent == folder:  # An empty archive must not push out a good one.
                raise
            monitor.warn(f"Skipped {parent}: {error.strerror}")
            continue
        for path in children:
            monitor.check()
            monitor.worked()
            names = path.name, str(path.relative_to(folder))
            if path == destination or any(fnmatch(name, pattern) for name in names for pattern in exclude):
                continue
            try:
                status = path.lstat()
            except OSError as error:
                monitor.warn(f"Skipped {path}: {error.strerror}")
                continue
            entries[path] = status.st_size if stat.S_ISREG(status.st_mode) else 0
            if stat.S_ISDIR(status.st_mode):
                unlisted.append(path)
    return entries


def write_archive(archive: Path, folder: Path, entries: dict[Path, int], monitor: Monitor) -> None:
    monitor.begin(f"Archiving {folder}", total=sum(entries.values()))
    partial = archive.with_name(f"{archive.name}.partial")
    try:
        with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            with tarfile.open(archive, "w:gz", fileobj=file, compresslevel=6) as tar:
                for path in entries:
                    monitor.check()
                    _add(tar, path, str(path.relative_to(folder.parent)), monitor)
            file.flush()
            os.fsync(file.fileno())
        monitor.check()
        partial.rename(archive)
    finally:
        partial.unlink(missing_ok=True)


def _add(tar: tarfile.TarFile, path: Path, name: str, monitor: Monitor) -> None:
    monitor.worked(0)
    with ExitStack() as stack:
        try:
            # Opened first: once a file has been described, its hard links are stored as references to it.
            file = stack.enter_context(path.open("rb")) if stat.S_ISREG(path.lstat().st_mode) else None
            info = tar.gettarinfo(path, name)
        except OSError as error:
            monitor.warn(f"Skipped {path}: {error.strerror}")
            return
        if info is not None:  # A socket has no place in an archive.
            tar.addfile(info, _Reader(file, monitor) if file and info.isreg() else None)


class _Reader:
    """Reports progress, and notices a cancel, in the middle of a large file."""

    def __init__(self, file: BinaryIO, monitor: Monitor) -> None:
        self._file, self._monitor, self._shrank = file, monitor, False

    def read(self, size: int = tarfile.BLOCKSIZE, /) -> bytes:
        self._monitor.check()
        data = self._file.read(size)
        if len(data) < size and not self._shrank:
            self._shrank = True
            self._monitor.warn(f"{self._file.name} shrank while it was read; its copy ends in zeros")
        self._monitor.worked(size)
        return data.ljust(size, b"\0")
