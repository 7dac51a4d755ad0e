"""Ties the host's process group to the container's life."""

import fcntl
import os
import signal
import sys
from typing import NoReturn

from ..model.messages import DUMP_SIGNAL


def hold(descriptor: int) -> None:
    """The container holds the pipe's other end and never writes it.

    When that end closes, Linux signals the whole group itself, which works even while a C call holds the
    GIL. Elsewhere the host notices the end of its socket.
    """
    import faulthandler

    os.set_inheritable(descriptor, False)
    if sys.platform == "linux":
        fcntl.fcntl(descriptor, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
    faulthandler.enable(2)
    faulthandler.register(DUMP_SIGNAL, 2)


def end_group() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    os._exit(1)
