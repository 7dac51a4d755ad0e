"""Waits that hold no thread of their own: `await` and callbacks share one connection and one thread."""

import os
import select
import socket
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from itertools import count
from time import monotonic, sleep
from typing import Any

from ..model.errors import Unavailable
from . import wire
from .links import RECONNECT_EVERY, Links, decode_reply, is_hosts_own, request_line

_CLOSED = "The connection to the container was closed during the wait"


class Watcher:
    def __init__(self, links: Links) -> None:
        self._links, self._for_runs = links, is_hosts_own(links.home)
        self.pid = os.getpid()
        self._numbers = count(1)
        self._pending: dict[int, tuple[bytes, Future[Any]]] = {}
        self._unsent = bytearray()
        #: Cancelled waits that the container still serves on this connection.
        self._abandoned = 0
        self._lock = threading.Lock()
        self._bell, self._clapper = socket.socketpair()
        self._clapper.setblocking(False)
        threading.Thread(target=self._serve, name="tasklet waits", daemon=True).start()

    def ask(self, method: str, parameters: dict[str, Any], for_run: bool) -> Future[Any]:
        """Only for requests that change nothing, as they are simply sent again after a restart.

        `for_run` says that the current run, if any, is waiting for the answer.
        """
        future: Future[Any] = Future()
        line = request_line(number := next(self._numbers), method, parameters, for_run and self._for_runs)
        with self._lock:
            self._pending[number] = line, future
            self._unsent += line
        future.add_done_callback(lambda _: self._abandon(number))
        self.ring()
        if self._links.closed:
            self._fail(Unavailable(_CLOSED))
        return future

    def _abandon(self, number: int) -> None:
        with self._lock:
            if self._pending.pop(number, None) is None:
                return
            self._abandoned += 1
        self.ring()

    def ring(self) -> None:
        with suppress(OSError):
            self._clapper.send(b"!")

    def _serve(self) -> None:
        lost_at = monotonic()
        while not self._links.closed:
            try:
                sock = wire.open_socket(self._links.home)
            except Unavailable as error:
                if monotonic() - lost_at > self._links.patience:
                    self._fail(error)
                    self._bell.recv(4096)
                    lost_at = monotonic()
                sleep(RECONNECT_EVERY)
                continue
            with suppress(ConnectionError):
                self._exchange(sock)
            sock.close()
            lost_at = monotonic()
        self._fail(Unavailable(_CLOSED))
        self._bell.close()
        self._clapper.close()

    def _exchange(self, sock: Any) -> None:
        sock.setblocking(False)
        with self._lock:
            self._unsent = bytearray(b"".join(line for line, _ in self._pending.values()))
            self._abandoned = 0
        received, poller = bytearray(), select.poll()
        poller.register(self._bell, select.POLLIN)
        # Only a new connection makes the container forget a wait. It costs a resend of all the others.
        while not self._links.closed and self._abandoned <= len(self._pending) // 8:
            poller.register(sock, select.POLLIN | (select.POLLOUT if self._unsent else 0))
            for descriptor, events in poller.poll():
                if descriptor == self._bell.fileno():
                    self._bell.recv(4096)
                elif events == select.POLLOUT:
                    with self._lock:
                        del self._unsent[: sock.send(self._unsent)]
                elif data := sock.recv(1 << 16):
                    received += data
                    if b"\n" in data:
                        *lines, received = received.split(b"\n")
                        for line in lines:
                            self._settle(decode_reply(line))
                else:
                    return

    def _settle(self, reply: dict[str, Any]) -> None:
        with self._lock:
            if reply["id"] not in self._pending:  # Cancelled, or failed by a close.
                return
            _, future = self._pending.pop(reply["id"])
        with suppress(InvalidStateError):
            if "error" in reply:
                future.set_exception(wire.error_from(reply["error"]))
            else:
                future.set_result(reply["result"])

    def _fail(self, error: Exception) -> None:
        with self._lock:
            pending, self._pending = self._pending, {}
        for _, future in pending.values():
            with suppress(InvalidStateError):
                future.set_exception(error)
