"""Archives folders, and keeps the last few archives of each."""

import hashlib
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, TypedDict

from tasklet_container import Abort, Monitor, hung_after, run_cron, tasklet

from .archive import list_entries, write_archive

ARCHIVE_NAME = re.compile(r"(.+)-\d{8}T\d{6}\.\d{6}Z\.tar\.gz(\.partial)?", re.DOTALL)


@dataclass
class Settings:
    folders: list[Path] = field(default_factory=list)
    destination: Path = Path("backups")
    keep: int = 7
    exclude: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.keep < 1:
            raise ValueError("keep must be 1 or more")


class Archive(TypedDict):
    path: str
    bytes: int


@tasklet(lock="backup")
@hung_after(minutes=10, without_progress=True)
def create(folder: Annotated[Path, "The folder to archive"], settings: Settings, monitor: Monitor) -> Archive:
    """Archive one folder now, then delete its oldest archives."""
    folder, destination = folder.resolve(), settings.destination.resolve()
    if not folder.is_dir():
        raise Abort(f"{folder} is not a folder")
    if folder == destination:
        raise Abort(f"{folder} is the destination; choose another in the settings")
    destination.mkdir(parents=True, exist_ok=True)
    # The digest keeps two folders of one name from deleting each other's archives.
    series = f"{folder.name or 'root'}-{hashlib.sha256(bytes(folder)).hexdigest()[:8]}"
    for leftover in _in_series(destination, series, ".partial"):  # From a run that was killed.
        leftover.unlink()

    archive = destination / f"{series}-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.tar.gz"
    write_archive(archive, folder, list_entries(folder, settings.exclude, destination, monitor), monitor)
    older = [path for path in _in_series(destination, series, ".gz") if path != archive]
    for path in older[settings.keep - 1 :]:
        path.unlink()
        monitor.log(f"Deleted {path.name}")
    return _describe(archive)


@run_cron("30 2 * * *")
@tasklet(lock="backup")
@hung_after(minutes=10, without_progress=True)
def nightly(settings: Settings, monitor: Monitor) -> list[Archive]:
    """Archive each folder in the settings. One that fails does not stop the others."""
    made, failures = [], []
    for folder in monitor.track(settings.folders, "Archiving folders"):
        try:
            made.append(create(folder, settings, monitor.part(1)))
        except (Abort, OSError) as error:
            failures.append(f"{folder}: {error}" if isinstance(error, OSError) else str(error))
    if failures:
        raise Abort("; ".join(failures), result=made)
    return made


@tasklet
def archives(settings: Settings) -> list[Archive]:
    """List the finished archives."""
    return [_describe(path) for path in sorted(settings.destination.resolve().glob("*.tar.gz"))]


def _in_series(destination: Path, series: str, suffix: str) -> list[Path]:
    """Newest first."""
    named = ((path, ARCHIVE_NAME.fullmatch(path.name)) for path in destination.iterdir())
    return sorted(
        (path for path, match in named if match and match[1] == series and path.suffix == suffix),
        reverse=True,
    )


def _describe(archive: Path) -> Archive:
    return {"path": str(archive), "bytes": archive.stat().st_size}
