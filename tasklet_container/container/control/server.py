"""Listening: an owner-only Unix socket, and two optional ports that need a token."""

import asyncio
import os
import socket
import struct
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ...config.container import RemoteSettings
from ...model.address import at_socket, listen_on
from ...model.errors import BadToken, Unavailable
from ...model.remote import keep_alive
from ...system.users import user_name
from ..channel import Channel
from ..commands import permissions
from ..commands.call import Served
from ..tasks import keep_going, spawn, within
from .connection import Connection, OpenChannel

#: Connections on the ports that have yet to show a token. Past it, one makes way for each new one.
MOST_STRANGERS = 128
#: Takes a new connection.
Welcome = Callable[[socket.socket, str], None]


class ControlServer:
    def __init__(self, node: Served) -> None:
        self._node, self._loop = node, asyncio.get_running_loop()
        self._connections: set[Connection] = set()
        #: Those that have not signed in, oldest first, with the addresses that they come from.
        self._strangers: dict[Connection, str] = {}
        self._listeners: list[socket.socket] = []
        self._tasks = [spawn(self._end_lapsed_tokens())]
        home, settings = node.parts.home, node.parts.settings
        try:
            self._owners_token = _token(home.token)
            if settings.remote:
                self._open_remote_port(settings.remote)
            if settings.control:
                loopback = self._keep(listen_on("127.0.0.1", settings.control.port))
                node.control_port = loopback.getsockname()[1]
                self._watch(loopback, self._welcome_on_loopback)
            with suppress(FileNotFoundError):
                os.remove(home.socket)
            at_socket(home.socket, (local := socket.socket(socket.AF_UNIX)).bind)
            os.chmod(home.socket, 0o600)
            self._watch(self._keep(local), self._welcome_owner)
        except OSError as error:
            raise Unavailable(f"Cannot listen for commands: {error}") from None

    def _open_remote_port(self, settings: RemoteSettings) -> None:
        """Clients wait in the port's backlog until the store has given the certificate."""
        from ..certificate import own_certificate
        from . import tls

        home = self._node.parts.home
        named = tls.named_context(home, settings)
        listener = self._keep(listen_on(settings.host, settings.port))
        self._node.remote_port = listener.getsockname()[1]

        async def serve() -> None:
            context = tls.serving_context(home, await own_certificate(self._node.parts.store), named)

            def welcome(peer: socket.socket, address: str) -> None:
                # The owner's token opens everything, so it never counts from another machine.
                self._add_stranger(peer, address, partial(tls.TlsChannel, context, peer), None)

            self._watch(listener, welcome)

        self._tasks.append(spawn(keep_going(serve, "opening the remote port")))

    def _keep(self, listener: socket.socket) -> socket.socket:
        listener.listen(1024)
        listener.setblocking(False)
        self._listeners.append(listener)
        return listener

    def _watch(self, listener: socket.socket, welcome: Welcome) -> None:
        if listener.fileno() >= 0:
            self._loop.add_reader(listener, self._accept, listener, welcome)

    def _accept(self, listener: socket.socket, welcome: Welcome) -> None:
        try:
            peer, address = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # Out of descriptors, most likely: let some close first.
            self._loop.remove_reader(listener)
            self._loop.call_later(0.1, self._watch, listener, welcome)
            return
        welcome(peer, address and address[0])

    def _welcome_owner(self, peer: socket.socket, _: str) -> None:
        if (uid := _peer_uid(peer)) in (0, os.geteuid()):
            channel, user = partial(Channel, peer), user_name(uid)
            self._connections.add(Connection(self._node, channel, user, self._owners_token, self._changed))
        else:
            peer.close()

    def _welcome_on_loopback(self, peer: socket.socket, address: str) -> None:
        self._add_stranger(peer, address, partial(Channel, peer), self._owners_token)

    def _add_stranger(
        self, peer: socket.socket, address: str, channel: OpenChannel, owners_token: str | None
    ) -> None:
        keep_alive(peer)
        if len(self._strangers) >= MOST_STRANGERS:
            # A machine that floods the port pushes out its own connections, and not another's.
            [(busiest, _)] = Counter(self._strangers.values()).most_common(1)
            next(each for each, origin in self._strangers.items() if origin == busiest).close()
        connection = Connection(self._node, channel, None, owners_token, self._changed)
        self._connections.add(connection)
        self._strangers[connection] = address

    def _changed(self, connection: Connection) -> None:
        self._strangers.pop(connection, None)
        if connection.is_closed:
            self._connections.discard(connection)

    async def _end_lapsed_tokens(self) -> None:
        """Closes the connections of a token as soon as it expires, or any node revokes it."""
        store = self._node.parts.store
        while True:
            now = store.now()
            ends = (token.expires_at for token in store.switches.tokens.values())
            await within(
                store.switches_changed.next(),
                min((end - now for end in ends if end and end > now), default=None),
            )
            for connection in list(self._connections):
                try:
                    if connection.token_hash:
                        permissions.token_in_force(self._node, connection.token_hash)
                except BadToken:
                    connection.close()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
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
