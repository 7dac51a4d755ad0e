"""Jobs that each get a process of their own."""

import os

from tasklet_container import tasklet


@tasklet(isolated=True)
def noop(n: int) -> int:
    return n


@tasklet(isolated=True)
def pid() -> int:
    return os.getpid()
