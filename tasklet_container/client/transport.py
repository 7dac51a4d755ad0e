"""How a client's requests reach the container."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any, Protocol

from ..model.errors import Unavailable
from .endpoint import Endpoint, RemoteEndpoint
from .link import Link

if TYPE_CHECKING:
    from concurrent.futures import Future

    from .inbox.inbox import Inbox
    from .multiplexer import Multiplexer
    from .session import Session


class Transport(Protocol):
    """All that a client needs of a container. The Sandbox puts its own in place of the sockets."""

    def request(self, method: str, parameters: dict[str, Any]) -> Any:
        """Block until the answer has come."""

    def send(self, method: str, parameters: dict[str, Any], for_run: bool = True) -> Future[Any]:
        """Never blocks. `for_run` is false for a callback's wait, which does not hold up the current run."""

    def session(self) -> Session: ...

    def inbox(self, has_connection: bool) -> Inbox | None:
        """None where `enqueue` is a submit. `has_connection` says that the application has given one."""

    def close(self) -> None: ...


class _OfProcess:
    """What a fork cannot share: threads, and a lock that one of them may have held."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        #: Callbacks have a thread apart, so that a slow one delays no `await`.
        self.multiplexers: dict[bool, list[Multiplexer]] = {True: [], False: []}
        self.session: Session | None = None
        self.inbox: Inbox | None = None


class Sockets:
    """The transport to a real container. A thread borrows a link for each blocking request."""

    def __init__(self, endpoint: Endpoint, lazy: bool) -> None:
        self.endpoint = endpoint
        self._is_closed = False
        self._processes: dict[int, _OfProcess] = {}
        self._idle = [Link(endpoint)]
        if not lazy:
            self._idle[0].open()

    def request(self, method: str, parameters: dict[str, Any]) -> Any:
        self._check_open()
        try:
            link = self._idle.pop()
        except IndexError:
            link = Link(self.endpoint)
        try:
            return link.request(method, parameters)
        finally:
            self._idle.append(link)
            if self._is_closed:
                self.close()

    def send(self, method: str, parameters: dict[str, Any], for_run: bool = True) -> Future[Any]:
        process = self._process()
        with process.lock:
            self._check_open()
            multiplexers = process.multiplexers[for_run]
            chosen = next((each for each in multiplexers if not each.is_full), None)
            if chosen is None:
                from .multiplexer import Multiplexer

                multiplexers.append(chosen := Multiplexer(self.endpoint, for_run))
        return chosen.send(method, parameters)

    def session(self) -> Session:
        """The owner of this process's claims, which may still be opening."""
        from .session import Session

        process = self._process()
        with process.lock:
            self._check_open()
            if process.session is None or process.session.ended.is_set():
                process.session = Session()
                process.session.keep_open(self.endpoint)
            return process.session

    def inbox(self, has_connection: bool) -> Inbox | None:
        self._check_open()
        if isinstance(self.endpoint, RemoteEndpoint) and not has_connection:
            return None
        process = self._process()
        if process.inbox is None:
            from .inbox.inbox import Inbox

            with process.lock:
                process.inbox = process.inbox or Inbox(self.endpoint)
        return process.inbox

    def close(self) -> None:
        self._is_closed = True
        while self._idle:
            self._idle.pop().close()
        process = self._process()
        with process.lock:
            for multiplexer in (*process.multiplexers[True], *process.multiplexers[False]):
                multiplexer.close()
            if process.session:
                process.session.ended.set()
            if process.inbox:
                process.inbox.close()
                process.inbox = None

    __del__ = close

    def _check_open(self) -> None:
        if self._is_closed:
            raise Unavailable("This connection to the container has been closed")

    def _process(self) -> _OfProcess:
        return self._processes.get(os.getpid()) or self._processes.setdefault(os.getpid(), _OfProcess())
