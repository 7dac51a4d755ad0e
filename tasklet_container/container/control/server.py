"""Listening: an owner-only Unix socket, and an optional loopback port that needs the token."""

import asyncio
import os
import socket
import struct
import sys
from contextlib import suppress

from ...model.address import at_socket
from ...model.errors import Unavailable
from ...system.users import user_name
from ..commands.call import Served
from .connection import Connection

#: Connections on the port that have yet to show the token. The oldest makes way for a new one.
MOST_STRANGERS = 64


class ControlServer:
    def __init__(self, node: Served) -> None:
        self._node, self._loop = node, asyncio.get_running_loop()
        self._connections: dict[Connection, None] = {}
        self._listeners: list[socket.socket] = []
        home = node.parts.home
        try:
            self._token = _token(home.token)
            if node.parts.settings.control:
                self._listen(socket.create_server(("127.0.0.1", node.parts.settings.control.port)))
                node.control_port = self._listeners[0].getsockname()[1]
            with suppress(FileNotFoundError):
                os.remove(home.socket)
            at_socket(home.socket, (local := socket.socket(socket.AF_UNIX)).bind)
            os.chmod(home.socket, 0o600)
            self._listen(local)
        except OSError as error:
            raise Unavailable(f"Cannot listen for commands: {error}") from None

    def _listen(self, listener: socket.socket) -> None:
        listener.listen(1024)
        listener.setblocking(False)
        self._listeners.append(listener)
        self._watch(listener)

    def _watch(self, listener: socket.socket) -> None:
        if listener.fileno() >= 0:
            self._loop.add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            peer, _ = listener.accept()
        except BlockingIOError:
            return
        except OSError:  # Out of descriptors, most likely: let some close first.
            self._loop.remove_reader(listener)
            self._loop.call_later(0.1, self._watch, listener)
            return
        user = None
        if listener.family != socket.AF_UNIX:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Only a probe tells a client that has gone from one that has stopped sending.
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            strangers = [each for each in self._connections if each.user is None]
            for stranger in strangers[: max(len(strangers) + 1 - MOST_STRANGERS, 0)]:
                stranger.close()
        elif (uid := _peer_uid(peer)) in (0, os.geteuid()):
            user = user_name(uid)
        else:
            peer.close()
            return
        self._connections[Connection(self._node, peer, user, self._token, self._connections.pop)] = None

    async def close(self) -> None:
        for listener in self._listeners:
            self._loop.remove_reader(listener)
            listener.close()
        with suppress(OSError):
            os.remove(self._node.parts.home.socket)
        await asyncio.sleep(0.005)  # Replies to `stop`, and to waits that the last round ended, go out.
        for connection in list(self._connections):
            connection.close()


def _token(path: str) -> str:
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
        if not (token := file.read().strip()):
            file.write(f"{(token := os.urandom(32).hex())}\n")
    return token


def _peer_uid(peer: socket.socket) -> int:
    if sys.platform != "linux":
        return os.geteuid()  # The state folder's mode keeps others out.
    return int(struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1])
