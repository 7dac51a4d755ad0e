"""Requests from any thread, resent across a container's restart."""

import os
import weakref
from _socket import socket
from time import monotonic, sleep
from typing import Any

import msgspec

from ..model.context import current_run
from ..model.encoding import encode
from ..model.errors import Unavailable
from ..model.home import Home
from . import wire

RECONNECT_EVERY = 0.02
#: What a container gets, beyond a wait's own timeout, to say that the time is up.
_SLACK = 5.0
decode_reply = msgspec.json.Decoder().decode
_all_links: "weakref.WeakSet[Link]" = weakref.WeakSet()


def is_hosts_own(home: Home) -> bool:
    """A run's job id means nothing to the container of another home."""
    return os.path.realpath(home.root) == os.path.realpath(os.environ.get("TASKLETS_HOME", "/"))


def request_line(number: int, method: str, parameters: dict[str, Any], for_run: bool) -> bytes:
    run = current_run.get()
    if for_run and run is not None and run.job_id > 0 and not getattr(run, "over", False):
        parameters["caller"] = run.job_id
    body = encode(parameters, "the request")
    return b'{"jsonrpc":"2.0","id":%d,"method":"%b","params":%b}\n' % (number, method.encode(), body)


class Link:
    """One connection with one request in flight, which is what makes a resend safe."""

    def __init__(self, home: Home, patience: float) -> None:
        self._home, self._patience = home, patience
        self._socket: socket | None = None
        self._for_runs = is_hosts_own(home)
        self._sender, self._number = os.urandom(12).hex(), 0
        _all_links.add(self)

    def open(self) -> None:
        self._socket = wire.open_socket(self._home)

    def request(self, method: str, parameters: dict[str, Any]) -> Any:
        """A `timeout` parameter counts from now, however often the request has to be resent."""
        self._number += 1
        parameters["sender"], parameters["number"] = self._sender, self._number
        timeout = parameters.get("timeout")
        deadline = monotonic() + timeout if timeout else None
        give_up = None
        while True:
            try:
                return self._exchange(
                    request_line(self._number, method, parameters, self._for_runs), parameters.get("timeout")
                )
            except (ConnectionError, wire.NotRunning) as error:
                # Patience counts from the start of an outage, not from the start of a long wait.
                now = monotonic()
                give_up = (
                    now + self._patience if isinstance(error, ConnectionError) or not give_up else give_up
                )
                if deadline is not None and (left := deadline - now) <= 0:
                    raise TimeoutError(
                        f"The container in {self._home.root} did not come back in time"
                    ) from None
                if now >= give_up:
                    raise Unavailable(
                        f"The container in {self._home.root} has stopped, and was not back within "
                        f"{self._patience:g} s. Start it with: tasklets start"
                    ) from None
                if deadline is not None:
                    parameters["timeout"] = left
                sleep(RECONNECT_EVERY)

    def _exchange(self, line: bytes, timeout: float | None) -> Any:
        try:
            if self._socket is None:
                self.open()
            assert self._socket is not None
            if timeout or self._socket.gettimeout():
                self._socket.settimeout(min(timeout, 1e8) + _SLACK if timeout else None)
            self._socket.sendall(line)
            reply = decode_reply(wire.read_line(self._socket))
        except BaseException:
            self.close()  # Its reply must not be taken for the next request's.
            raise
        if "error" in reply:
            raise wire.error_from(reply["error"])
        return reply["result"]

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _after_fork(self) -> None:
        self.close()
        self._sender = os.urandom(12).hex()

    __del__ = close


class Links:
    """A thread borrows a connection for each request, so no lock and no reader thread is needed."""

    def __init__(self, home: Home, patience: float) -> None:
        self.home, self.patience = home, patience
        self.closed = False
        self._idle = [Link(home, patience)]
        self._idle[0].open()

    def request(self, method: str, parameters: dict[str, Any]) -> Any:
        if self.closed:
            raise Unavailable("This connection to the container has been closed")
        try:
            link = self._idle.pop()
        except IndexError:
            link = Link(self.home, self.patience)
        try:
            return link.request(method, parameters)
        finally:
            self._idle.append(link)
            if self.closed:
                self.close()

    def close(self) -> None:
        self.closed = True
        while self._idle:
            self._idle.pop().close()


def _after_fork() -> None:
    for link in list(_all_links):
        link._after_fork()


os.register_at_fork(after_in_child=_after_fork)
