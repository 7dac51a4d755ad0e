"""Reaching a Unix socket whose path is longer than a socket address allows."""

from __future__ import annotations

import os

TYPE_CHECKING = False  # `tell` imports this file, and cannot afford `typing`.
if TYPE_CHECKING:
    from collections.abc import Callable

_LONGEST = 100


def at_socket(path: str, action: Callable[[str], None]) -> None:
    """Call `bind` or `connect` with the path, or with a short link to it that lasts for the call."""
    if len(os.fsencode(path)) <= _LONGEST:
        return action(path)
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(dir="/tmp") as private:
        os.symlink(os.path.dirname(path), link := os.path.join(private, "s"))
        return action(os.path.join(link, os.path.basename(path)))
