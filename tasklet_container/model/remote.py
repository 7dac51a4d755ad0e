"""What both ends of the remote port agree on. `tell` imports this file, so it stays light."""

from __future__ import annotations

import _socket
import os

SCHEME, DEFAULT_PORT = "tasklets://", 7657
TOKEN_PREFIX = "tsk_"
#: A client asks for this server name to get the container's own certificate, and not one from the settings.
PINNED_NAME = "pinned.tasklets.invalid"
#: The hexadecimal digits of a token's secret, and of its pin.
_DIGITS = 40
#: The pin is the start of a certificate's fingerprint. Without one, an authority must vouch for the server.
TOKEN_FORM = rf"{TOKEN_PREFIX}(?P<name>\S+)_[0-9a-f]{{{_DIGITS}}}(?:\.(?P<pin>[0-9a-f]{{{_DIGITS}}}))?"
#: After so many idle seconds, so many probes that are so many seconds apart find a peer that has vanished.
_PROBES = {"TCP_KEEPIDLE": 15, "TCP_KEEPCNT": 3, "TCP_KEEPINTVL": 5}


def remote_url(given: object) -> str | None:
    """The `tasklets://` address that was given in place of a home or, if nothing was, TASKLETS_URL."""
    url = given or os.environ.get("TASKLETS_URL", "")
    return url.strip() if isinstance(url, str) and url.strip().startswith(SCHEME) else None


def new_token(name: str, fingerprint: str | None) -> str:
    """`fingerprint` is the SHA-256 of the certificate to pin, in hexadecimal."""
    secret = os.urandom(_DIGITS // 2).hex()
    return f"{TOKEN_PREFIX}{name}_{secret}" + (f".{fingerprint[:_DIGITS]}" if fingerprint else "")


def keep_alive(sock: _socket.socket) -> None:
    """Only a probe tells a peer that has gone from one that has nothing to say."""
    sock.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
    sock.setsockopt(_socket.SOL_SOCKET, _socket.SO_KEEPALIVE, 1)
    for name, value in _PROBES.items():
        if hasattr(_socket, name):
            sock.setsockopt(_socket.IPPROTO_TCP, getattr(_socket, name), value)
