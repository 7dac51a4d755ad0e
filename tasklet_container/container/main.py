"""The container's entry. Most of a start is imports, so a host begins its own before the container's."""

import gc
import resource
from contextlib import suppress

from ..model.home import Home
from .supervisor.process import start_spare


def run(home: Home, echo: bool = True) -> None:
    """Serve until stopped. `echo` copies the log to stderr. Raises `ContainerError` where it cannot start."""
    gc.disable()  # Imports leave no garbage worth looking for.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 16384)), hard))
    spare = start_spare(home)
    from .serving import serve

    serve(home, echo, spare)
