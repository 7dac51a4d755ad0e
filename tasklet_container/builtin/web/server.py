"""The listening socket, and uvicorn on it."""

import asyncio
import errno
import os
import socket
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tasklet_container import Abort

from ...model.address import listen_on
from .reading import ARRIVES_WITHIN

#: How long requests under way get at a stop.
_GRACE = 2
_LARGEST_HEADERS, _HEADERS_WITHIN = 64 * 1024, 10


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = listen_on(host, port)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            cause = f"port {port} on {host} is in use. Stop what holds it, or change web.port"
        else:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
            cause = f"cannot listen on {host}, port {port}: {reason}. Change web.host or web.port"
        raise Abort(f"{cause} in tasklets.yaml") from None
    # Connections inherit it. Without it, an answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Limited(HttpToolsProtocol):
    """uvicorn would let anyone, with no token, send a request's headers for ever."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._header_bytes, self._is_in_headers, self._is_whole = 0, True, False
        self._cut_off: asyncio.TimerHandle | None = self.loop.call_later(_HEADERS_WITHIN, transport.abort)

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data) if self._is_in_headers else 0
        self._is_whole = False
        super().data_received(data)
        if self._header_bytes > _LARGEST_HEADERS:
            self.transport.abort()
        elif not (self._is_whole or self._cut_off):
            # A body has a little longer than the application gives it, so that its sender is told why.
            seconds = _HEADERS_WITHIN if self._is_in_headers else ARRIVES_WITHIN + 5
            self._cut_off = self.loop.call_later(seconds, self.transport.abort)

    def on_headers_complete(self) -> None:
        self._header_bytes, self._is_in_headers = 0, False
        self._stop_clock()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_in_headers = self._is_whole = True
        self._stop_clock()
        super().on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def _stop_clock(self) -> None:
        if self._cut_off:
            self._cut_off.cancel()
            self._cut_off = None


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app, http=_Limited, lifespan="off", ws="none", log_config=None, log_level="error",
            access_log=False, server_header=False, date_header=False, timeout_graceful_shutdown=_GRACE,
        )  # fmt: skip
        super().__init__(config)
        self._stopped = asyncio.Event()

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, however idle."""
        await self._stopped.wait()

    def stop(self) -> None:
        self._stopped.set()
