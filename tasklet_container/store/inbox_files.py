"""Moving entries from producers' segment files into the table `inbox`.

The table `segments` has how far each file has been read. It changes in the transaction that stores the
entries, which is what makes each of them count exactly once.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from time import time
from typing import NamedTuple

from ..model.disk import sync_path
from ..model.inbox import SEGMENT_SUFFIX, StoredEntry, time_of
from .database import Database
from .inbox import MOST_BYTES, MOST_ENTRIES, Waiting


class Collected(NamedTuple):
    size: int
    has_more: bool
    #: Segments that are read to their end, and that no producer holds. They may go after the commit.
    spent: list[str]


def segments_in(folder: str) -> list[str]:
    """Oldest first."""
    with suppress(FileNotFoundError):
        return sorted(name for name in os.listdir(folder) if name.endswith(SEGMENT_SUFFIX))
    return []


def collect(db: Database, folder: str) -> Collected:
    began, names = time(), segments_in(folder)
    entries: list[StoredEntry] = []
    moved: dict[str, int] = {}
    spent: list[str] = []
    size = 0
    for name, position in _positions(db, names).items():
        with suppress(FileNotFoundError), open(os.path.join(folder, name), "rb") as file:
            is_held = _is_held(file)
            for entry, end in _read(file, name, position, is_held):
                if len(entries) >= MOST_ENTRIES or size >= MOST_BYTES:
                    _store(db, entries, moved)
                    return Collected(size, True, spent)
                # An entry from after this pass began may follow one in a segment that it has already read.
                if is_held and began < time_of(entry.id) <= time():
                    break
                entries.append(entry)
                moved[name], size = end, size + len(entry.data)
            if not is_held:
                spent.append(name)
    _store(db, entries, moved)
    return Collected(size, False, spent)


def remove(folder: str, names: list[str]) -> None:
    """Their positions must be kept until this has returned, or a power loss could have them read again."""
    for name in names:
        with suppress(FileNotFoundError):
            os.remove(os.path.join(folder, name))
    sync_path(folder)


def copy(folder: str, target: str) -> bool:
    """Says whether there were any segments."""
    for name in segments_in(folder):
        with suppress(FileNotFoundError):
            shutil.copy(os.path.join(folder, name), target)
    return bool(segments_in(target))


def forget(db: Database, names: list[str]) -> None:
    rows = [(name,) for name in names]
    db.each("gone TEXT", rows, "DELETE FROM segments WHERE name IN [SELECT gone FROM r]")


def waiting(db: Database | None, folder: str) -> Waiting | None:
    """The entries that are still only in the files. `db` is None where there is no store yet."""
    names, count, size, oldest = segments_in(folder), 0, 0, None
    for name, position in (_positions(db, names) if db else dict.fromkeys(names, 0)).items():
        with suppress(FileNotFoundError), open(os.path.join(folder, name), "rb") as file:
            for entry, _ in _read(file, name, position, is_held=False):
                count, size, oldest = count + 1, size + len(entry.data), min(oldest or entry.id, entry.id)
    return Waiting(None, None, count, size, oldest) if oldest else None


def _positions(db: Database, names: list[str]) -> dict[str, int]:
    rows = db.each(
        "wanted TEXT",
        [(name,) for name in names],
        "SELECT name, pos FROM r CROSS JOIN segments WHERE name = wanted",
    )
    return dict.fromkeys(names, 0) | dict(rows)


def _store(db: Database, entries: list[StoredEntry], positions: dict[str, int]) -> None:
    db.each(
        "entry TEXT, body BLOB",
        entries,
        "INSERT INTO inbox (id, job, data) SELECT entry, 0, body FROM r WHERE true ON CONFLICT DO NOTHING",
    )
    db.each(
        "segment TEXT, reached INT",
        list(positions.items()),
        "INSERT INTO segments SELECT * FROM r WHERE true ON CONFLICT (name) DO UPDATE SET pos = excluded.pos",
    )


def _is_held(file: BufferedReader) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _read(file: BufferedReader, name: str, position: int, is_held: bool) -> Iterator[tuple[StoredEntry, int]]:
    """Each entry from the position on, with the position after it."""
    file.seek(position)
    while not (is_held and file.peek(1)[:1] == b"\0"):
        line = file.readline()
        if not line.endswith(b"\n") or (is_held and b"\0" in line):
            return  # It is still being written, or its producer died first and so never acknowledged it.
        position += len(line)
        # A power loss leaves zeros in place of any part that had not been synced.
        _, gap, rest = line.rpartition(b"\0")
        if entry := StoredEntry.from_line(rest):
            yield entry, position
        elif not gap:
            # The disk has changed it since. It goes on to become a failed job, where someone will see it.
            yield StoredEntry(f"{name.removesuffix(SEGMENT_SUFFIX)}-{position}", b"damaged " + line), position
