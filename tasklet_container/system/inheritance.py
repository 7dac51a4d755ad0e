"""What a forked process shares with its parent and siblings, and must not."""

import ctypes
import gc
import io
import os
import select
import stat
import sys
from _socket import SOCK_STREAM, socket, socketpair
from collections.abc import Collection
from contextlib import closing, suppress

_PR_SET_CHILD_SUBREAPER = 36
_BUFFERED = frozenset({io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom})
_libc = ctypes.CDLL(None)
_prctl = _libc.prctl if sys.platform == "linux" else None
_inherited_files: list[io.IOBase] = []


def adopt_orphans() -> None:
    """A descendant whose parent has ended stays this process's descendant, and so can be found."""
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def release_free_memory() -> None:
    """glibc keeps freed pages for later, such as those that compiling a plugin took."""
    if trim := getattr(_libc, "malloc_trim", None):
        trim(0)


def find_frozen_files() -> None:
    """For `flush_files`, which does not see what `gc.freeze` has hidden. Call it once."""
    gc.unfreeze()
    _inherited_files.extend(_unfrozen_files())
    gc.freeze()


def flush_files() -> None:
    """A fork would write again what waits in a buffer of Python or C, and `os._exit` would drop it."""
    for file in (sys.stdout, sys.stderr, *_inherited_files, *_unfrozen_files()):
        with suppress(Exception):
            file.flush()
    _libc.fflush(None)


def _unfrozen_files() -> list[io.IOBase]:
    return [each for each in gc.get_objects() if type(each) in _BUFFERED]


def shareable(own: Collection[int]) -> list[int]:
    """The connections and epolls among the open descriptors, but for `own` and the standard three."""
    found = []
    for descriptor in set(map(int, os.listdir("/dev/fd"))).difference(own, range(3)):
        with suppress(OSError):
            if is_connection(descriptor) or _is_epoll(descriptor):
                found.append(descriptor)
    return found


def _is_epoll(descriptor: int) -> bool:
    has_no_kind = not stat.S_IFMT(os.fstat(descriptor).st_mode)
    return has_no_kind and "eventpoll" in os.readlink(f"/proc/self/fd/{descriptor}")


def is_connection(descriptor: int) -> bool:
    """A connected stream. The unnamed pair that an event loop wakes itself with is none."""
    with suppress(OSError):
        if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            with closing(socket(fileno=os.dup(descriptor))) as copy:
                return copy.type == SOCK_STREAM and bool(copy.getpeername())
    return False


def unshare(descriptors: list[int]) -> None:
    """Two processes on one connection would read each other's answers, and on one epoll, each other's events.

    So each inherited connection looks closed by its peer, upon which most libraries open a new one.
    """
    for descriptor in descriptors:
        with suppress(OSError):
            if is_connection(descriptor):
                dead, peer = socketpair()
                with closing(dead), closing(peer):
                    os.dup2(dead.fileno(), descriptor, inheritable=False)
            elif _is_epoll(descriptor):
                _renew_epoll(descriptor)


def _renew_epoll(descriptor: int) -> None:
    with open(f"/proc/self/fdinfo/{descriptor}") as info, select.epoll() as fresh:
        for words in map(str.split, info):
            if words[0] == "tfd:":
                with suppress(OSError):
                    fresh.register(int(words[1]), int(words[3], 16))
        os.dup2(fresh.fileno(), descriptor, inheritable=False)
