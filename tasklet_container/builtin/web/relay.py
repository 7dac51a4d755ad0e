"""Passing requests on to the container from the event loop, without decoding users' values."""

import asyncio
import socket
from typing import Any

from msgspec import Raw, Struct, json

from tasklet_container import Unavailable

from ...client import wire
from ...client.endpoint import Endpoint

_MOST_IDLE = 64


class _Reply(Struct):
    result: Raw = Raw(b"null")
    error: dict[str, Any] | None = None


_decode = json.Decoder(_Reply).decode


class _Connection(asyncio.Protocol):
    """It has one request in flight at a time, so closing it withdraws that request and no other."""

    reply: asyncio.Future[bytes] | None = None

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        self._parts.append(data)
        if data.endswith(b"\n") and self.reply and not self.reply.done():
            self.reply.set_result(b"".join(self._parts))
            self._parts.clear()

    def connection_lost(self, error: Exception | None) -> None:
        if self.reply and not self.reply.done():
            self.reply.set_exception(Unavailable("The container stopped before it answered"))


class Relay:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._idle: list[_Connection] = []

    async def ask(self, method: str, parameters: dict[str, Any]) -> Raw:
        connection = self._idle.pop() if self._idle else await self._open()
        line = json.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters})
        connection.reply = asyncio.get_running_loop().create_future()
        try:
            if connection.transport.is_closing():
                raise Unavailable("The container is stopping")
            # In JSON a line break can only be white space, which the raw values still hold.
            connection.transport.write(line.replace(b"\n", b" ") + b"\n")
            reply = _decode(await connection.reply)
        except BaseException:
            connection.transport.close()
            raise
        if len(self._idle) < _MOST_IDLE:
            self._idle.append(connection)
        else:
            connection.transport.close()
        if reply.error:
            raise wire.error_from(reply.error)
        return reply.result

    async def _open(self) -> _Connection:
        opened = socket.socket(fileno=(await asyncio.to_thread(self._endpoint.open)).detach())
        return (await asyncio.get_running_loop().create_connection(_Connection, sock=opened))[1]

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.close()
