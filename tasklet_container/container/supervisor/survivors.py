"""A record of live hosts, so that the next start can end any that outlived a killed container."""

import os
from contextlib import suppress
from time import monotonic, sleep

from ...model.home import Home
from .process import MODULE, kill_tree

FOLDER = "hosts"


def record(home: Home, pid: int) -> None:
    with suppress(OSError):  # A full disk must not keep a host from starting.
        open(home.in_state(FOLDER, str(pid)), "w").close()


def forget(home: Home, pid: int) -> None:
    with suppress(OSError):
        os.remove(home.in_state(FOLDER, str(pid)))


def kill_all(home: Home) -> None:
    """Returns once they are gone. A process that has since got a recorded pid is left alone."""
    for name in os.listdir(home.in_state(FOLDER)):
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
