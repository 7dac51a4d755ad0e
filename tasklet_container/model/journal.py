"""Memory that a host shares with the container: which job each slot is in, and what it has yet to report.

The container reads it to time runs without the host's help and, after an abrupt death, to tell jobs that
finished from those that were cut off and those that never started.
"""

import mmap
import os
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from .jobs import Ending
from .messages import LogChunk, pack

#: How many assignments a host can have at once.
PAGES = 16384
_FIELDS, _ENDINGS, _LOG = 8, 28 * 1024, 4 * 1024
_HEADER = 8 * _FIELDS
#: The journal's header and all pages' headers lie together, so a slot that keeps nothing takes 64 bytes.
_HEADERS = _HEADER * (PAGES + 64)
SIZE = _HEADERS + (_ENDINGS + _LOG) * (PAGES + 1)  # A sparse file: only the parts in use take memory.
# The fields of a page's header, and of the journal's own.
_ASSIGNMENT, _JOB, _THREAD, _NATIVE_THREAD, _SINCE, _ENDINGS_USED, _LOG_WRITTEN, _LOG_SENT = range(8)
_PAGE_COUNT, _LEASE_ENDS, _RECALLED, _ON_LOOP = range(4)
_read_ending = msgspec.msgpack.Decoder(tuple[Ending, list[LogChunk]]).decode


class Entry(NamedTuple):
    """A run that has begun."""

    assignment: int
    job: int
    #: On the monotonic clock, which all processes share.
    since: float
    #: Its thread as Python and as the system name it. Both are zero for a run in a process of its own.
    thread: int = 0
    native_thread: int = 0


class Page:
    """One slot's part. Only the host writes it.

    It has no views of its own, as thousands of slots would then keep the processor waiting for memory.
    """

    __slots__ = ("_bytes", "_endings", "_header", "_log", "_real", "_whole")

    def __init__(self, journal: "Journal", number: int) -> None:
        self._bytes, self._whole, self._real = journal.views
        # Where its parts begin: the header in fields, and the others in bytes.
        self._header = _FIELDS * (number + 1)
        self._endings = _HEADERS + (_ENDINGS + _LOG) * number
        self._log = self._endings + _ENDINGS

    def open(self, assignment: int, thread: int, native_thread: int) -> None:
        whole, at = self._whole, self._header
        whole[at + _JOB] = whole[at + _ENDINGS_USED] = 0
        whole[at + _THREAD], whole[at + _NATIVE_THREAD] = thread, native_thread
        whole[at + _ASSIGNMENT] = assignment

    def start(self, job: int, since: float) -> None:
        self._real[self._header + _SINCE] = since
        self._whole[self._header + _JOB] = job

    def rest(self) -> None:
        self._whole[self._header + _JOB] = 0

    def entry(self) -> Entry:
        whole, at = self._whole, self._header
        # The job is read first: a newer `since` with an older job errs towards letting a run live.
        assignment, job, since = whole[at + _ASSIGNMENT], whole[at + _JOB], self._real[at + _SINCE]
        return Entry(assignment, job, since, whole[at + _THREAD], whole[at + _NATIVE_THREAD])

    # Endings that have not been sent

    def keep(self, ending: Ending, logs: list[LogChunk]) -> bool:
        """False where it does not fit, so that the caller must send it now."""
        data, field = pack((ending, logs)), self._header + _ENDINGS_USED
        used, size = self._whole[field], len(data)
        if (end := used + 2 + size) > _ENDINGS:
            return False
        self._bytes[self._endings + used : self._endings + end] = size.to_bytes(2) + data
        self._whole[field] = end
        return True

    def forget_endings(self) -> None:
        self._whole[self._header + _ENDINGS_USED] = 0

    def endings(self) -> Iterator[tuple[Ending, list[LogChunk]]]:
        # This reads a copy, since a living host may start the page over meanwhile.
        data = bytes(self._bytes[self._endings : self._endings + self._whole[self._header + _ENDINGS_USED]])
        at = 0
        while at < len(data):
            start, at = at + 2, at + 2 + int.from_bytes(data[at : at + 2])
            yield _read_ending(data[start:at])

    # The end of the current run's log, in a ring

    def note(self, data: bytes) -> None:
        written, size, log = self._whole[self._header + _LOG_WRITTEN], len(data), self._log
        self._whole[self._header + _LOG_WRITTEN] = written + size
        if (at := written % _LOG) + size <= _LOG:
            self._bytes[log + at : log + at + size] = data
            return
        data, at = data[-_LOG:], (written + max(size - _LOG, 0)) % _LOG
        first, rest = data[: _LOG - at], data[_LOG - at :]
        self._bytes[log + at : log + at + len(first)], self._bytes[log : log + len(rest)] = first, rest

    @property
    def noted(self) -> int:
        return self._whole[self._header + _LOG_WRITTEN]

    def mark_sent(self, noted: int) -> None:
        self._whole[self._header + _LOG_SENT] = noted

    def unsent_log(self) -> str:
        unsent, at = self.noted - self._whole[self._header + _LOG_SENT], self.noted % _LOG
        if unsent <= 0:
            return ""
        ring = bytes(self._bytes[self._log : self._log + _LOG])
        text = (ring[at:] + ring[:at])[-unsent:].decode(errors="replace")
        # The line whose start was overwritten may begin inside a secret.
        return text if unsent <= _LOG else "[...]\n" + text.partition("\n")[2]


class Journal:
    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, SIZE)  # Either side may be the first to open it.
        memory = memoryview(mmap.mmap(descriptor, SIZE))
        self._whole, self._real = memory[:_HEADERS].cast("q"), memory[:_HEADERS].cast("d")
        self.views = memory, self._whole, self._real
        #: Its one item is the job whose code the host's event loop is in, or zero. Each callback sets it.
        self.on_loop = self._whole[_ON_LOOP : _ON_LOOP + 1]
        #: It belongs to no slot, and keeps the endings of all runs on the event loop.
        self.loop_page = Page(self, 0)
        self._pages = [self.loop_page]

    def add_page(self) -> Page | None:
        if self._whole[_PAGE_COUNT] >= PAGES:
            return None
        self._whole[_PAGE_COUNT] += 1
        return self.pages()[-1]

    def pages(self) -> list[Page]:
        while len(self._pages) <= self._whole[_PAGE_COUNT]:
            self._pages.append(Page(self, len(self._pages)))
        return self._pages

    def running(self) -> list[Entry]:
        return [entry for page in self.pages() if (entry := page.entry()).job]

    @property
    def lease_ends(self) -> float:
        """When the host must end, because other nodes will take its runs. Zero means never."""
        return self._real[_LEASE_ENDS]

    @lease_ends.setter
    def lease_ends(self, moment: float) -> None:
        self._real[_LEASE_ENDS] = moment

    @property
    def recalled(self) -> int:
        """The host starts no more jobs of assignments up to this id. It looks after each `Page.start`."""
        return self._whole[_RECALLED]

    @recalled.setter
    def recalled(self, assignment: int) -> None:
        self._whole[_RECALLED] = assignment


def lease_end_in(descriptor: int) -> float:
    """`Journal.lease_ends`, without mapping the file."""
    return memoryview(os.pread(descriptor, _HEADER, 0).ljust(_HEADER, b"\0")).cast("d")[_LEASE_ENDS]
