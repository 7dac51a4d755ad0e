"""A record of live hosts, so that the next start can end any that outlived a killed container."""

import os
from contextlib import suppress
from time import monotonic, sleep

from ...model.home import Home
from ...model.messages import STRAYS_GRACE
from ...store import claims
from ...store.database import Database
from ...system.marks import marked_run
from .process import MODULE, kill_tree

FOLDER = "hosts"


def record(home: Home, pid: int) -> None:
    with suppress(OSError):  # A full disk must not keep a host from starting.
        open(home.in_state(FOLDER, str(pid)), "w").close()


def forget(home: Home, pid: int) -> None:
    with suppress(OSError):
        os.remove(home.in_state(FOLDER, str(pid)))


def kill_all(home: Home) -> bool:
    """Returns once they are gone, and whether there were any. A stranger with such a pid is spared."""
    for name in (names := os.listdir(home.in_state(FOLDER))):
        import psutil

        with suppress(psutil.Error, ValueError, OSError):
            process = psutil.Process(int(name))
            recorded = os.stat(home.in_state(FOLDER, name)).st_mtime
            if process.create_time() < recorded + 2 and MODULE in process.cmdline():
                kill_tree(process.pid, with_strays=True)
                deadline = monotonic() + 10
                while process.status() != psutil.STATUS_ZOMBIE and monotonic() < deadline:
                    sleep(0.005)
        os.remove(home.in_state(FOLDER, name))
    return bool(names)


def end_strays(home: Home, db: Database) -> None:
    """End what is left of the runs that were cut off, before their jobs run again.

    A process that a run left on purpose, and that run then succeeded, is spared.
    """
    from ...system.processes import ProcessTree, read_table

    runs = {mark: run for mark in read_table().marked if mark and (run := marked_run(home.root, mark))}
    if runs and (cut_off := claims.not_succeeded(db, set(runs.values()))):
        ProcessTree(mark for mark, run in runs.items() if run in cut_off).end(STRAYS_GRACE)
