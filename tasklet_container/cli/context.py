"""What a command's handler is given."""

from __future__ import annotations

import sys

from ..client import wire
from ..model.home import Home
from . import output, quick_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from ..client.container import Container
    from .output import Line


class Context:
    def __init__(self, given_home: str | None = None, json: bool = False, profile: str = "default") -> None:
        #: `profile` is the one that `tell` was given.
        self.given_home, self.json, self.profile = given_home, json, profile

    @property
    def home(self) -> Home:
        """Raises `Unavailable` where there is none."""
        return Home.find(self.given_home)

    def request(self, method: str, **parameters: Any) -> Any:
        """Ask the container once. A parameter that is None is left at its default."""
        given = {name: value for name, value in parameters.items() if value is not None}
        line = quick_json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": given})
        home = self.home
        sock = wire.open_socket(home)
        try:
            sock.sendall(f"{line}\n".encode())
            reply = quick_json.loads(wire.read_line(sock).decode())
        except ConnectionError:
            raise wire.NotRunning(f"The container in {home.root} stopped before it answered") from None
        finally:
            sock.close()
        if "error" in reply:
            raise wire.error_from(reply["error"])
        return reply["result"]

    def ask(self, method: str, **parameters: Any) -> Any:
        """A request about the profile."""
        return self.request(method, profile=self.profile, **parameters)

    def connect(self) -> Container:
        """The Python client, for a long wait: it rides out a restart, but takes longer to import."""
        from ..client.container import connect

        return connect(self.home.root)

    def show(self, answer: object, lines: Iterable[Line]) -> None:
        """Print the answer with `--json`, and else the lines."""
        if not self.json:
            output.write(lines)
        elif sys.stdout.isatty():
            import json

            print(json.dumps(answer, indent=2, default=str), flush=True)
        else:
            print(quick_json.dumps(answer), flush=True)
