"""Socket addresses: ports as the settings name them, and paths that are longer than an address allows."""

from __future__ import annotations

import os

TYPE_CHECKING = False  # `tell` imports this file, and cannot afford `typing`.
if TYPE_CHECKING:
    from collections.abc import Callable
    from socket import socket

_LONGEST = 100


def listen_on(host: str, port: int) -> socket:
    from socket import AF_INET, AF_INET6, create_server

    host = "0.0.0.0" if host == "*" else host.strip("[]")
    return create_server((host, port), family=AF_INET6 if ":" in host else AF_INET, backlog=2048)


def local_url(host: str, port: int) -> str:
    """Where a browser on this machine finds a server that listens there."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def at_socket(path: str, action: Callable[[str], None]) -> None:
    """Call `bind` or `connect` with the path, or with a short link to it that lasts for the call."""
    if len(os.fsencode(path)) <= _LONGEST:
        return action(path)
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(dir="/tmp") as private:
        os.symlink(os.path.dirname(path), link := os.path.join(private, "s"))
        return action(os.path.join(link, os.path.basename(path)))
