"""The container's side of the fork servers, which make hosts and tell of their ends."""

import logging
import socket
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import FileIO
from typing import Protocol

import msgspec

from ...model import messages as m
from ...model.home import Home
from ...model.text import cause_of_exit
from ..channel import Channel
from ..tasks import on_exit
from .process import ServerProcess, libraries_stamp

_decode = msgspec.msgpack.Decoder(m.HostForked | m.HostExited).decode
_log = logging.getLogger("container")


class Forked(Protocol):
    def born(self, pid: int) -> None: ...
    def died(self, cause: str) -> None: ...


class ForkServers:
    """Profiles with the same `env` share one, as an environment is fixed when a program starts."""

    def __init__(self, home: Home, first: ServerProcess | None) -> None:
        self._home = home
        self._by_env = {frozenset[tuple[str, str]](): _ForkServer(first, self._tidy)} if first else {}
        self._latest = frozenset[tuple[str, str]]()

    def fork(self, env: dict[str, str], request: m.ForkHost, files: Sequence[FileIO], host: Forked) -> None:
        """Raises `OSError`. The files are closed once they have been passed on."""
        server = self._by_env.get(key := frozenset(env.items()))
        if server is None or not server.is_usable:
            if server:
                server.retire()
            server = self._by_env[key] = _ForkServer(ServerProcess(self._home, env), self._tidy)
        self._latest = key
        server.fork(request, files, host)

    def _tidy(self) -> None:
        """Of those without hosts only the latest stays, as it is likely to be asked again."""
        for key, server in list(self._by_env.items()):
            if not server.has_hosts and key != self._latest:
                self._by_env.pop(key).retire()


class _ForkServer:
    def __init__(self, process: ServerProcess, on_change: Callable[[], None]) -> None:
        self._process, self._on_change, self._is_retired = process, on_change, False
        self._socket = socket.socket(fileno=process.socket.detach())
        self._messages = Channel(self._socket, self._received, lambda: None)
        self._output = Channel(process.output, self._printed, lambda: None)
        #: Only the first has been sent, so that the socket never fills.
        self._asked: deque[tuple[m.ForkHost, Sequence[FileIO], Forked]] = deque()
        self._hosts: dict[int, Forked] = {}
        on_exit(process.popen).add_done_callback(lambda ended: self._died(ended.result()))

    @property
    def is_usable(self) -> bool:
        return not self._messages.closed and self._process.libraries == libraries_stamp()

    @property
    def has_hosts(self) -> bool:
        return bool(self._asked or self._hosts)

    def fork(self, request: m.ForkHost, files: Sequence[FileIO], host: Forked) -> None:
        self._asked.append((request, files, host))
        if len(self._asked) == 1:
            self._send_next()

    def _send_next(self) -> None:
        request, files, _ = self._asked[0]
        with suppress(OSError):  # It has died, and `_died` will say so.
            socket.send_fds(self._socket, [m.frame(request)], [file.fileno() for file in files])

    def _received(self) -> None:
        for message in map(_decode, m.unframe(self._messages.received)):
            if isinstance(message, m.HostExited):
                self._hosts.pop(message.pid).died(cause_of_exit(message.code))
            else:
                self._answer(message.pid, f"could not be forked ({message.error})")
                if self._asked:
                    self._send_next()
        if self._is_retired:
            self.retire()
        self._on_change()

    def _answer(self, pid: int, failure: str) -> None:
        _, files, host = self._asked.popleft()
        for file in files:
            file.close()
        if pid:
            self._hosts[pid] = host
            host.born(pid)
        else:
            host.died(failure)

    def _printed(self) -> None:
        _log.warning("Fork server: %s", self._output.received.decode(errors="replace").rstrip())
        self._output.received.clear()

    def retire(self) -> None:
        """It ends with its last host."""
        self._is_retired = True
        if not self.has_hosts:
            self._messages.close()

    def _died(self, code: int) -> None:
        """Nobody could tell of its hosts' ends any more, so they end with it."""
        self._messages.read_to_end()
        self._output.read_to_end()
        self._process.lifeline.close()
        cause = f"ended with its fork server, which {cause_of_exit(code)}"
        while self._asked:
            self._answer(0, cause)
        while self._hosts:
            self._hosts.popitem()[1].died(cause)
