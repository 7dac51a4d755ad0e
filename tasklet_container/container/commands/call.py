"""What a command is, and what it is given."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from msgspec import Meta, Struct

from ...model.encoding import check_name
from ...model.errors import InvalidInput
from ...store import receipts
from ...store.database import Database
from ...store.transaction import Transaction

if TYPE_CHECKING:
    from ..control.connection import Connection
    from ..node import Node
    from ..syncer import OnDisk

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

Id = Annotated[int, Meta(ge=0, le=1 << 62)]
Count = Annotated[int, Meta(ge=1, le=10_000)]
Timeout = Annotated[float, Meta(ge=0, le=1e10)] | None

HANDLERS: dict[str, Callable[..., Awaitable[Any]]] = {}


def command(name: str) -> Callable[[Handler], Handler]:
    """Put a function in the table. Its parameters after the first are the method's, by name."""

    def register(handler: Handler) -> Handler:
        HANDLERS[name] = handler
        return handler

    return register


class Envelope(Struct, kw_only=True, forbid_unknown_fields=True):
    """Parameters that every method takes."""

    #: A request that repeats a sender's latest number gets the first answer, and changes nothing.
    sender: Annotated[str, Meta(max_length=100)] | None = None
    number: Id = 0
    #: The job on whose behalf it is made.
    caller: Id | None = None
    asked_by: str | None = None


class Call:
    def __init__(self, node: Node, connection: Connection, envelope: Envelope) -> None:
        self.node, self.connection, self._envelope = node, connection, envelope
        self.caller = envelope.caller
        self._request = None if envelope.sender is None else (envelope.sender, envelope.number)
        if envelope.sender and "\0" in envelope.sender:
            raise InvalidInput("sender cannot hold a NUL character")

    @property
    def asked_by(self) -> str:
        if (named := self._envelope.asked_by) is not None:
            return check_name(named, "asked_by")
        return f"job {self.caller}" if self.caller else self.connection.user or ""

    def write(
        self,
        work: Callable[[Transaction], T],
        synced: bool = True,
        on_disk: OnDisk | None = None,
    ) -> Awaitable[T]:
        """The command's one write. A resend gets its result from the store, as plain JSON."""
        request = self._request
        once = work if request is None else lambda tx: receipts.once(tx, request, work)
        return self.node.engine.write(
            once, repeatable=request is not None, synced=synced, request=request, on_disk=on_disk
        )

    def advance(self, work: Callable[[Transaction, T], T], so_far: T) -> Awaitable[T]:
        """One of several writes that pass plain JSON along. A resend goes on from the last one committed."""
        request = self._request

        def go_on(tx: Transaction) -> T:
            if request is None:
                return work(tx, so_far)
            [known] = receipts.recall(tx, request) or [so_far]
            receipts.keep(tx, request, reached := work(tx, known))
            return reached

        return self.node.engine.write(go_on, repeatable=request is not None)

    def step(self, work: Callable[[Transaction], T]) -> Awaitable[T]:
        """One of a command's several writes. Repeating it must do no harm."""
        return self.node.engine.write(work, repeatable=True)

    def read(self, work: Callable[[Database], T]) -> Awaitable[T]:
        return self.connection.read(work)
