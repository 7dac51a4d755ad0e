"""Retention: keeps the store within what `keep:` in tasklets.yaml allows."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from tasklet_container import Abort, Container, Monitor, hung_after, run_every


@dataclass
class Settings:
    archive: Path | None = None


@run_every(minutes=10)
@hung_after(minutes=10, without_progress=True)
def prune(monitor: Monitor, settings: Settings) -> dict[str, int]:
    """Delete finished jobs past their age or count, in small steps, and give the space back."""
    container, pruned = monitor.container, 0
    monitor.begin("Pruning")
    while ids := container.request("expired"):
        monitor.check()
        if settings.archive:
            ids = _archive(container, ids, settings.archive)
        deleted = container.request("prune", ids=ids)
        pruned += deleted
        monitor.worked(deleted)
    container.request("tidy")
    while container.request("reclaim"):
        monitor.check()
        monitor.status("Giving space back")
    return {"pruned": pruned}


def _archive(container: Container, ids: list[int], folder: Path) -> list[int]:
    """Returns the jobs that are now safe on disk."""
    jobs = container.request("export", ids=ids)
    try:
        _append(jobs, folder.expanduser())
    except OSError as error:
        raise Abort(
            f"Pruning has stopped, as keep.archive ({folder}) cannot be written: {error.strerror}"
        ) from None
    return [job["id"] for job in jobs]


def _append(jobs: list[object], folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / f"jobs-{datetime.now(UTC):%Y-%m-%d}.jsonl"
    with open(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
        size = os.fstat(file.fileno()).st_size
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":  # An earlier write was cut off.
            file.write(b"\n")
        file.write(msgspec.json.Encoder().encode_lines(jobs))
        file.flush()
        os.fsync(file.fileno())
    if not size:  # A new file's name must be on disk too.
        entry = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(entry)
        finally:
            os.close(entry)
