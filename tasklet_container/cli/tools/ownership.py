"""What root leaves in another user's home must belong to that user, or their container cannot start."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from ..context import Context

P = ParamSpec("P")
T = TypeVar("T")


def keeps_owner(handler: Callable[Concatenate[Context, P], T]) -> Callable[Concatenate[Context, P], T]:
    """For a command that writes to the state folder. A new state folder goes to the owner of the home."""

    @wraps(handler)
    def run(context: Context, /, *args: P.args, **kwargs: P.kwargs) -> T:
        state = os.path.realpath(context.home.state)  # It may be a link to a folder that releases share.
        owner = os.stat(state if os.path.exists(state) else context.home.root)
        try:
            return handler(context, *args, **kwargs)
        finally:
            give_to(owner, state)

    return run


def give_to(owner: os.stat_result, path: str) -> None:
    """Hand over root's files at and below `path`. Nothing that a link leads to changes its owner."""
    if os.geteuid() != 0 or owner.st_uid == 0:
        return

    def give(name: str, folder: int | None = None) -> None:
        with suppress(FileNotFoundError):  # A running container may have just removed it.
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if status.st_uid == 0 and (status.st_nlink == 1 or stat.S_ISDIR(status.st_mode)):
                os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)

    give(path)
    if os.path.isdir(path):
        for _, folders, files, descriptor in os.fwalk(path):
            for name in (*folders, *files):
                give(name, descriptor)
