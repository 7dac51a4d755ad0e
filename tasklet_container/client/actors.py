"""The handle for an actor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..model.errors import NotFound
from .steps import Ask, Steps, awaitable, block_on, blocking
from .tasklets import TaskletHandle
from .values import Values

if TYPE_CHECKING:
    from ..model.replies import ActorView
    from .container import Container


class Actor:
    def __init__(self, container: Container, fields: ActorView) -> None:
        self._container = container
        self.id: str = fields["id"]
        self.profile: str = fields["profile"]
        self.plugin: str = fields["plugin"]
        self.values = Values(container, {"profile": self.profile, "actor": self.id})

    def __repr__(self) -> str:
        return f"<Actor {self.id} of {self.plugin}>"

    def tasklet(self, name: str) -> TaskletHandle:
        full = name if "." in name else f"{self.plugin}.{name}"
        return TaskletHandle(self._container, {"profile": self.profile, "tasklet": full, "actor": self.id})

    def _alive(self) -> Steps[bool]:
        """Until it has been stopped or has expired. Its host starts with its first job."""
        try:
            yield Ask(self._container, "actor", id=self.id)
        except NotFound:
            return False
        return True

    @property
    def alive(self) -> bool:
        return block_on(self._alive())

    aalive = awaitable(_alive)

    def _stop(self, force: bool = False, timeout: float | None = None) -> Steps[bool]:
        """Let it finish its jobs or, with `force`, cancel them. Says whether it was gone in time."""
        try:
            return bool((yield Ask(self._container, "actor.stop", id=self.id, force=force, timeout=timeout)))
        except NotFound:
            return True

    stop, astop = blocking(_stop), awaitable(_stop)
