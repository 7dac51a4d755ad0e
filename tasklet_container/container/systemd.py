"""What the container tells systemd, where that has started it."""

import os
import socket
from contextlib import suppress

#: A stopping container asks again every second, so only one that has frozen runs out of time.
_MORE_SECONDS = 30


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.setblocking(False)
            manager.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)


def ask_for_more_time() -> None:
    """No figure in the unit could cover the limits of stop tasklets and commands that are added later."""
    notify(f"EXTEND_TIMEOUT_USEC={_MORE_SECONDS * 1_000_000}")
