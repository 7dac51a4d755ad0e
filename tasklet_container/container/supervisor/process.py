"""A host as the system sees it. The container's entry imports this file, so it stays light."""

import os
import signal
import sys
from _socket import socketpair
from contextlib import suppress
from io import FileIO

from ...model.environment import CODE_VARIABLE, JOB_VARIABLE, RUN_VARIABLE
from ...model.home import Home
from ...system.files import shared_file
from .lifeline import start_tied

MODULE = "tasklet_container.host.main"
#: These speak of the container's own process.
_PRIVATE = ("NOTIFY_SOCKET", JOB_VARIABLE, RUN_VARIABLE, CODE_VARIABLE)


class StartedProcess:
    """Started, with our ends of its socket, its output and its journal. `label` is for `ps`."""

    def __init__(self, home: Home, label: str, env: dict[str, str]) -> None:
        self.socket, theirs = (FileIO(each.detach(), "r+") for each in socketpair())
        self.output, their_output = (FileIO(*end) for end in zip(os.pipe(), "rw", strict=True))
        self.journal = shared_file("journal")
        inherited = {name: value for name, value in os.environ.items() if name not in _PRIVATE}
        with theirs, their_output:
            passed = [theirs.fileno(), self.journal.fileno()]
            self.popen, self.lifeline = start_tied(
                [sys.executable, "-P", "-m", MODULE, *map(str, passed), label],
                passed, stdout=their_output, stderr=their_output,
                cwd=home.root, env=inherited | env | {"TASKLETS_HOME": home.root},
            )  # fmt: skip

    def give_code(self, path: str) -> bool:
        """Make a spare the host of a plugin. False where it has died."""
        with suppress(OSError):
            return bool(self.socket.write(os.fsencode(path) + b"\0"))
        return False

    def discard(self) -> None:
        kill_tree(self.popen.pid, with_strays=False)
        self.popen.wait()
        for file in (self.socket, self.output, self.journal, self.lifeline):
            file.close()


def start_spare(home: Home) -> StartedProcess | None:
    """A host without a plugin: it imports all that any host needs, and waits to be given code."""
    with suppress(OSError):
        return StartedProcess(home, "first", {})
    return None


def kill_tree(pid: int, with_strays: bool) -> None:
    """Kill a host's group and, `with_strays`, descendants that have made groups of their own."""
    strays = []
    if with_strays:
        import psutil

        with suppress(psutil.Error):
            strays = psutil.Process(pid).children(recursive=True)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    for stray in strays:
        with suppress(psutil.Error):
            stray.kill()
