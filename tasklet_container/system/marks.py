"""The mark in the environment of a run's processes. `tell` imports this file, so it stays light.

A mark reads `HOME:JOB:CLAIM`. Children inherit it, so it finds a process that has left its parent, its
group and its session.
"""

import os

from ..model.environment import JOB_VARIABLE, RUN_VARIABLE

#: Every request of a client asks for it, and `os.environ` is slow.
_own_mark = os.environ.get(RUN_VARIABLE)
_home_codes: dict[str, str] = {}
_known_addresses: list[int] = []
#: `arg_end`, `env_start` and `env_end` in /proc/self/stat, counting from the field after the program's name.
_ADDRESS_FIELDS = slice(46, 49)
#: The length of a fork server's last argument, in whose place each of its forks puts its own label.
LABEL_LENGTH = 64


def run_mark(home: str, job: int, claim: int) -> str:
    return f"{_home_code(home)}:{job}:{claim}"


def variables_of(mark: str) -> dict[str, str]:
    """What to add to the environment of a process that the run starts."""
    return {RUN_VARIABLE: mark, JOB_VARIABLE: mark.split(":")[1]}


def marked_job(home: str) -> int | None:
    """The job whose run started this process, if it is a job of that home."""
    run = marked_run(home, _own_mark) if _own_mark else None
    return run[0] if run else None


def marked_run(home: str, mark: str) -> tuple[int, int] | None:
    """The job and the claim, if the mark is of that home."""
    code, *numbers = mark.split(":")
    if len(numbers) == 2 and all(map(str.isdecimal, numbers)) and code == _home_code(home):
        return int(numbers[0]), int(numbers[1])
    return None


def mark_this_process(mark: str) -> None:
    """For a process that was forked, and so was given no environment of its own."""
    global _own_mark
    _own_mark = mark
    os.environ.update(variables_of(mark))
    _show_to_other_processes(f"{RUN_VARIABLE}={mark}\0".encode())


def _show_to_other_processes(entry: bytes) -> None:
    """Other processes see the memory that held the environment when the program began, never `os.environ`.

    So the entry is written over the last variables there, once `putenv` has copied them elsewhere.
    """
    import ctypes

    _, address, end = _addresses()
    if end - address < len(entry):
        return
    block = ctypes.string_at(address, end - address)
    start = block.rfind(b"\0", 0, len(block) - len(entry)) + 1
    for overwritten in block[start:].split(b"\0"):
        if overwritten and (name := overwritten.partition(b"=")[0]) in os.environb:
            os.putenv(name, os.environb[name])
    ctypes.memmove(address + start, entry.ljust(len(block) - start, b"\0"), len(block) - start)


def set_last_argument(label: str) -> None:
    """For a fork of the fork server, so that `ps` tells it from the others."""
    import ctypes

    if end := _addresses()[0]:
        ctypes.memmove(end - 1 - LABEL_LENGTH, os.fsencode(label).ljust(LABEL_LENGTH, b"\0"), LABEL_LENGTH)


def _addresses() -> list[int]:
    """Where the program's arguments end, and where its environment starts and ends. A fork has the same.

    Without Linux's /proc they are zero, and a forked process is found only through its parent.
    """
    if not _known_addresses:
        try:
            with open("/proc/self/stat", "rb") as stat:
                _known_addresses.extend(map(int, stat.read().rpartition(b")")[2].split()[_ADDRESS_FIELDS]))
        except OSError:
            _known_addresses.extend([0, 0, 0])
    return _known_addresses


def _home_code(home: str) -> str:
    """A checksum stands for the path, so that a mark is short enough to fit in any forked process."""
    if home not in _home_codes:
        from zlib import crc32

        _home_codes[home] = f"{crc32(os.fsencode(os.path.realpath(home))):08x}"
    return _home_codes[home]
