"""From a caller's arguments and options to a job that can be stored."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

from msgspec import structs

from ..config.container import ContainerSettings
from ..model.arguments import Binder
from ..model.durations import to_seconds
from ..model.encoding import check_name, encode
from ..model.errors import InvalidInput
from ..model.job_options import JobOptions
from ..schedules.when import looks_like_an_instant, read_moment
from ..schedules.zones import find_zone, to_instant
from ..store import actors, intake
from ..store.blocking import Ties
from ..store.catalog import Lane, TaskletKey, TaskletVersion
from ..store.transaction import Transaction
from .tasklets import LoadedTasklet

T = TypeVar("T")
NO_OPTIONS = JobOptions()


class NoVersionFits(InvalidInput):
    """No version of the tasklet that this node knows of takes the arguments. Nothing has been written."""


def template(
    lane: Lane,
    options: JobOptions,
    zone: str | None,
    priority: int,
    locks: tuple[str, ...],
    actor: str | None = None,
) -> intake.NewJob:
    """A job with all but its arguments. An instant without an offset is read in the `zone`."""
    if options.unique_for is not None and options.unique is None:
        raise InvalidInput("unique_for needs a unique key")
    if options.at is not None and options.delay:
        raise InvalidInput("Give at or delay, not both")
    ties = Ties(locks, options.after or (), options.after_finished or ())
    job = intake.NewJob(
        lane,
        b"",
        priority=priority if options.priority is None else options.priority,
        ties=ties if ties != Ties() else None,
        delay=to_seconds(options.delay) if options.delay else 0.0,
        unique=None if options.unique is None else check_name(options.unique, "a unique key"),
        unique_for=to_seconds(options.unique_for) if options.unique_for else None,
        actor=actor,
        at=None if options.at is None else _instant(options.at, "at", zone),
    )
    if isinstance(options.expires, str) and looks_like_an_instant(options.expires):
        job.expires_at = _instant(options.expires, "expires", zone, end_of_day=True)
    elif options.expires is not None:
        job.expires_after = to_seconds(options.expires)
    if job.expires_after == 0 or (job.at and job.expires_at and job.expires_at <= job.at):
        raise InvalidInput("expires must be later than the job is due, or the job could never start")
    return job


def _instant(text: str, option: str, zone: str | None, end_of_day: bool = False) -> float:
    return to_instant(find_zone(zone), read_moment(text, option, end_of_day))


@lru_cache(maxsize=64)
def _template_for(
    key: TaskletKey,
    priority: int,
    own_lock: str | None,
    actor: str | None,
    zone: str | None,
    options: JobOptions,
) -> intake.NewJob:
    lock = None if options.lock is None else check_name(options.lock, "a lock's name")
    locks = intake.user_locks(own_lock, lock) + (() if actor is None else (actors.lock_of(actor),))
    topic = "" if options.prefer_pool is None else check_name(options.prefer_pool, "a pool's name")
    lane = Lane(*key, "demand", topic=topic) if actor is None else Lane(*key, "actor")
    return template(lane, options, zone, priority, locks, actor)


class JobMaker:
    """Makes jobs of one tasklet, and checks their arguments."""

    def __init__(
        self,
        loaded: LoadedTasklet,
        settings: ContainerSettings,
        options: JobOptions,
        actor: str | None,
        cwd: str | None,
        versions: Mapping[TaskletKey, list[TaskletVersion]],
    ) -> None:
        """`versions` are those of the tasklets that differ between nodes. Any of them may take a job."""
        tasklet = loaded.tasklet
        if tasklet.service or tasklet.on_stop:
            kind = "service" if tasklet.service else "stop tasklet"
            raise InvalidInput(f"{tasklet.name} is a {kind}, and cannot be run by hand")
        self._loaded, self._options, self._cwd = loaded, options, cwd
        self._versions = versions.get(loaded.key, ())
        self._actor = None if actor is None else check_name(actor, "an actor's id")
        self._limits, self._what = settings.limits, f"{tasklet.name}'s arguments"
        self._template_with = partial(
            _template_for, loaded.key, tasklet.priority, tasklet.lock, self._actor, settings.timezone
        )
        self.template = self._template_with(options)

    def job(self, args: Any, kwargs: dict[str, Any], options: JobOptions | None = None) -> intake.NewJob:
        made = self._template_with(options.over(self._options)) if options else self.template
        try:
            bound = self._loaded.binder.bind(args, kwargs, self._cwd)
        except InvalidInput as refusal:
            bound = self._with_other_version(lambda binder: binder.bind(args, kwargs, self._cwd), refusal)
        arguments = encode(bound, self._what, self._limits.size, self._limits.depth, wrapped=True)
        return structs.replace(made, arguments=arguments)

    def split_words(self, words: list[str]) -> tuple[list[str], dict[str, str]]:
        try:
            return self._loaded.binder.split_words(words)
        except InvalidInput as refusal:
            return self._with_other_version(lambda binder: binder.split_words(words), refusal)

    def _with_other_version(self, read: Callable[[Binder], T], refusal: InvalidInput) -> T:
        for version in self._versions:
            with suppress(InvalidInput):
                return read(Binder(version.tasklet))
        raise NoVersionFits(str(refusal))

    def admit(self, tx: Transaction, n: int) -> None:
        intake.check_room(tx, n)
        if self._actor is not None:
            actors.use(tx, self._actor, self._loaded.profile, self._loaded.tasklet.plugin)
