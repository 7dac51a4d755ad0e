"""A connection for blocking requests, which are resent across a container's restart."""

import os
import weakref
from _socket import socket
from time import monotonic, sleep
from typing import Any

from ..model.encoding import decode
from ..model.errors import Unavailable
from . import wire
from .endpoint import Endpoint
from .requests import RECONNECT_EVERY, SLACK, Request, new_sender

_all_links: "weakref.WeakSet[Link]" = weakref.WeakSet()


class Link:
    """It has one request in flight at a time, so it needs no lock and no reader thread."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._socket: socket | None = None
        self._sender, self._number = new_sender(), 0
        _all_links.add(self)

    def open(self) -> socket:
        self._socket = self._endpoint.open()
        return self._socket

    def request(self, method: str, parameters: dict[str, Any]) -> Any:
        self._number += 1
        request = Request(method, parameters, self._sender, self._number, self._endpoint.caller())
        while True:
            try:
                reply = self._exchange(request)
            except (ConnectionError, wire.NotRunning) as error:
                request.bear_outage(self._endpoint, error)
                sleep(RECONNECT_EVERY)
                request.prepare_resend()
                continue
            if "error" in reply:
                raise wire.error_from(reply["error"])
            return reply["result"]

    def _exchange(self, request: Request) -> Any:
        def bear_silence() -> None:
            try:
                self._endpoint.check_alive(sock, self._quiet_time(request))
            except Unavailable:
                self._quiet_time(request)  # A wait whose own time is up raises `TimeoutError` instead.
                raise
            sock.settimeout(self._quiet_time(request))

        try:
            sock = self._socket or self.open()
            if (quiet_time := self._quiet_time(request)) != sock.gettimeout():
                sock.settimeout(quiet_time)
            unsent = memoryview(request.line)
            while unsent:
                try:
                    unsent = unsent[sock.send(unsent) :]
                except TimeoutError:
                    bear_silence()
            self._endpoint.heed([reply := decode(wire.read_line(sock, bear_silence))], sock)
            return reply
        except BaseException:
            self.close()  # Its reply must not be taken for the next request's.
            raise

    def _quiet_time(self, request: Request) -> float:
        """How long the container may now stay silent before the link looks into it."""
        if (left := request.deadline + SLACK - monotonic()) <= 0:
            raise TimeoutError(f"{self._endpoint} did not answer in time") from None
        return min(left, self._endpoint.ping_after)

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _after_fork(self) -> None:
        self.close()
        self._sender = new_sender()

    __del__ = close


def _after_fork() -> None:
    for link in list(_all_links):
        link._after_fork()


os.register_at_fork(after_in_child=_after_fork)
