"""One version of a plugin: all that is needed to start a host for it."""

import os
import weakref
from contextlib import suppress
from itertools import count

from ...model import messages as m
from ...model.errors import LoadError
from ...model.home import Home
from ...model.secrets import mask_text
from ...model.tasklets import Tasklet

FOLDER = "code"
_numbers = count(1)


class Version:
    def __init__(self, home: Home, code: m.Code, setup: m.Load, env: dict[str, str]) -> None:
        self.shown, self.env, self.setup = home.shown, env, setup
        self.origin, self.digest, self.site = code.plugin.origin, code.plugin.digest, code.site
        self.plugin = code.plugin.name
        self.label = f"{setup.profile}/{code.plugin.name}"
        #: As the plugin declares them, once a host has imported it.
        self.tasklets: list[Tasklet] = []
        self.exceptions: list[str] = []
        #: Whether a fork of a host that has started lacks nothing. None until a forking host has said.
        self.can_be_forked: bool | None = None
        #: The file that holds its code.
        self.path = home.in_state(FOLDER, f"{os.getpid()}-{next(_numbers)}")
        weakref.finalize(self, _remove, self.path)
        with open(self.path, "wb") as file:
            file.write(m.pack(code))

    def error(self, cause: str, file: str | None = None, line: int | None = None) -> LoadError:
        return LoadError(mask_text(cause), self.shown(file or self.origin), line)

    @property
    def shown_origin(self) -> str:
        return self.shown(self.origin)

    @property
    def is_exclusive(self) -> bool:
        """A plugin with a stop tasklet may hold a file or a port, so two of its hosts must not overlap."""
        return any(tasklet.on_stop for tasklet in self.tasklets)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)
