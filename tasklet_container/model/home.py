"""Where things are in a home folder. `tell` imports this file, so it uses `os.path` alone."""

from __future__ import annotations

import os

from .errors import Unavailable


def working_folder() -> str:
    """Empty where it has been deleted, as an old release's folder is under a process that lives on."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


class Home:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = os.path.abspath(root)
        self.settings = os.path.join(self.root, "tasklets.yaml")
        self.profiles = os.path.join(self.root, "profiles")
        self.plugins = os.path.join(self.root, "plugins")
        self.state = os.path.join(self.root, ".tasklets")
        self.store = self.in_state("store.db")
        self.socket = self.in_state("control.sock")
        self.token = self.in_state("token")
        self.log = self.in_state("container.log")
        self.lock = self.in_state("container.lock")

    @classmethod
    def find(cls, given: str | os.PathLike[str] | None = None) -> Home:
        """The given folder, else `TASKLETS_HOME`, else the nearest folder upward that has `profiles/`."""
        named, folder = given or os.environ.get("TASKLETS_HOME"), working_folder()
        if not folder and not os.path.isabs(os.path.expanduser(named or "")):
            raise Unavailable("The working folder has been deleted. Name the home by its absolute path")
        if named:
            home = cls(os.path.expanduser(named))
            if not os.path.isdir(home.profiles):
                raise Unavailable(f"{home.root} has no profiles/ folder. Make a home with: tasklets init")
            return home
        while not os.path.isdir(os.path.join(folder, "profiles")):
            folder, child = os.path.dirname(folder), folder
            if folder == child:
                raise Unavailable(
                    f"No profiles/ folder is in or above {os.getcwd()}. "
                    "Name a home with --home, or make one with: tasklets init"
                )
        return cls(folder)

    def in_state(self, *names: str) -> str:
        return os.path.join(self.state, *names)

    def profile(self, name: str) -> str:
        return os.path.join(self.profiles, name)

    def shown(self, path: str) -> str:
        """A path as messages give it: relative where it lies in the home."""
        return path.removeprefix(self.root + os.sep)

    def make_state(self) -> None:
        os.makedirs(self.state, mode=0o700, exist_ok=True)
        os.chmod(self.state, 0o700)
