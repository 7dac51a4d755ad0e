"""Retention: keeps the store within what `keep:` in tasklets.yaml allows."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

import msgspec

from tasklet_container import Abort, Container, Monitor, hung_after, run_every

from ..model.encoding import to_json

#: Finding the expired jobs can read the whole store, so many are listed at once, and deleted in steps.
_LISTED_AT_ONCE, _SMALLEST_STEP = 100_000, 1000


@dataclass
class Settings:
    archive: Path | None = None


@run_every(minutes=10)
@hung_after(minutes=10, without_progress=True)
def prune(monitor: Monitor, settings: Settings) -> dict[str, int]:
    """Delete finished jobs past their age, count or size, in small steps, and give the space back."""
    container, pruned = monitor.container, 0
    monitor.begin("Pruning")
    while True:
        deleted = _prune_expired(monitor, settings)
        pruned += deleted
        container.request("tidy")
        # Under load more jobs are always expiring. A handful of them can wait for the next prune.
        if deleted < _SMALLEST_STEP:
            break
    while container.request("reclaim"):
        monitor.check()
        monitor.status("Giving space back")
    return {"pruned": pruned}


def _prune_expired(monitor: Monitor, settings: Settings) -> int:
    container, listed_at, pruned = monitor.container, monotonic(), 0
    expired = container.request("expired", limit=_LISTED_AT_ONCE)
    # Steps take turns with other work. Larger ones give a prune that is far behind a larger share.
    step = max(len(expired) // 10, _SMALLEST_STEP)
    while ids := expired[:step]:
        monitor.check()
        if settings.archive:
            ids = _archive(container, ids, settings.archive)
        del expired[: len(ids)]
        # A job that has been retried since it was listed has a new result, and must stay.
        deleted = container.request("prune", ids=ids, finished_for=monotonic() - listed_at)
        pruned += deleted
        monitor.worked(deleted)
    return pruned


def _archive(container: Container, ids: list[int], folder: Path) -> list[int]:
    """Returns the first of the ids, as far as their jobs are now safe on disk."""
    jobs = container.request("export", ids=ids)
    if not jobs:  # Someone has deleted them meanwhile.
        return ids
    try:
        _append(jobs, folder.expanduser())
    except OSError as error:
        raise Abort(
            f"Pruning has stopped, as keep.archive ({folder}) cannot be written: {error.strerror}"
        ) from None
    return ids[: ids.index(jobs[-1]["id"]) + 1]


def _append(jobs: list[object], folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / f"jobs-{datetime.now(UTC):%Y-%m-%d}.jsonl"
    with open(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
        size = os.fstat(file.fileno()).st_size
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":  # An earlier write was cut off.
            file.write(b"\n")
        file.write(msgspec.json.Encoder().encode_lines(to_json(jobs)))
        file.flush()
        os.fsync(file.fileno())
    if not size:  # A new file's name must be on disk too.
        entry = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(entry)
        finally:
            os.close(entry)
