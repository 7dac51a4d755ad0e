"""Where the container is, and the one place where the client opens a connection to it."""

import os
from _socket import socket
from collections.abc import Iterable
from contextlib import closing
from functools import cached_property
from typing import Any

from ..model.context import current_run
from ..model.errors import InvalidInput, Unavailable
from ..model.home import Home
from ..model.remote import remote_url
from ..model.tokens import label_of
from ..system.marks import marked_job
from ..system.users import user_name
from . import wire

#: A busy container can be this slow to answer, so no patience, however short, takes it for frozen sooner.
_SHORTEST_SILENCE = 2.0
_LONGEST_SILENCE = 86400.0


class Endpoint:
    """A container on this machine, known by its home."""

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

    def user(self) -> str:
        """Who this is to the container, for a request that is left in its inbox."""
        return user_name(os.geteuid())

    def __str__(self) -> str:
        return f"The container in {self.home.root}"

    def open(self) -> socket:
        """A socket that is ready for requests. Raises `wire.NotRunning` where trying again may help."""
        return wire.open_socket(self.home, self.ping_after)

    def check_alive(self, silent: socket, timeout: float) -> None:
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

    def heed(self, replies: Iterable[dict[str, Any]], sock: socket) -> None:
        """Raises `ConnectionError` where another node may serve what this one has refused."""

    def given_up(self, why: Exception) -> Unavailable:
        """For an outage that has outlasted the patience. `why` is the latest failure."""
        return Unavailable(
            f"{self} has stopped, and was not back within {self.patience:g} s. Start it with: tasklets start"
        )


class RemoteEndpoint(Endpoint):
    """The nodes at a `tasklets://` address."""

    def __init__(self, url: str, token: str | None, patience: float) -> None:
        from .remote import Nodes

        super().__init__(None, patience)
        self._url, self._nodes = url, Nodes(url, token)
        self.ping_after = min(self.ping_after, Nodes.ANSWERS_WITHIN)

    def caller(self) -> None:
        return None

    def user(self) -> str:
        return label_of(self._nodes.token_name)

    def __str__(self) -> str:
        return f"The container at {self._url}"

    def open(self) -> socket:
        return self._nodes.open()

    def check_alive(self, silent: socket, timeout: float) -> None:
        self._nodes.check_alive(silent)

    def heed(self, replies: Iterable[dict[str, Any]], sock: socket) -> None:
        if any("error" in reply and "try_another_node" in reply["error"]["data"] for reply in replies):
            self._nodes.leave_if_another_is_healthy(sock)

    def given_up(self, why: Exception) -> Unavailable:
        return Unavailable(f"{self} was not back within {self.patience:g} s. {why}".strip())


def endpoint_for(given: str | os.PathLike[str] | None, token: str | None, patience: float) -> Endpoint:
    if url := remote_url(given):
        return RemoteEndpoint(url, token, patience)
    if token is not None:  # The socket in a home would ignore it, and allow everything.
        raise InvalidInput("A token needs an address such as tasklets://HOST:PORT, given or in TASKLETS_URL")
    return Endpoint(given, patience)
