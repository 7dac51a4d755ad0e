"""Memory that a host shares with the container: which job each thread is in, and its unsent endings.

The container reads it to time runs without the host's help, and, after an abrupt death, to tell jobs
that finished from the one that was cut off and those that never started.
"""

import mmap
import os
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from .jobs import Ending
from .messages import pack

PAGES = 4096
PAGE_SIZE = 32 * 1024
SIZE = PAGE_SIZE * (PAGES + 1)  # A sparse file: only pages in use take memory.
_HAND_OVER, _JOB, _THREAD, _SINCE, _USED = range(5)
_HEADER = 40
_ending = msgspec.msgpack.Decoder(Ending).decode


class Entry(NamedTuple):
    hand_over: int
    job: int
    thread: int
    #: On the monotonic clock, which all processes share.
    since: float


class Page:
    """One thread's part. Only that thread writes it."""

    def __init__(self, memory: memoryview) -> None:
        self._whole = memory[:_HEADER].cast("q")
        self._real = memory[:_HEADER].cast("d")
        self._endings = memory[_HEADER:]

    def open(self, hand_over: int, thread: int) -> None:
        whole = self._whole
        whole[_JOB], whole[_USED], whole[_THREAD], whole[_HAND_OVER] = 0, 0, thread, hand_over

    def start(self, job: int, since: float) -> None:
        self._real[_SINCE] = since
        self._whole[_JOB] = job

    def keep(self, ending: Ending) -> bool:
        """False where it does not fit, so that the caller must send it now."""
        data, used = pack(ending), self._whole[_USED]
        end = used + 2 + len(data)
        if end > PAGE_SIZE - _HEADER:
            return False
        self._endings[used:end] = len(data).to_bytes(2) + data
        self._whole[_USED] = end
        return True

    def rest(self) -> None:
        self._whole[_JOB] = 0

    def entry(self) -> Entry:
        whole = self._whole
        # The job is read first: a newer `since` with an older job errs towards letting a run live.
        return Entry(whole[_HAND_OVER], whole[_JOB], whole[_THREAD], self._real[_SINCE])

    def forget(self) -> None:
        self._whole[_USED] = 0

    def endings(self) -> Iterator[Ending]:
        at = 0
        while at < self._whole[_USED]:
            start, at = at + 2, at + 2 + int.from_bytes(self._endings[at : at + 2])
            yield _ending(self._endings[start:at])


class Journal:
    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, SIZE)  # Either side may be the first to open it.
        self._memory = memoryview(mmap.mmap(descriptor, SIZE))
        self._count = self._memory[:8].cast("q")
        self._lease = self._memory[8:16].cast("d")
        self._pages: list[Page] = []

    def add_page(self) -> Page:
        self._count[0] += 1
        return self.pages()[-1]

    def pages(self) -> list[Page]:
        while len(self._pages) < self._count[0]:
            start = PAGE_SIZE * (len(self._pages) + 1)
            self._pages.append(Page(self._memory[start : start + PAGE_SIZE]))
        return self._pages

    def running(self) -> list[Entry]:
        return [entry for page in self.pages() if (entry := page.entry()).job]

    @property
    def lease_ends(self) -> float:
        """When the host must end itself, because other nodes will take its runs. Zero means never."""
        return self._lease[0]

    @lease_ends.setter
    def lease_ends(self, moment: float) -> None:
        self._lease[0] = moment
