"""Reaching a container at a `tasklets://` address. The token goes only to a server that has proved itself."""

from __future__ import annotations

import json
import os
import re
import socket
import ssl
from contextlib import closing, suppress
from functools import cached_property
from hashlib import sha256
from typing import Any

from ..model.errors import BadToken, InvalidInput, Unavailable
from ..model.remote import DEFAULT_PORT, PINNED_NAME, SCHEME, TOKEN_FORM, keep_alive
from . import wire

Address = tuple[str, int]


class NodeSocket(ssl.SSLSocket):
    """It fails in the ways that a Unix socket does, so that the same code serves both."""

    address: Address
    #: Whether the node could use its store at the sign-in. A node that has no others is not asked.
    is_healthy = True

    def recv(self, size: int = 1024, flags: int = 0) -> bytes:
        try:
            return super().recv(size)
        except OSError as error:
            raise _as_local(error) from None

    def send(self, data: Any, flags: int = 0) -> int:
        try:
            return super().send(data)
        except OSError as error:
            raise _as_local(error) from None


def _as_local(error: OSError) -> OSError:
    if isinstance(error, ssl.SSLWantReadError | ssl.SSLWantWriteError):
        return BlockingIOError()
    # A timeout with an error number is the kernel's, which has given the connection up.
    return error if isinstance(error, TimeoutError) and error.errno is None else ConnectionResetError()


class _Impostor(Unavailable):
    """A server could not prove that it is the token's container. Waiting will not mend that."""


class Nodes:
    #: A node that takes longer to sign a client in is passed over. One that is silent this long is checked.
    ANSWERS_WITHIN = 5.0

    def __init__(self, url: str, token: str | None) -> None:
        self._addresses = _addresses_in(url)
        self._token = (os.environ.get("TASKLETS_TOKEN", "") if token is None else token).strip()
        if not self._token:
            raise BadToken(f"{url} needs a token. Put it in TASKLETS_TOKEN, or pass it to connect()")
        if not (parts := re.fullmatch(TOKEN_FORM, self._token)):
            raise BadToken("That is not a whole token. The owner makes one with: tasklets token create")
        self.token_name, self._pin = parts["name"], parts["pin"]

    def open(self) -> NodeSocket:
        """Signed in at the first node that is healthy or, failing that, at one that answers.

        Raises `wire.NotRunning` where trying again may help.
        """
        reasons, impostors, ailing = [], 0, None
        for address in (addresses := self._addresses):
            try:
                if (sock := self._sign_in(address)).is_healthy:
                    return sock
                sock.close()
                self._try_last(address)
                ailing = ailing or address
                reasons.append(f"{address[0]}:{address[1]}: it takes no work")
            except (OSError, Unavailable) as error:
                self._try_last(address)
                impostors += isinstance(error, _Impostor)
                reasons.append(f"{address[0]}:{address[1]}: {getattr(error, 'strerror', None) or error}")
        if ailing:
            with suppress(OSError, Unavailable):
                return self._sign_in(ailing)
        kind = Unavailable if impostors == len(addresses) else wire.NotRunning
        raise kind(f"Cannot reach the container at {'; '.join(reasons)}")

    def check_alive(self, silent: Any) -> None:
        """Tell a long wait from a lost node. For that it raises `ConnectionError`, and the caller resends."""
        try:
            (sock := self._sign_in(silent.address)).close()
        except ConnectionRefusedError:
            return  # A node that is stopping takes no new connections, but still serves its old ones.
        except (OSError, Unavailable):
            self._try_last(silent.address)
            raise ConnectionResetError from None
        if not sock.is_healthy:
            self.leave_if_another_is_healthy(silent)

    def leave_if_another_is_healthy(self, ailing: Any) -> None:
        """For a node that has lost its store. It raises `ConnectionError`, and the caller resends."""
        if len(self._addresses) > 1:
            self._try_last(ailing.address)
            with suppress(Unavailable), closing(self.open()) as other:
                if other.is_healthy and other.address != ailing.address:
                    raise ConnectionResetError

    def _try_last(self, address: Address) -> None:
        # Other threads may be reading the list, so it is replaced.
        self._addresses = sorted(self._addresses, key=lambda each: each == address)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.sslsocket_class = NodeSocket
        if self._pin:  # The pin stands in for an authority and a host name.
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        else:
            context.load_default_certs()
        return context

    def _sign_in(self, address: Address) -> NodeSocket:
        with closing(socket.create_connection(address, self.ANSWERS_WITHIN)) as plain:
            keep_alive(plain)
            try:
                sock: Any = self._tls.wrap_socket(
                    plain, server_hostname=PINNED_NAME if self._pin else address[0]
                )
            except ssl.SSLCertVerificationError as error:
                raise _Impostor(f"its certificate is not trusted ({error.verify_message})") from None
        try:
            if self._pin and not sha256(sock.getpeercert(True) or b"").hexdigest().startswith(self._pin):
                raise _Impostor(
                    "its certificate is not the one that the token pins, so the token was not sent"
                )
            _ask(sock, "login", token=self._token)
            if len(self._addresses) > 1:
                sock.is_healthy = _ask(sock, "ping")["healthy"]
        except BaseException:
            sock.close()
            raise
        sock.address = address
        signed_in: NodeSocket = sock
        return signed_in


def _ask(sock: NodeSocket, method: str, **parameters: str) -> Any:
    request = {"jsonrpc": "2.0", "id": 0, "method": method, "params": parameters}
    sock.sendall(f"{json.dumps(request)}\n".encode())
    if "error" in (reply := json.loads(wire.read_line(sock))):
        raise wire.error_from(reply["error"])
    return reply["result"]


def _addresses_in(url: str) -> list[Address]:
    addresses = []
    for part in url.removeprefix(SCHEME).removesuffix("/").split(","):
        found = re.fullmatch(
            r"(?:([\w-]{1,63}(?:\.[\w-]{1,63})*\.?)|\[([\w:.%]+)\])(?::([0-9]{1,5}))?", part.strip()
        )
        if not found or not 0 < (port := int(found[3] or DEFAULT_PORT)) < 65536:
            # The address is not repeated, as someone may have put the token in it.
            raise InvalidInput(
                f"The address must look like {SCHEME}HOST:PORT, with commas between several nodes"
            )
        addresses.append((found[1] or found[2], port))
    return addresses
