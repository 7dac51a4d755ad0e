"""This process as an owner of claims. A thread renews the lease, so claims last as long as the process."""

import os
import threading
from concurrent.futures import Future
from contextlib import closing, suppress

from ..model.errors import ClaimLost, ContainerError
from .endpoint import Endpoint
from .link import Link


class Session:
    def __init__(self) -> None:
        #: The jobs that it holds.
        self.holds: dict[int, object] = {}
        self.ended = threading.Event()
        #: Gets the session's id. It is marked as running, so that one caller cannot cancel it for all.
        self.opened: Future[int] = Future()
        self.opened.set_running_or_notify_cancel()

    def keep_open(self, endpoint: Endpoint) -> None:
        threading.Thread(target=self._keep, args=(endpoint,), name="tasklet session", daemon=True).start()

    @property
    def id(self) -> int:
        return self.opened.result()

    def _keep(self, endpoint: Endpoint) -> None:
        # Attached to this connection, the session ends the moment the process does.
        identity = {"name": f"{os.uname().nodename}:{os.getpid()}", "attach": True}
        with closing(Link(endpoint)) as link:
            try:
                answer = link.request("session", dict(identity))
            except Exception as error:
                self.ended.set()
                self.opened.set_exception(error)
                return
            self.opened.set_result(answer["id"])
            while not self.ended.wait(answer["lease"] / 4):
                with suppress(ContainerError):
                    try:
                        answer = link.request("session", identity | {"id": self.id, "holds": [*self.holds]})
                    except ClaimLost:
                        self.ended.set()
