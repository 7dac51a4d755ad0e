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
_HEADER, _ENDINGS, _LOG = 64, 28 * 1024 - 64, 4 * 1024
PAGE_SIZE = _HEADER + _ENDINGS + _LOG
SIZE = PAGE_SIZE * (PAGES + 1)  # A sparse file: only pages in use take memory.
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
    """One slot's part. Only the host writes it."""

    def __init__(self, memory: memoryview) -> None:
        self._whole, self._real = memory[:_HEADER].cast("q"), memory[:_HEADER].cast("d")
        self._endings, self._log = memory[_HEADER:-_LOG], memory[-_LOG:]

    def open(self, assignment: int, thread: int, native_thread: int) -> None:
        whole = self._whole
        whole[_JOB] = whole[_ENDINGS_USED] = 0
        whole[_THREAD], whole[_NATIVE_THREAD], whole[_ASSIGNMENT] = thread, native_thread, assignment

    def start(self, job: int, since: float) -> None:
        self._real[_SINCE] = since
        self._whole[_JOB] = job

    def rest(self) -> None:
        self._whole[_JOB] = 0

    def entry(self) -> Entry:
        whole = self._whole
        # The job is read first: a newer `since` with an older job errs towards letting a run live.
        return Entry(
            whole[_ASSIGNMENT], whole[_JOB], self._real[_SINCE], whole[_THREAD], whole[_NATIVE_THREAD]
        )

    # Endings that have not been sent

    def keep(self, ending: Ending, logs: list[LogChunk]) -> bool:
        """False where it does not fit, so that the caller must send it now."""
        data, used = pack((ending, logs)), self._whole[_ENDINGS_USED]
        end = used + 2 + len(data)
        if end > _ENDINGS:
            return False
        self._endings[used:end] = len(data).to_bytes(2) + data
        self._whole[_ENDINGS_USED] = end
        return True

    def forget_endings(self) -> None:
        self._whole[_ENDINGS_USED] = 0

    def endings(self) -> Iterator[tuple[Ending, list[LogChunk]]]:
        at = 0
        while at < self._whole[_ENDINGS_USED]:
            start, at = at + 2, at + 2 + int.from_bytes(self._endings[at : at + 2])
            yield _read_ending(self._endings[start:at])

    # The end of the current run's log, in a ring

    def note(self, data: bytes) -> None:
        written, size = self._whole[_LOG_WRITTEN], len(data)
        self._whole[_LOG_WRITTEN] = written + size
        if (at := written % _LOG) + size <= _LOG:
            self._log[at : at + size] = data
            return
        data, at = data[-_LOG:], (written + max(size - _LOG, 0)) % _LOG
        first, rest = data[: _LOG - at], data[_LOG - at :]
        self._log[at : at + len(first)], self._log[: len(rest)] = first, rest

    @property
    def noted(self) -> int:
        return self._whole[_LOG_WRITTEN]

    def mark_sent(self, noted: int) -> None:
        self._whole[_LOG_SENT] = noted

    def unsent_log(self) -> str:
        unsent, at = self.noted - self._whole[_LOG_SENT], self.noted % _LOG
        if unsent <= 0:
            return ""
        text = (bytes(self._log[at:]) + bytes(self._log[:at]))[-unsent:].decode(errors="replace")
        # The line whose start was overwritten may begin inside a secret.
        return text if unsent <= _LOG else "[...]\n" + text.partition("\n")[2]


class Journal:
    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, SIZE)  # Either side may be the first to open it.
        self._memory = memoryview(mmap.mmap(descriptor, SIZE))
        self._whole, self._real = self._memory[:_HEADER].cast("q"), self._memory[:_HEADER].cast("d")
        self._pages: list[Page] = []

    def add_page(self) -> Page | None:
        if self._whole[_PAGE_COUNT] >= PAGES:
            return None
        self._whole[_PAGE_COUNT] += 1
        return self.pages()[-1]

    def pages(self) -> list[Page]:
        while len(self._pages) < self._whole[_PAGE_COUNT]:
            start = PAGE_SIZE * (len(self._pages) + 1)
            self._pages.append(Page(self._memory[start : start + PAGE_SIZE]))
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

    @property
    def on_loop(self) -> int:
        """The job whose code the host's event loop is in, or zero."""
        return self._whole[_ON_LOOP]

    @on_loop.setter
    def on_loop(self, job: int) -> None:
        self._whole[_ON_LOOP] = job


def lease_end_in(descriptor: int) -> float:
    """`Journal.lease_ends`, without mapping the file."""
    return memoryview(os.pread(descriptor, _HEADER, 0).ljust(_HEADER, b"\0")).cast("d")[_LEASE_ENDS]
