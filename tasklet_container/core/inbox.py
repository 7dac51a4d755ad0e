"""Turning the inbox's entries into jobs."""

from collections.abc import Collection
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Struct, structs

from ..config.container import ContainerSettings
from ..model.arguments import unchecked
from ..model.encoding import check_name, encode, exact_decoder
from ..model.errors import InvalidInput
from ..model.inbox import StoredEntry, time_of
from ..model.job_options import JobOptions
from ..store import descriptions, endings, events, inbox, intake
from ..store.catalog import Lane, TaskletKey
from ..store.intake import NewJob
from ..store.transaction import Transaction
from .new_jobs import NO_OPTIONS, JobMaker
from .tasklets import LoadedTasklet, LoadedTasklets, PluginKey

#: Where the failed job goes of an entry that is too damaged to name its tasklet.
_UNREADABLE = Lane("system", "inbox.unreadable", "demand")


class _Request(Struct, forbid_unknown_fields=True):
    """An entry's data. The options are read apart, so that bad ones fail a job of the right tasklet."""

    tasklet: str
    profile: str = "default"
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}
    cwd: str | None = None
    options: dict[str, Any] = {}
    actor: str | None = None
    caller: int | None = None
    asked_by: str = "inbox"
    #: A restore adds this where work may have gone on after the backup.
    may_have_run: bool = False


read_request = exact_decoder(_Request)
_read_options = exact_decoder(JobOptions)


class _Draft(NamedTuple):
    """The job that an entry is about to become."""

    entry: str
    job: NewJob
    asked_by: str = "inbox"
    caller: int | None = None
    #: Why it fails at once.
    refusal: str | None = None
    #: Checks that only the store can make.
    maker: JobMaker | None = None


class Intake:
    """The inbox's part of one transaction. `loading` has the plugins whose code may be about to change."""

    def __init__(
        self,
        tx: Transaction,
        tasklets: LoadedTasklets,
        loading: Collection[PluginKey],
        settings: ContainerSettings,
    ) -> None:
        self._tx, self._tasklets, self._loading, self._settings = tx, tasklets, loading, settings
        self._stored: LoadedTasklets | None = None

    def bring_back(self, waited_for: Collection[TaskletKey]) -> None:
        """Give the entries that were set aside another turn, where their tasklet is now known."""
        inbox.bring_back(self._tx.db, [key for key in waited_for if self._named(*key)])

    def take_oldest(self) -> int:
        """Returns how many entries it has dealt with. Raises `Unavailable` at `limits.queued`."""
        tx = self._tx
        intake.check_room(tx, 1)
        entries = inbox.oldest_fresh(tx.db, tx.most_queued - tx.memory.queued)
        drafts, unknown = [], []
        for entry in entries:
            try:
                request = read_request(entry.data)
                for name in (request.profile, request.tasklet, request.asked_by):
                    check_name(name, "a name")
            except (ValueError, RecursionError) as error:
                why = f"the inbox's entry {entry.id} cannot be read: {error!s:.300}"
                drafts.append(_Draft(entry.id, NewJob(_UNREADABLE, b"{}"), refusal=why))
                continue
            if draft := self._draft(entry, request):
                drafts.append(draft)
            else:
                unknown.append((entry.id, request.profile, request.tasklet))
        inbox.set_aside(tx.db, unknown)
        for (needs_care, *_), alike in groupby(drafts, lambda it: (bool(it.maker), it.asked_by, it.caller)):
            if needs_care:
                for draft in alike:
                    self._add_carefully(draft)
            else:
                self._add(list(alike))
        return len(entries)

    def _named(self, profile: str, name: str) -> list[LoadedTasklet]:
        """The store also knows tasklets that are broken here, or loaded on another node."""
        if found := self._tasklets.named(profile, name):
            return found
        if self._stored is None:
            stored = descriptions.load(self._tx.db).items()
            self._stored = LoadedTasklets(LoadedTasklet(owner, tasklet) for (owner, _), tasklet in stored)
        return self._stored.named(profile, name)

    def _draft(self, entry: StoredEntry, request: _Request) -> _Draft | None:
        """None for an entry that must wait for its tasklet."""
        if not (found := self._named(request.profile, request.tasklet)):
            return None
        loaded, maker = found[0], None
        try:
            if len(found) > 1:
                names = " or ".join(each.tasklet.name for each in found)
                raise InvalidInput(f"{request.tasklet!r} could be {names}; give the full name")
            options = _read_options(encode(request.options, "options")) if request.options else NO_OPTIONS
            maker = JobMaker(
                loaded, self._settings, options, request.actor, request.cwd, self._tx.catalog.versions
            )
            job = maker.job(request.args, request.kwargs)
        except (ValueError, RecursionError) as error:
            # Only the code in force may refuse an entry: the application may be a deploy ahead of it.
            if loaded.plugin in self._loading or self._tasklets.by_key.get(loaded.key) is not loaded:
                return None
            job = maker.template if maker else NewJob(Lane(*loaded.key, "demand"), b"")
            if len(found) > 1:
                job = NewJob(Lane(request.profile, request.tasklet, "demand"), b"")
            job = structs.replace(job, arguments=self._kept_arguments(loaded, request))
            return _Draft(entry.id, _untied(job), request.asked_by, request.caller, str(error))
        if request.may_have_run and loaded.tasklet.at_most_once:
            return _Draft(entry.id, _untied(job), request.asked_by, request.caller, inbox.MAY_HAVE_RUN)
        if job.at is None and (job.delay or job.expires_after):  # Both count from the enqueue, not from now.
            job.at, job.delay = min(time_of(entry.id), self._tx.now) + job.delay, 0
        needs_store = job.actor or options.after or options.after_finished
        return _Draft(entry.id, job, request.asked_by, request.caller, maker=maker if needs_store else None)

    def _kept_arguments(self, loaded: LoadedTasklet, request: _Request) -> bytes:
        """A refused job keeps them, so that it can be retried once the tasklet has been changed to fit."""
        given, limits = unchecked(loaded.tasklet, request.args, request.kwargs), self._settings.limits
        try:
            return encode(given, "the arguments", limits.size, limits.depth, wrapped=True)
        except InvalidInput:
            return b'{"(too large to keep)":null}'

    def _add_carefully(self, draft: _Draft) -> None:
        """For a job that refers to an actor or to other jobs, which may be gone."""

        def add(tx: Transaction) -> None:
            assert draft.maker
            draft.maker.admit(tx, 0)
            self._add([draft])

        try:
            self._tx.undoing_on_error(add)
        except InvalidInput as error:
            self._add([draft._replace(job=_untied(draft.job), refusal=str(error))])

    def _add(self, drafts: list[_Draft]) -> None:
        tx, first = self._tx, drafts[0]
        added = intake.add(tx, [it.job for it in drafts], first.asked_by, events.is_quiet(tx, first.caller))
        inbox.record_jobs(tx.db, [(it.entry, job) for it, job in zip(drafts, added.ids, strict=True)])
        endings.cancel_queued(tx, added.doomed)
        endings.fail_queued(
            tx, {job: it.refusal for it, job in zip(drafts, added.ids, strict=True) if it.refusal}
        )


def _untied(job: NewJob) -> NewJob:
    """A job that is to fail at once takes no key, and waits for nothing. It keeps its locks for a retry."""
    ties = job.ties and structs.replace(job.ties, after=(), after_finished=())
    return structs.replace(job, ties=ties, delay=0.0, at=None, unique=None, unique_for=None)
