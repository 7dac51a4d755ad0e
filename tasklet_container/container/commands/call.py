"""What a command is given: the node, the client, and ways to use the store on the client's behalf."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Annotated, Protocol, TypeVar

from msgspec import Meta, Struct

from ...core.assignments import Run
from ...core.new_jobs import JobMaker
from ...core.tasklets import LoadedTasklet
from ...model import job_options
from ...model.encoding import check_name, encode
from ...model.errors import InvalidInput, NotAllowed, NotFound
from ...model.job_options import JobOptions
from ...model.tokens import Token
from ...store import audit, receipts
from ...store.database import Database
from ...store.reach import EVERYTHING, Reach
from ...store.transaction import Transaction
from ..alerts import Alerts
from ..inbox import Inbox
from ..lease import NodeLease
from ..logbook import Logbook
from ..plugins.actors import Actors
from ..plugins.parts import Parts
from ..plugins.profiles import Profiles
from ..problems import ProblemWatch
from ..store_driver import OnDisk
from ..watchers import Watchers

T = TypeVar("T")

Id = job_options.Id
EntryId = Annotated[str, Meta(pattern=r"^[0-9a-f-]{16,60}\Z")]
Count = Annotated[int, Meta(ge=1, le=10_000)]
Timeout = Annotated[float, Meta(ge=0, le=1e10)] | None


class Served(Protocol):
    """All that commands see of the node."""

    parts: Parts
    profiles: Profiles
    actors: Actors
    inbox: Inbox
    watchers: Watchers
    lease: NodeLease
    problems: ProblemWatch
    alerts: Alerts
    logbook: Logbook
    control_port: int | None
    remote_port: int | None
    stopped: asyncio.Future[None]

    def stop(self, force: bool = False, drain: bool = False) -> None: ...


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
    #: With this, another number from the same sender is refused, and not taken for its next request.
    single_use: bool = False
    #: The job on whose behalf it is made.
    caller: Id | None = None
    asked_by: str | None = None
    #: The hash of a token, as which the owner makes the request. The web plugin does so for its callers.
    as_token: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")] | None = None


class Call:
    def __init__(self, node: Served, client: Client, envelope: Envelope, token: Token | None = None) -> None:
        self.node, self.client, self._envelope = node, client, envelope
        self.parts, self.store, self.settings = node.parts, node.parts.store, node.parts.settings
        #: None for the owner.
        self.token = token
        self.masks_secrets = token is not None and token.role == "viewer"
        # A token cannot act for a job, and its senders are its own.
        self.caller = None if token else envelope.caller
        sender = f"{token.label}: {envelope.sender}" if token else envelope.sender
        self._request = None if envelope.sender is None else (sender or "", envelope.number)
        #: Writes what has yet to go into the audit trail.
        self._unaudited: Callable[[Transaction], None] | None = None
        if envelope.sender and "\0" in envelope.sender:
            raise InvalidInput("sender cannot hold a NUL character")

    @property
    def who(self) -> str:
        """The token, job or user that asks."""
        if self.token:
            return self.token.label
        return f"job {self.caller}" if self.caller else self.client.user or ""

    def _signed(self, text: str | None) -> str:
        return self.who if text is None else f"{self.who}: {text}"

    def named(self, name: str | None, what: str) -> str:
        """The name that the caller gives itself. That of a token can only add to the token's own."""
        if name is not None and check_name(name, what) and not self.token:
            return name
        return self._signed(name)

    @property
    def asked_by(self) -> str:
        return self.named(self._envelope.asked_by, "asked_by")

    @property
    def reach(self) -> Reach:
        if (token := self.token) is None:
            return EVERYTHING
        only_by = token.label if token.role == "submitter" else None
        if token.profiles is None:
            return Reach(only_by=only_by)
        readers = self.store.switches.queue_readers.items()
        hidden = frozenset(queue for queue, profiles in readers if not profiles.issubset(token.profiles))
        return Reach(token.profiles, hidden, only_by)

    def job_maker(
        self, loaded: LoadedTasklet, options: JobOptions, actor: str | None, cwd: str | None
    ) -> JobMaker:
        return JobMaker(loaded, self.settings, options, actor, cwd, self.store.switches.versions)

    def encode(self, value: object, what: str) -> bytes:
        """A user's value, within `limits.size` and `limits.depth`."""
        return encode(value, what, self.settings.limits.size, self.settings.limits.depth)

    def require_profile(self, name: str) -> None:
        if self.token and self.token.profiles is not None and name not in self.token.profiles:
            profiles = " and ".join(self.token.profiles)
            raise NotAllowed(f"The token {self.token.name} is for {profiles}, not for profile {name[:100]!r}")

    async def require_jobs(self, ids: Collection[int]) -> None:
        """Refuses a token that names a job or a batch out of its reach."""
        if self.token and ids and (reach := self.reach) != EVERYTHING:
            found = await self.read(lambda db: reach.select(db, ids))
            if others := set(ids).difference(found):
                raise NotFound(f"There is no job {min(others)} within reach of the token {self.token.name}")

    async def await_queue(self, name: str) -> None:
        """A plugin that is being imported may be about to make the queue."""
        if name not in self.store.switches.queues:
            await self.parts.changed.until(lambda: self.node.profiles.have_imported or self.caller)
            await self.step(lambda tx: None)

    def audit_as(self, action: str, summaries: Callable[[Transaction], Mapping[str | None, bytes]]) -> None:
        """An entry for each profile is committed with the first `write` or `advance`, or not at all."""
        note = self._envelope.asked_by
        asked_by = self._signed(note and check_name(note, "asked_by"))

        def record(tx: Transaction) -> None:
            for profile, summary in summaries(tx).items():
                audit.record(tx, audit.Entry(asked_by, action, profile, summary))

        self._unaudited = record

    def record_in_audit(self) -> None:
        """For a change that is not made in the store. It does not wait, since the store may be away.

        A command that can fail once it has begun such a change calls this first.
        """
        if self._unaudited:
            self.store.write_until_stored(self._unaudited)
            self._unaudited = None

    def _guarded(self, work: Callable[..., T]) -> Callable[..., T]:
        """The work, after the check of a single-use sender and the audit entries. An error undoes those."""
        record, self._unaudited = self._unaudited, None
        single_use = self._request if self._envelope.single_use else None
        if not (record or single_use):
            return work

        def guarded(tx: Transaction, *arguments: object) -> T:
            if single_use:
                tx.db.require_exclusive()  # Another node may have a different request with this key.
                receipts.refuse_reuse(tx, single_use)
            if record:  # The work may delete the jobs that tell the profile.
                record(tx)
            return work(tx, *arguments)

        return guarded

    @property
    def run(self) -> Run | None:
        """The run that asks, if one of this node does."""
        return self.parts.runs.find(self.caller) if self.caller else None

    def write(
        self,
        work: Callable[[Transaction], T],
        must_sync: bool = True,
        on_disk: OnDisk | None = None,
        is_plain_submit: bool = False,
    ) -> Awaitable[T]:
        """The command's one write. A resend gets its result from the store, as plain JSON."""
        request, work = self._request, self._guarded(work)
        once = work if request is None else lambda tx: receipts.once(tx, request, work)
        return self.store.write_synced(
            once, request is not None, must_sync, request, on_disk, is_plain_submit
        )

    def advance(self, work: Callable[[Transaction, T], T], so_far: T) -> Awaitable[T]:
        """One of several writes that pass plain JSON along. A resend goes on from the last one committed."""
        request, work = self._request, self._guarded(work)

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
