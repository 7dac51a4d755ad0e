"""Starting a fork server, and killing a host. The container's entry imports this file, so it stays light."""

import os
import signal
import sys
from _socket import socketpair
from contextlib import suppress
from io import FileIO

from ...model.environment import CODE_VARIABLE, JOB_VARIABLE, RUN_VARIABLE
from ...model.home import Home
from ...system.lifeline import start_tied
from ...system.marks import LABEL_LENGTH

MODULE = "tasklet_container.host.main"
#: These speak of the container's own process.
_PRIVATE = ("NOTIFY_SOCKET", JOB_VARIABLE, RUN_VARIABLE, CODE_VARIABLE)


class ServerProcess:
    """A fork server that has just been started, with our ends of its socket and its output."""

    def __init__(self, home: Home, env: dict[str, str]) -> None:
        self.socket, theirs = socketpair()
        self.output, their_output = pipe_files()
        self.libraries = libraries_stamp()
        inherited = {name: value for name, value in os.environ.items() if name not in _PRIVATE}
        with their_output, FileIO(theirs.detach()) as passed:
            self.popen, self.lifeline = start_tied(
                [sys.executable, "-P", "-m", MODULE, str(passed.fileno()), "fork server".ljust(LABEL_LENGTH)],
                [passed.fileno()], stdout=their_output, stderr=their_output,
                cwd=home.root, env=inherited | env | {"TASKLETS_HOME": home.root},
            )  # fmt: skip


def start_first_server(home: Home) -> ServerProcess | None:
    """For the profiles that have no `env`."""
    with suppress(OSError):
        return ServerProcess(home, {})
    return None


def pipe_files() -> tuple[FileIO, FileIO]:
    reading, writing = os.pipe()
    return FileIO(reading, "r"), FileIO(writing, "w")


def libraries_stamp() -> list[int]:
    """Changes when a library is installed or removed, which a running fork server would not notice."""
    folders = [path for path in sys.path if path.endswith("-packages")]
    folders += os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [os.stat(folder).st_mtime_ns for folder in folders if os.path.isdir(folder)]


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
