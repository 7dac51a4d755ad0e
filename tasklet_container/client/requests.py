"""One request: its line on the wire, and how long it is sent again while the container is away."""

import os
from math import inf
from time import monotonic
from typing import Any

from ..model.encoding import encode
from .endpoint import Endpoint

RECONNECT_EVERY = 0.02
#: What a container gets, beyond a wait's own timeout, to say that the time is up.
SLACK = 5.0


def request_line(number: int, method: str, parameters: dict[str, Any]) -> bytes:
    body = encode(parameters, "the request")
    return b'{"jsonrpc":"2.0","id":%d,"method":"%b","params":%b}\n' % (number, method.encode(), body)


def new_sender() -> str:
    return os.urandom(12).hex()


class Request:
    """A resend takes effect once, provided that its sender has no other request in flight."""

    def __init__(
        self, method: str, parameters: dict[str, Any], sender: str, number: int, caller: int | None
    ) -> None:
        """`caller` is the job on whose behalf the request is made."""
        parameters["sender"], parameters["number"] = sender, number
        if caller:
            parameters["caller"] = caller
        self.method, self.sender, self.number, self._parameters = method, sender, number, parameters
        self.line = request_line(number, method, parameters)
        timeout = parameters.get("timeout")
        #: A `timeout` parameter counts from now, however often the request has to be resent.
        self.deadline: float = monotonic() + timeout if timeout else inf
        self._away_since: float | None = None
        self._failed_at = 0.0

    def bear_outage(self, endpoint: Endpoint, error: Exception) -> None:
        """Called after each failure to reach the container. Raises when it is time to give up."""
        now = monotonic()
        # Patience counts from the start of an outage, not from the start of a long wait.
        # A connection that broke at once, as each does while the container cannot serve, ends no outage.
        if self._away_since is None or (isinstance(error, ConnectionError) and now - self._failed_at > 1):
            self._away_since = now
        self._failed_at = now
        if now >= self.deadline:
            raise TimeoutError(f"{endpoint} did not come back in time") from None
        if now >= self._away_since + endpoint.patience:
            raise endpoint.given_up(error) from None

    def prepare_resend(self) -> None:
        if self.deadline != inf:
            self._parameters["timeout"] = max(self.deadline - monotonic(), 0)
            self.line = request_line(self.number, self.method, self._parameters)
