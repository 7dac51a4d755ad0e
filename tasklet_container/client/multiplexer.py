"""Requests that hold no thread of their own: any number share one connection and one thread."""

import select
import socket
import threading
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from itertools import count
from time import monotonic, sleep
from typing import Any, NamedTuple

from ..model.encoding import decode
from ..model.errors import Unavailable
from . import wire
from .endpoint import Endpoint
from .requests import RECONNECT_EVERY, Request, new_sender

#: The container stops reading a connection at 10,000 open requests, abandoned ones included.
_MOST_PENDING = 8000
_CHUNK = 1 << 16


class _Pending(NamedTuple):
    request: Request
    answer: Future[Any]


class Multiplexer:
    def __init__(self, endpoint: Endpoint, for_run: bool) -> None:
        self._endpoint, self._for_run = endpoint, for_run
        self._numbers = count(1)
        self._idle_senders: deque[str] = deque()
        #: By request number. Whoever takes an entry out is the one to settle it.
        self._pending: dict[int, _Pending] = {}
        self._unsent: deque[int] = deque()
        #: Requests that were cancelled, in the order of the news reaching the thread.
        self._cancelled: deque[Request] = deque()
        self._is_closed = self._is_rung = False
        self._bell, self._clapper = socket.socketpair()
        self._clapper.setblocking(False)
        threading.Thread(target=self._serve, name="tasklet client", daemon=True).start()

    @property
    def is_full(self) -> bool:
        return len(self._pending) >= _MOST_PENDING

    def send(self, method: str, parameters: dict[str, Any]) -> Future[Any]:
        """Never blocks. A request whose future is cancelled before it has gone out is never sent."""
        try:
            sender = self._idle_senders.pop()
        except IndexError:
            sender = new_sender()
        caller = self._endpoint.caller() if self._for_run else None
        request = Request(method, parameters, sender, next(self._numbers), caller)
        answer: Future[Any] = Future()
        self._pending[request.number] = _Pending(request, answer)
        answer.add_done_callback(lambda _: self._forget(request))
        self._unsent.append(request.number)
        self._ring()
        if self._is_closed:
            self._fail_as_closed()
        return answer

    def close(self) -> None:
        self._is_closed = True
        self._ring()

    def _forget(self, request: Request) -> None:
        if self._pending.pop(request.number, None):
            self._cancelled.append(request)
            self._ring()

    def _ring(self) -> None:
        if not self._is_rung:
            self._is_rung = True
            with suppress(OSError):
                self._clapper.send(b"!")

    def _hear_bell(self) -> None:
        self._bell.recv(4096)
        self._is_rung = False

    def _serve(self) -> None:
        while not self._is_closed:
            if not self._pending:
                self._hear_bell()
                continue
            try:
                with closing(self._endpoint.open()) as sock:
                    self._exchange(sock)
            except (ConnectionError, wire.NotRunning) as error:
                self._bear_outage(error)
                sleep(RECONNECT_EVERY)
            except Exception as error:
                self._fail_all(error)
            self._queue_resends()
        self._fail_as_closed()
        self._bell.close()
        self._clapper.close()

    def _bear_outage(self, cause: Exception) -> None:
        for number, pending in self._pending.copy().items():
            try:
                pending.request.bear_outage(self._endpoint, cause)
            except (TimeoutError, Unavailable) as error:
                self._settle(number, error=error)

    def _queue_resends(self) -> None:
        self._cancelled.clear()
        self._unsent.clear()
        for number, pending in self._pending.copy().items():
            pending.request.prepare_resend()
            self._unsent.append(number)

    def _exchange(self, sock: Any) -> None:
        """Serve one connection, until it breaks or is better replaced."""
        sock.setblocking(False)
        poller = select.poll()
        poller.register(self._bell, select.POLLIN)
        outgoing, incoming = bytearray(), bytearray()
        #: The requests that have gone out on this connection and are unanswered, and those given up on.
        sent: set[int] = set()
        abandoned: set[int] = set()
        ping_at = 0.0
        while not self._is_closed:
            while self._cancelled:
                if (request := self._cancelled.popleft()).number in sent:
                    if request.method == "claim":  # Left open, it would take a job that nobody works on.
                        return
                    abandoned.add(request.number)
            # Only a new connection makes the container forget a wait. It costs a resend of all the others.
            if len(abandoned) > len(self._pending) // 8:
                return
            if not sent:
                ping_at = monotonic() + self._endpoint.ping_after
            while self._unsent and len(outgoing) < _CHUNK:
                number = self._unsent.popleft()
                if number not in sent and (pending := self._pending.get(number)):
                    sent.add(number)
                    outgoing += pending.request.line
            if outgoing:
                with suppress(BlockingIOError):
                    del outgoing[: sock.send(outgoing)]
            if monotonic() >= ping_at:
                self._endpoint.check_alive(sock, self._endpoint.ping_after)
                ping_at = monotonic() + self._endpoint.ping_after
            poller.register(sock, select.POLLIN | (select.POLLOUT if outgoing or self._unsent else 0))
            for descriptor, events in poller.poll(max(ping_at - monotonic(), 0) * 1000 if sent else None):
                if descriptor == self._bell.fileno():
                    self._hear_bell()
                elif events != select.POLLOUT:
                    self._endpoint.heed(replies := _read_replies(sock, incoming), sock)
                    for reply in replies:
                        sent.discard(reply["id"])
                        abandoned.discard(reply["id"])
                        self._take_reply(reply)
                    ping_at = monotonic() + self._endpoint.ping_after

    def _take_reply(self, reply: dict[str, Any]) -> None:
        error = wire.error_from(reply["error"]) if "error" in reply else None
        number = reply["id"]
        if number is None:  # The container refused a line as too long, without reading its id.
            lengths = {number: len(each.request.line) for number, each in self._pending.copy().items()}
            number = max(lengths, key=lengths.__getitem__, default=0)
        if pending := self._pending.get(number):
            self._idle_senders.append(pending.request.sender)
            self._settle(number, reply.get("result"), error)

    def _settle(self, number: int, result: Any = None, error: BaseException | None = None) -> None:
        if pending := self._pending.pop(number, None):
            with suppress(InvalidStateError):  # It was cancelled at this very moment.
                pending.answer.set_exception(error) if error else pending.answer.set_result(result)

    def _fail_all(self, error: Exception) -> None:
        for number in self._pending.copy():
            self._settle(number, error=error)

    def _fail_as_closed(self) -> None:
        self._fail_all(Unavailable("The connection to the container was closed during the wait"))


def _read_replies(sock: Any, incoming: bytearray) -> list[dict[str, Any]]:
    """The replies that have arrived whole. The start of the next one stays in `incoming`."""
    try:
        data = sock.recv(_CHUNK)
    except BlockingIOError:  # Only a part of a TLS record has come.
        return []
    if not data:
        raise ConnectionResetError
    incoming += data
    if b"\n" not in data:
        return []
    *lines, incoming[:] = incoming.split(b"\n")
    return [decode(line) for line in lines]
