"""What `enqueue` leaves for a container, and how it is laid out in a file.

Each producing process appends to a segment file of its own, and holds a lock on it for as long as it may
append. A segment is a line for each entry, followed by the zeros that were written ahead of them.
"""

import os
from contextlib import suppress
from time import time_ns
from typing import NamedTuple
from zlib import crc32

from .disk import give_to_owner
from .errors import Unavailable
from .home import Home
from .text import format_size

#: In the state folder.
FOLDER = "inbox"
SEGMENT_SUFFIX = ".entries"
#: A named pipe beside the segments. A byte in it tells the container to look.
_BELL = "bell"
_TIME_DIGITS = 16


class StoredEntry(NamedTuple):
    #: Entries become jobs in the order of their ids.
    id: str
    #: A JSON object with the parameters of a `submit`.
    data: bytes

    def as_line(self) -> bytes:
        body = b"%b %b\n" % (self.id.encode(), self.data)
        return b"%08x %b" % (crc32(body), body)

    @classmethod
    def from_line(cls, line: bytes) -> "StoredEntry | None":
        """None where the checksum does not fit."""
        checksum, _, body = line.partition(b" ")
        if not body or checksum != b"%08x" % crc32(body):
            return None
        id, _, data = body[:-1].partition(b" ")
        return cls(id.decode(), data)


def inbox_folder(home: Home) -> str:
    return home.in_state(FOLDER)


def new_id() -> str:
    """Unique, and later ones sort later."""
    return f"{time_ns():0{_TIME_DIGITS}x}{os.urandom(6).hex()}"


def time_of(id: str) -> float:
    """When the id was made, by its producer's clock."""
    return int(id[:_TIME_DIGITS], 16) / 1e9


def open_bell(folder: str) -> int:
    """Open for reading and writing, the pipe works whether or not the other side has it open."""
    with suppress(FileExistsError):
        os.mkfifo(os.path.join(folder, _BELL), 0o600)
        give_to_owner(os.path.join(folder, _BELL))
    return os.open(os.path.join(folder, _BELL), os.O_RDWR | os.O_NONBLOCK)


class InboxFull(Unavailable):
    """As many entries wait as `limits.inbox` allows."""


def check_room(used: int, needed: int, limit: int) -> None:
    if used + needed > limit:
        raise InboxFull(
            f"The inbox holds {format_size(used)}, and {format_size(needed)} more would pass the limit of "
            f"{format_size(limit)} (limits.inbox). See what waits there with: tasklets inbox"
        )
