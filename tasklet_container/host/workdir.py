"""Each run's own working folder and umask.

Linux can give a thread its own pair. Where that is forbidden, as under Docker's default rules, runs that
overlap share one pair, and it is put back when they end. A run that changes neither costs no system call.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

from ..model.context import current_run

_CLONE_FS = 0x200
#: PyDLL keeps the GIL during a call, which here is too short to be worth a switch of threads.
_libc = ctypes.PyDLL(None)
_fchdir, _umask = os.fchdir, os.umask


class _OpenFolder:
    """The current folder, held open, so that it can be entered again after it was moved or deleted."""

    descriptor = -1
    #: Held here, because `os` may be gone by the time that an exiting process collects this object.
    _close = staticmethod(os.close)

    def __init__(self) -> None:
        self.descriptor = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))

    def __del__(self) -> None:
        if self.descriptor >= 0:
            self._close(self.descriptor)


class Workdir(NamedTuple):
    folder: _OpenFolder
    umask: int

    def apply(self) -> None:
        _fchdir(self.folder.descriptor)
        _umask(self.umask)


class _Thread(threading.local):
    #: Whether the thread has a folder and a umask of its own. None until it has asked.
    is_separate: bool | None = None


_thread = _Thread()
_baseline: Workdir
_ever_changed = False
_unshare_is_forbidden = sys.platform != "linux"
#: Where threads cannot be separate: the runs that have changed the shared pair, with the latest last.
_sharing: dict[Any, None] = {}


def install() -> None:
    os.chdir, os.fchdir = _noticing_folder(os.chdir), _noticing_folder(os.fchdir)
    os.supports_fd.add(os.chdir)
    os.umask = _noticing_umask


def set_baseline() -> None:
    """Runs start with what the calling thread has now."""
    global _baseline, _ever_changed
    _umask(mask := _umask(0o077))
    _baseline, _ever_changed = Workdir(_OpenFolder(), mask), False


def prepare_thread(run: Any = None) -> None:
    """Separate the calling thread from the others, and give it the run's pair, or else the baseline."""
    if _thread.is_separate is None:
        _thread.is_separate = _unshare()
    if _thread.is_separate and _ever_changed:
        ((run and run.workdir) or _baseline).apply()


def note_new_thread(run: Any) -> None:
    """A thread shares the pair of the thread that started it, until `leave` parts them."""
    run.workdir = run.workdir or _baseline


def enter(run: Any) -> None:
    """Go on with a run that was left, such as a coroutine between steps. Only if `run.workdir` is set."""
    if run.workdir is not _baseline:
        run.workdir.apply()
        _record(run, run.workdir)


def leave(run: Any) -> None:
    """Undo the run's changes in the calling thread. Only needed if `run.workdir` is set."""
    _sharing.pop(run, None)
    if _thread.is_separate:
        _unshare()
    if run.workdir is not _baseline:
        others = list(_sharing)
        (others[-1].workdir if others else _baseline).apply()


def _record(run: Any, workdir: Workdir) -> None:
    run.workdir = workdir
    if _unshare_is_forbidden and not run.over:
        _sharing.pop(run, None)
        _sharing[run] = None


def _note_change(**changed: Any) -> None:
    global _ever_changed
    _ever_changed = True
    if (run := current_run.get()) is not None:
        _record(run, (run.workdir or _baseline)._replace(**changed))


def _noticing_folder(change: Callable[..., None]) -> Any:
    @wraps(change)
    def change_folder(*args: Any, **kwargs: Any) -> None:
        change(*args, **kwargs)
        _note_change(folder=_OpenFolder())

    return change_folder


@wraps(_umask)
def _noticing_umask(mask: int, /) -> int:
    previous = _umask(mask)
    _note_change(umask=mask)
    return previous


def _unshare() -> bool:
    global _unshare_is_forbidden
    _unshare_is_forbidden = _unshare_is_forbidden or _libc.unshare(_CLONE_FS) != 0
    return not _unshare_is_forbidden
