"""The mark in the environment of a run's processes. `tell` imports this file, so it stays light.

A mark reads `HOME:JOB:CLAIM`. Children inherit it, so it finds a process that has left its parent, its
group and its session.
"""

import os

from ..model.environment import JOB_VARIABLE, RUN_VARIABLE

#: Every request of a client asks for it, and `os.environ` is slow.
_own_mark = os.environ.get(RUN_VARIABLE)
_home_codes: dict[str, str] = {}
#: The memory that other processes read as this one's last argument, and as its last variables.
_shown: list[memoryview] = []
#: `arg_end`, `env_start` and `env_end` in /proc/self/stat, counting from the field after the program's name.
_ADDRESS_FIELDS = slice(46, 49)
#: The length of a fork server's last argument, in whose place each of its forks puts its own label.
LABEL_LENGTH = 64
_LONGEST_ENTRY = len(f"{RUN_VARIABLE}={0:08x}:{2**63}:{2**63}\0")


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
    for name, value in variables_of(mark).items():
        os.environ[name] = value
    entry, (_, last_variables) = f"{RUN_VARIABLE}={mark}\0".encode(), shown_memory()
    if len(entry) <= len(last_variables):
        last_variables[:] = entry.ljust(len(last_variables), b"\0")


def set_last_argument(label: str) -> None:
    """For a fork of the fork server, so that `ps` tells it from the others."""
    last_argument, _ = shown_memory()
    last_argument[:] = label.encode(errors="replace").ljust(LABEL_LENGTH, b"\0")[: len(last_argument)]


def shown_memory() -> list[memoryview]:
    """Other processes see the memory that held the arguments and the environment when the program began.

    A label and a mark are written over the ends of those. A fork inherits the views. Without Linux's /proc
    they are empty, and a forked process is found only through its parent.
    """
    if not _shown:
        try:
            with open("/proc/self/stat", "rb") as stat:
                arguments_end, start, end = map(int, stat.read().rpartition(b")")[2].split()[_ADDRESS_FIELDS])
        except OSError:
            arguments_end = start = end = 0
        last_argument = _memory_at(arguments_end - 1 - LABEL_LENGTH, LABEL_LENGTH if arguments_end else 0)
        _shown.extend([last_argument, _vacate_last_variables(_memory_at(start, end - start))])
    return _shown


def _memory_at(address: int, size: int) -> memoryview:
    import ctypes

    return (
        memoryview((ctypes.c_char * size).from_address(address)).cast("B")
        if size
        else memoryview(bytearray())
    )


def _vacate_last_variables(environment: memoryview) -> memoryview:
    """Returns room for a mark, once `putenv` has copied the variables that were there."""
    block = bytes(environment)
    start = block[:-_LONGEST_ENTRY].rfind(b"\0") + 1
    for entry in block[start:].split(b"\0"):
        if (name := entry.partition(b"=")[0]) and name in os.environb:
            os.putenv(name, os.environb[name])
    return environment[start:]


def _home_code(home: str) -> str:
    """A checksum stands for the path, so that a mark is short enough to fit in any forked process."""
    if home not in _home_codes:
        from binascii import crc32

        _home_codes[home] = f"{crc32(os.fsencode(os.path.realpath(home))):08x}"
    return _home_codes[home]
