"""TLS for the remote port."""

import os
import socket
import ssl
from collections.abc import Callable
from tempfile import NamedTemporaryFile

from ...config.container import RemoteSettings
from ...model.errors import Unavailable
from ...model.home import Home
from ...model.remote import PINNED_NAME
from ..channel import Channel

_LARGEST_RECORD = 1 << 14


def _context(certificate: str, key: str | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
    # Without a password, OpenSSL would ask for one on the terminal.
    context.load_cert_chain(certificate, key, password="")
    return context


def named_context(home: Home, settings: RemoteSettings) -> ssl.SSLContext | None:
    """For the certificate that the settings name, if they do."""
    if settings.certificate is None:
        return None
    certificate, key = (
        os.path.join(home.root, os.path.expanduser(path))
        for path in (settings.certificate, settings.key or settings.certificate)
    )
    try:
        return _context(certificate, key)
    except OSError as error:
        why = error.strerror
        if isinstance(error, ssl.SSLError):
            why = "they must be PEM files that belong together, and the key must have no password"
        raise Unavailable(
            f"Cannot use remote.certificate and remote.key ({certificate}, {key}): {why}"
        ) from None


def serving_context(home: Home, own_pem: str, named: ssl.SSLContext | None) -> ssl.SSLContext:
    """Tokens that pin the container's own certificate go on working after another has been named."""
    with NamedTemporaryFile(
        "w", dir=home.state, suffix=".pem"
    ) as file:  # OpenSSL reads keys only from files.
        file.write(own_pem)
        file.flush()
        own = _context(file.name)
    if named is None:
        return own

    def choose(connection: ssl.SSLObject | ssl.SSLSocket, server_name: str | None, _: object) -> None:
        if server_name == PINNED_NAME:
            connection.context = own

    named.sni_callback = choose
    return named


class TlsChannel(Channel):
    """`received` is plain text, and `unsent` is encrypted."""

    def __init__(
        self,
        context: ssl.SSLContext,
        peer: socket.socket,
        on_data: Callable[[], None],
        on_close: Callable[[], None],
    ) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        super().__init__(peer, on_data, on_close)
        self._has_ended = False

    def _receive(self, data: bytes) -> bool:
        self._incoming.write(data)
        is_open = bool(data)
        try:
            while is_open and self._incoming.pending:  # The first reads make the handshake.
                is_open = bool(plain := self._tls.read(_LARGEST_RECORD))
                self.received += plain
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:
            is_open = False
        if self._outgoing.pending:
            super().send(self._outgoing.read())
        self._has_ended = not is_open
        return is_open

    def send(self, data: bytes | bytearray) -> None:
        if not self._has_ended:
            self._tls.write(data)
            super().send(self._outgoing.read())

    def peer_is_gone(self) -> bool:
        """Over TLS no client stops sending and still waits for replies."""
        return self._has_ended or super().peer_is_gone()
