"""As PID 1, the container is given every process whose parent has ended, and must reap it."""

import os
from contextlib import suppress


class Orphans:
    """A child that the container started itself is reaped at once by whoever waits for it.

    So only a child that is still a zombie at the next look is taken for an orphan.
    """

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def reap(self) -> None:
        zombies = _zombie_children()
        for pid in zombies & self._seen:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
        self._seen = zombies


def _zombie_children() -> set[int]:
    with suppress(ChildProcessError, AttributeError):  # macOS has no `waitid`.
        if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            import psutil

            with suppress(psutil.Error):
                return {
                    each.pid for each in psutil.Process().children() if each.status() == psutil.STATUS_ZOMBIE
                }
    return set()
