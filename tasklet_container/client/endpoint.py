"""Where the container is, and the one place where the client opens a connection to it."""

import os
from _socket import socket
from contextlib import closing
from functools import cached_property

from ..model.context import current_run
from ..model.errors import Unavailable
from ..model.home import Home
from ..system.marks import marked_job
from . import wire

#: A busy container can be this slow to answer, so no patience, however short, takes it for frozen sooner.
_SHORTEST_SILENCE = 2.0
_LONGEST_SILENCE = 86400.0


class Endpoint:
    def __init__(self, home: str | os.PathLike[str] | None, patience: float) -> None:
        self._given, self.patience = home, patience
        #: After this long with no reply the client sends a ping, which then has as long again.
        self.ping_after = min(max(patience, _SHORTEST_SILENCE), _LONGEST_SILENCE) / 2

    @cached_property
    def home(self) -> Home:
        """Found on first use, so that a lazy client can be made where there is no home."""
        return Home.find(self._given)

    @cached_property
    def _is_hosts_own(self) -> bool:
        """Whether this process is a host of that container. A run's job id means nothing to any other."""
        return os.path.realpath(self.home.root) == os.path.realpath(os.environ.get("TASKLETS_HOME", "/"))

    def caller(self) -> int | None:
        """The job of that container on whose behalf this code runs, in a host or in a process of the run."""
        if (run := current_run.get()) is None:
            return marked_job(self.home.root)
        is_live = run.job_id > 0 and not getattr(run, "over", False)
        return run.job_id if is_live and self._is_hosts_own else None

    def __str__(self) -> str:
        return f"The container in {self.home.root}"

    def open(self) -> socket:
        """A socket that is ready for requests. Raises `wire.NotRunning` where trying again may help."""
        return wire.open_socket(self.home, self.ping_after)

    def check_alive(self, timeout: float) -> None:
        """Tell a long wait from a frozen container, for which it raises `Unavailable`."""
        try:
            with closing(self.open()) as sock:
                sock.settimeout(timeout)
                sock.sendall(b'{"jsonrpc":"2.0","id":0,"method":"ping"}\n')
                sock.recv(4096)
        except (TimeoutError, wire.NotAccepting):
            raise Unavailable(
                f"{self} has not answered for {2 * self.ping_after:g} s, and may be frozen. "
                "If it recovers, the request may still take effect."
            ) from None
        except (ConnectionError, wire.NotRunning):
            pass  # A container that is stopping takes no new connections, but still serves its old ones.
