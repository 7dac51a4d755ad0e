"""The handle for an actor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..model.errors import NotFound
from .tasklets import TaskletHandle
from .values import Values

if TYPE_CHECKING:
    from .container import Container


class Actor:
    def __init__(self, container: Container, fields: dict[str, Any]) -> None:
        self._container = container
        self.id: str = fields["id"]
        self.profile: str = fields["profile"]
        self.plugin: str = fields["plugin"]
        self.values = Values(container, {"actor": self.id})

    def __repr__(self) -> str:
        return f"<Actor {self.id} of {self.plugin}>"

    def tasklet(self, name: str) -> TaskletHandle:
        full = name if "." in name else f"{self.plugin}.{name}"
        return TaskletHandle(self._container, {"profile": self.profile, "tasklet": full, "actor": self.id})

    @property
    def alive(self) -> bool:
        """Until it has been stopped or has expired. Its host starts with its first job."""
        try:
            self._container.request("actor", id=self.id)
        except NotFound:
            return False
        return True

    def stop(self, force: bool = False, timeout: float | None = None) -> bool:
        """Let it finish its jobs or, with `force`, cancel them. Says whether it was gone in time."""
        try:
            return bool(self._container.request("actor.stop", id=self.id, force=force, timeout=timeout))
        except NotFound:
            return True
