"""Finding processes by their marks or their ancestors, and ending them. Every call here blocks."""

import os
import signal
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from time import monotonic, sleep
from typing import NamedTuple

import psutil

from ..model.environment import RUN_VARIABLE

_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1
_CHILDREN_KEPT_FOR = 0.25
_reading_children = threading.Lock()


class Entry(NamedTuple):
    process: psutil.Process
    parent: int
    mark: str | None


class ProcessTable:
    """The machine's live processes, but for this one. A zombie has ended, and is left out."""

    def __init__(self) -> None:
        self.read_at = monotonic()
        self.entries: dict[int, Entry] = {}
        self.children: dict[int, list[int]] = {}
        self.marked: dict[str | None, list[int]] = {}
        for pid in psutil.pids():
            if pid not in (0, os.getpid()) and (entry := _read_entry(pid)):
                self.entries[pid] = entry
                self.children.setdefault(entry.parent, []).append(pid)
                self.marked.setdefault(entry.mark, []).append(pid)

    def with_descendants(self, pids: Iterable[int]) -> list[psutil.Process]:
        """Parents come before their children."""
        wanted = {pid for pid in pids if pid in self.entries}
        found = [pid for pid in wanted if self.entries[pid].parent not in wanted]
        seen = set(found)
        for pid in found:
            fresh = [child for child in self.children.get(pid, ()) if child not in seen]
            seen.update(fresh)
            found += fresh
        return [self.entries[pid].process for pid in found]


def _has_ended(process: psutil.Process) -> bool:
    """A process shows as a zombie once its first thread has ended, though others may go on."""
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and not _has_ended(process)
    return False


def session_members(sessions: Collection[int]) -> list[psutil.Process]:
    """The live processes of these sessions. This costs far less than a `ProcessTable`."""
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid and os.getsid(pid) in sessions and is_alive(process := psutil.Process(pid)):
                members.append(process)
    return members


def _read_entry(pid: int) -> Entry | None:
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            if _has_ended(process):
                return None
            parent = process.ppid()
    except psutil.Error:
        return None
    with suppress(psutil.Error, OSError):  # Another user's environment cannot be read.
        return Entry(process, parent, process.environ().get(RUN_VARIABLE))
    return Entry(process, parent, None)


class _SharedReader:
    """Threads that ask at once share one reading, so that stopping many runs costs little more than one."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._changed, self._is_reading = threading.Condition(), False
        self._latest: ProcessTable | None = None

    def read(self) -> ProcessTable:
        asked_at = monotonic()
        with self._changed:
            while self._latest is None or self._latest.read_at < asked_at:
                if not self._is_reading:
                    self._is_reading = True
                    break
                self._changed.wait()
            else:
                return self._latest
        try:
            self._latest = table = ProcessTable()
            return table
        finally:
            with self._changed:
                self._is_reading = False
                self._changed.notify_all()


read_table = _SharedReader().read


class ProcessTree:
    """The processes that bear one of `marks` or are among `roots`, and all that descend from those.

    A process that has once been found stays a member when its parent ends. Any thread may call any method.
    """

    def __init__(self, marks: Iterable[str] = (), roots: Iterable[int] = ()) -> None:
        self._marks = list(marks)
        self._lock = threading.Lock()
        #: These objects know their start times, so a pid that is used again is not mistaken for a member.
        self._members: list[psutil.Process] = []
        #: Those that `ask_to_end` has signalled.
        self.asked: list[psutil.Process] = []
        self.add_roots(roots)

    def add_roots(self, pids: Iterable[int]) -> None:
        with self._lock:
            for pid in pids:
                with suppress(psutil.Error):
                    self._members.append(psutil.Process(pid))

    def find(self) -> list[psutil.Process]:
        """The members that are alive now."""
        with self._lock:
            return self._find(read_table())

    def _find(self, table: ProcessTable) -> list[psutil.Process]:
        marked = [pid for mark in self._marks for pid in table.marked.get(mark, ())]
        self._members = table.with_descendants(marked + _pids_of_living(self._members, table))
        return self._members[:]

    def ask_to_end(self, number: int = signal.SIGTERM) -> None:
        """Signal each member once. What a member starts after its signal is its clean-up, and is spared."""
        with self._lock:
            table = read_table()
            spared = set(table.with_descendants(_pids_of_living(self.asked, table)))
            fresh = [process for process in self._find(table) if process not in spared]
            self.asked += fresh
            _send(fresh, number)
            _send(fresh, signal.SIGCONT)  # A suspended process would never act on the signal.

    def end(self, grace: float, number: int = signal.SIGTERM) -> None:
        """Signal the members, and kill those that outlast the grace. Returns once all are gone."""
        self.ask_to_end(number)
        self._wait_until_gone(kill_at=monotonic() + grace)

    def kill(self) -> None:
        """Returns once all are gone."""
        self._wait_until_gone(kill_at=0)

    def _wait_until_gone(self, kill_at: float) -> None:
        # One empty reading proves too little: a mark cannot be read while its process is in `exec`.
        empty_readings, pause = 0, _FIRST_PAUSE
        while True:
            alive = self.find()
            empty_readings = 0 if alive else empty_readings + 1
            if empty_readings == 2:
                return
            if monotonic() >= kill_at:
                _send(alive, signal.SIGKILL)
            pause = min(pause * 2, _LONGEST_PAUSE) if alive else _FIRST_PAUSE
            sleep(pause)


def _pids_of_living(processes: Iterable[psutil.Process], table: ProcessTable) -> list[int]:
    return [
        each.pid for each in processes if (entry := table.entries.get(each.pid)) and entry.process == each
    ]


def _send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


@lru_cache(maxsize=1)
def _children_by_parent(period: float) -> dict[int | None, list[psutil.Process]]:
    """Callers in the same period share one reading, which goes through all of the machine's processes."""
    children: dict[int | None, list[psutil.Process]] = {}
    for process in psutil.process_iter(["ppid"]):
        children.setdefault(process.info["ppid"], []).append(process)
    return children


def _sum_over_living(processes: Iterable[psutil.Process], size: Callable[[psutil.Process], int]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += size(process)
    return total


def memory_over(pid: int, most: int, with_descendants: bool) -> int | None:
    """The bytes that a process does not share with others, if those are more than `most`."""
    try:
        tree = [psutil.Process(pid)]
    except psutil.Error:
        return None
    if with_descendants:
        with _reading_children:
            children = _children_by_parent(monotonic() // _CHILDREN_KEPT_FOR)
        for process in tree:
            tree += [child for child in children.get(process.pid, ()) if child.pid != pid]
    # The first sum is quick to read, and is never the smaller.
    if _sum_over_living(tree, lambda each: each.memory_info().rss) <= most:
        return None
    used = _sum_over_living(tree, lambda each: each.memory_full_info().uss)
    return used if used > most else None
