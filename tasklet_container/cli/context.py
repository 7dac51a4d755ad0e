"""What a command's handler is given."""

from __future__ import annotations

import os
import sys
import time

from ..client import wire
from ..model.environment import by_sudo
from ..model.errors import ContainerError, Unavailable, public_kind
from ..model.home import Home
from ..model.remote import remote_url
from ..system.marks import marked_job
from . import output, quick_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from ..client.remote import Nodes
    from .output import Line

#: How long an outage may last, in seconds.
PATIENCE = 60


class HungUp(wire.NotRunning):
    """The request may or may not have taken effect."""


class Silent(Unavailable):
    """The container's process is there, but frozen or swamped."""


def error_answer(error: ContainerError) -> dict[str, Any]:
    """What `--json` prints for it. The kind is one of the public error classes."""
    return {"error": {"kind": public_kind(error), "message": str(error)}, "return_code": error.code}


class Context:
    def __init__(self, given_home: str | None = None, json: bool = False, profile: str = "default") -> None:
        #: `profile` is the one that `tell` was given.
        self.given_home, self.json, self.profile = given_home, json, profile
        #: The `tasklets://` address that requests go to, if they do not go to the home.
        self.url = remote_url(given_home)
        self._nodes: Nodes | None = None

    @property
    def place(self) -> str:
        return f"at {self.url}" if self.url else f"in {self.home.root}"

    def at_home(self) -> Context:
        """For a command about this machine's container, whatever TASKLETS_URL says."""
        return Context(self.home.root, self.json, self.profile)

    def _open(self) -> Any:
        if not self.url:
            return wire.open_socket(self.home)
        from ..client.remote import Nodes

        self._nodes = self._nodes or Nodes(self.url, None)
        return self._nodes.open()

    @property
    def home(self) -> Home:
        """Raises `Unavailable` where there is none."""
        return Home.find(self.given_home)

    def request(self, method: str, within: float | None = None, **parameters: Any) -> Any:
        """Ask the container once, and wait `within` seconds. A parameter that is None keeps its default."""
        given = {name: value for name, value in parameters.items() if value is not None}
        if job := None if self.url else marked_job(self.home.root):
            given["caller"] = job
        elif user := os.environ.get("SUDO_USER"):
            given["asked_by"] = by_sudo(user)
        line = quick_json.request_line({"jsonrpc": "2.0", "id": 1, "method": method, "params": given})
        sock = self._open()
        nodes = None if within else self._nodes
        try:
            sock.settimeout(within)
            sock.sendall(line)
            if nodes:  # Silence may mean a long wait, or a machine that is lost.
                sock.settimeout(nodes.ANSWERS_WITHIN)
            on_silence = (lambda: nodes.check_alive(sock)) if nodes else None
            reply = quick_json.loads(wire.read_line(sock, on_silence).decode())
        except ConnectionError:
            raise HungUp(f"The container {self.place} stopped before it answered") from None
        except TimeoutError:
            raise Silent(
                f"The container {self.place} did not answer within {within:g} s. "
                "If it stays so, end it with: tasklets stop --force"
            ) from None
        finally:
            sock.close()
        if "error" in reply:
            if reply["error"]["data"]["kind"] == "Cancelled":
                raise ContainerError(f"Stopped waiting, since job {job}, which ran this command, must stop")
            raise wire.error_from(reply["error"])
        return reply["result"]

    def ask(self, method: str, **parameters: Any) -> Any:
        """A request about the profile."""
        return self.request(method, profile=self.profile, **parameters)

    def insist(self, method: str, say: Callable[[Line], None] = output.note, **parameters: Any) -> Any:
        """Ask again through a restart or the store's outage, so the request must be safe to repeat."""
        give_up = None
        while True:
            try:
                return self.request(method, **parameters)
            except Unavailable as error:
                if give_up is None:
                    give_up = time.monotonic() + PATIENCE
                    stopped = "The container has stopped; waiting for it to start again"
                    why = stopped if isinstance(error, wire.NotRunning) else f"Trying again: {error}"
                    say(output.styled(why, output.DIM))
                elif time.monotonic() > give_up:
                    raise
                time.sleep(0.05)

    def report(self, error: ContainerError) -> int:
        """Show an error, and give its return code."""
        if self.json:
            self.show(error_answer(error), ())
        else:
            output.note(output.styled(str(error), output.RED))
        return error.code

    def show(self, answer: object, lines: Iterable[Line]) -> None:
        """Print the answer with `--json`, and else the lines."""
        if not self.json:
            output.write(lines)
        elif sys.stdout.isatty():
            import json

            print(json.dumps(answer, indent=2, default=str), flush=True)
        else:
            print(quick_json.dumps(answer), flush=True)
