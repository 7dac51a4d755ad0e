"""Well-known libraries whose inherited state would go wrong in a forked run."""

import atexit
import sys
from time import time
from typing import Any


def renew_after_fork() -> None:
    if numpy_random := sys.modules.get("numpy.random"):  # Or every run would draw the same numbers.
        numpy_random.seed()
    if util := sys.modules.get("multiprocessing.util"):
        util.process._children.clear()  # At its end, the run waits for its own children only.
        atexit.register(util._exit_function)
    if sqlalchemy := sys.modules.get("sqlalchemy"):
        _replace_pooled_connections(sqlalchemy)


def _replace_pooled_connections(sqlalchemy: Any) -> None:
    """A pool would hand out an inherited connection, which looks closed, and so fail every run."""
    forked_at = time()

    def on_checkout(connection: object, record: Any, proxy: object) -> None:
        if record.starttime < forked_at:
            raise sqlalchemy.exc.DisconnectionError("the connection was opened before this run's fork")

    sqlalchemy.event.listen(sqlalchemy.pool.QueuePool, "checkout", on_checkout)
