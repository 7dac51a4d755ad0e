"""The container's entry. Most of a start is imports, so a fork server is begun before the container's own."""

import gc
import os
import resource
from contextlib import suppress

from ..model.home import Home
from ..model.remote import remote_url
from .supervisor.process import start_first_server


def run(home: Home, echo: bool = True) -> None:
    """Serve until stopped. `echo` copies the log to stderr. Raises `ContainerError` where it cannot start."""
    if remote_url(None):  # It is meant for applications. What this container runs must reach it by its home.
        del os.environ["TASKLETS_URL"]
    gc.disable()  # Imports leave no garbage worth looking for.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 16384)), hard))
    first_server = start_first_server(home)
    from .serving import serve

    serve(home, echo, first_server)
