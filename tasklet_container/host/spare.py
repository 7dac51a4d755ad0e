"""A host that was started with the container, before anyone knew which plugin it would get."""

import os
import signal

from ..authoring import decorators  # noqa: F401
from . import server  # noqa: F401


def wait_for_code(channel: int) -> str:
    """The path of its code, which comes ahead of the first message."""
    # As for any later host. The container may itself have been started with these ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    path = b""
    while (byte := os.read(channel, 1)) != b"\0":
        if not byte:
            os._exit(0)
        path += byte
    return os.fsdecode(path)
