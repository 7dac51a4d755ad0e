"""What a command is given: the node, the client, and ways to use the store on the client's behalf."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, Protocol, TypeVar

from msgspec import Meta, Struct

from ...core.assignments import Run
from ...model.encoding import check_name
from ...model.errors import InvalidInput
from ...store import receipts
from ...store.database import Database
from ...store.transaction import Transaction
from ..lease import NodeLease
from ..logbook import Logbook
from ..plugins.actors import Actors
from ..plugins.parts import Parts
from ..plugins.profiles import Profiles
from ..store_driver import OnDisk
from ..watchers import Watchers

T = TypeVar("T")

Id = Annotated[int, Meta(ge=0, le=1 << 62)]
Count = Annotated[int, Meta(ge=1, le=10_000)]
Timeout = Annotated[float, Meta(ge=0, le=1e10)] | None


class Served(Protocol):
    """All that commands see of the node."""

    parts: Parts
    profiles: Profiles
    actors: Actors
    watchers: Watchers
    lease: NodeLease
    logbook: Logbook
    control_port: int | None
    stopped: asyncio.Future[None]

    def stop(self, force: bool = False) -> None: ...


class Client(Protocol):
    """All that commands see of whoever asks."""

    #: None until it has signed in.
    user: str | None
    #: Each is called if the client goes away while the container is running.
    on_hang_up: dict[object, Callable[[], object]]

    def read(self, work: Callable[[Database], T]) -> Awaitable[T]: ...


class Envelope(Struct, kw_only=True, forbid_unknown_fields=True):
    """Parameters that every method takes."""

    #: A request that repeats a sender's latest number gets the first answer, and changes nothing.
    sender: Annotated[str, Meta(max_length=100)] | None = None
    number: Id = 0
    #: The job on whose behalf it is made.
    caller: Id | None = None
    asked_by: str | None = None


class Call:
    def __init__(self, node: Served, client: Client, envelope: Envelope) -> None:
        self.node, self.client, self._envelope = node, client, envelope
        self.parts, self.store, self.settings = node.parts, node.parts.store, node.parts.settings
        self.caller = envelope.caller
        self._request = None if envelope.sender is None else (envelope.sender, envelope.number)
        if envelope.sender and "\0" in envelope.sender:
            raise InvalidInput("sender cannot hold a NUL character")

    @property
    def asked_by(self) -> str:
        if (named := self._envelope.asked_by) is not None:
            return check_name(named, "asked_by")
        return f"job {self.caller}" if self.caller else self.client.user or ""

    @property
    def run(self) -> Run | None:
        """The run that asks, if one of this node does."""
        return self.parts.runs.find(self.caller) if self.caller else None

    def write(
        self, work: Callable[[Transaction], T], must_sync: bool = True, on_disk: OnDisk | None = None
    ) -> Awaitable[T]:
        """The command's one write. A resend gets its result from the store, as plain JSON."""
        request = self._request
        once = work if request is None else lambda tx: receipts.once(tx, request, work)
        return self.store.write_synced(once, request is not None, must_sync, request, on_disk)

    def advance(self, work: Callable[[Transaction, T], T], so_far: T) -> Awaitable[T]:
        """One of several writes that pass plain JSON along. A resend goes on from the last one committed."""
        request = self._request

        def go_on(tx: Transaction) -> T:
            if request is None:
                return work(tx, so_far)
            [known] = receipts.recall(tx, request) or [so_far]
            receipts.keep(tx, request, reached := work(tx, known))
            return reached

        return self.store.write_synced(go_on, is_repeatable=request is not None)

    def step(self, work: Callable[[Transaction], T]) -> Awaitable[T]:
        """One of a command's several writes. Repeating it must do no harm."""
        return self.store.write_synced(work, is_repeatable=True)

    def read(self, work: Callable[[Database], T]) -> Awaitable[T]:
        return self.client.read(work)
