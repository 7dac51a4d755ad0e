"""The listening socket, and uvicorn on it."""

import asyncio
import errno
import os
import socket

import uvicorn
from starlette.types import ASGIApp

from tasklet_container import Abort

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
#: How long requests under way get at a stop.
_GRACE = 2


def listen(host: str, port: int) -> socket.socket:
    host = "0.0.0.0" if host == "*" else host.strip("[]")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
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


def url_of(listener: socket.socket) -> str:
    """Where a browser on this machine finds it."""
    host, port = listener.getsockname()[:2]
    host = _LOOPBACK_FOR.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app, lifespan="off", ws="none", log_config=None, log_level="error", access_log=False,
            server_header=False, date_header=False, timeout_graceful_shutdown=_GRACE,
        )  # fmt: skip
        super().__init__(config)
        self._stopped = asyncio.Event()

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, however idle."""
        await self._stopped.wait()

    def stop(self) -> None:
        self._stopped.set()
