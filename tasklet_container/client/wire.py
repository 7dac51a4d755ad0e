"""Opening the control socket, and reading its errors. `tell` imports this file, so it stays light."""

from __future__ import annotations

import _socket

from ..model import errors
from ..model.address import at_socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..model.home import Home


class NotRunning(errors.Unavailable):
    """No container listens in the home."""


class NotAccepting(NotRunning):
    """A container listens, but has left so many connections waiting that there is no room for another."""


def open_socket(home: Home, timeout: float | None = None) -> _socket.socket:
    sock = _socket.socket(_socket.AF_UNIX)
    sock.settimeout(timeout)
    try:
        at_socket(home.socket, sock.connect)
    except OSError as error:
        sock.close()
        if isinstance(error, BlockingIOError):
            raise NotAccepting(f"The container in {home.root} accepts no connections") from None
        if isinstance(error, FileNotFoundError | ConnectionError):
            raise NotRunning(
                f"No container is running in {home.root}. Start one with: tasklets start"
            ) from None
        owner = " Only the user who started it may use it." if isinstance(error, PermissionError) else ""
        raise errors.Unavailable(
            f"Cannot reach the container in {home.root}: {error.strerror}.{owner}"
        ) from None
    return sock


def read_line(sock: _socket.socket, on_silence: Callable[[], None] | None = None) -> bytes:
    """The one reply that is outstanding. Each time the socket times out, `on_silence` may end the wait."""
    parts: list[bytes] = []
    while True:
        try:
            parts.append(sock.recv(1 << 20 if parts else 1 << 16))
        except TimeoutError:
            if on_silence is None:
                raise
            on_silence()
            continue
        if not parts[-1]:
            raise ConnectionResetError
        if parts[-1].endswith(b"\n"):
            return b"".join(parts)


def error_from(reply: dict[str, Any]) -> BaseException:
    """The exception for a reply's `error` member."""
    kind = reply["data"]["kind"]
    if kind == "Cancelled":
        from ..model.context import current_run
        from ..model.signals import Cancelled

        if run := current_run.get():
            run.saw_cancel = True
        return Cancelled()
    error: BaseException = getattr(errors, kind, errors.ContainerError)(reply["message"])
    return error
