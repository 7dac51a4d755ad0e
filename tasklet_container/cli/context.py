"""What a command's handler is given."""

from __future__ import annotations

import sys
import time

from ..client import wire
from ..model.errors import ContainerError, Unavailable
from ..model.home import Home
from ..system.marks import marked_job
from . import output, quick_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from .output import Line

#: How long an outage may last, in seconds.
PATIENCE = 60


class HungUp(wire.NotRunning):
    """The request may or may not have taken effect."""


class Silent(Unavailable):
    """The container's process is there, but frozen or swamped."""


def error_answer(error: ContainerError) -> dict[str, Any]:
    """What `--json` prints for it. The kind is one of the public error classes."""
    kind = next(each for each in type(error).__mro__ if each.__module__ == ContainerError.__module__)
    return {"error": {"kind": kind.__name__, "message": str(error)}, "return_code": error.code}


class Context:
    def __init__(self, given_home: str | None = None, json: bool = False, profile: str = "default") -> None:
        #: `profile` is the one that `tell` was given.
        self.given_home, self.json, self.profile = given_home, json, profile

    @property
    def home(self) -> Home:
        """Raises `Unavailable` where there is none."""
        return Home.find(self.given_home)

    def request(self, method: str, within: float | None = None, **parameters: Any) -> Any:
        """Ask the container once, and wait `within` seconds. A parameter that is None keeps its default."""
        given = {name: value for name, value in parameters.items() if value is not None}
        home = self.home
        if job := marked_job(home.root):
            given["caller"] = job
        line = quick_json.request_line({"jsonrpc": "2.0", "id": 1, "method": method, "params": given})
        sock = wire.open_socket(home)
        try:
            sock.settimeout(within)
            sock.sendall(line)
            reply = quick_json.loads(wire.read_line(sock).decode())
        except ConnectionError:
            raise HungUp(f"The container in {home.root} stopped before it answered") from None
        except TimeoutError:
            raise Silent(
                f"The container in {home.root} did not answer within {within:g} s. "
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
