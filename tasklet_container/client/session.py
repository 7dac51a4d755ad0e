"""This process as an owner of claims. A thread renews the lease, so claims last as long as the process."""

import os
import threading
from contextlib import suppress

from ..model.errors import ClaimLost, ContainerError
from .links import Link, Links


class Session:
    def __init__(self, links: Links) -> None:
        self.pid = os.getpid()
        #: The jobs that it holds.
        self.holds: dict[int, object] = {}
        self.ended = threading.Event()
        # Attached to this connection, the session ends the moment the process does.
        self._link = Link(links.home, links.patience)
        self._name = f"{os.uname().nodename}:{self.pid}"
        answer = self._link.request("session", {"name": self._name, "attach": True})
        self.id: int = answer["id"]
        threading.Thread(
            target=self._renew, args=(answer["lease"],), name="tasklet session", daemon=True
        ).start()

    def _renew(self, lease: float) -> None:
        while not self.ended.wait(lease / 4):
            with suppress(ContainerError):
                try:
                    renewal = {"id": self.id, "name": self._name, "attach": True, "holds": list(self.holds)}
                    lease = self._link.request("session", renewal)["lease"]
                except ClaimLost:
                    self.ended.set()
        self._link.close()
