"""From a caller's arguments and options to a job that can be stored."""

from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from ..config.container import Limits
from ..model.durations import to_seconds
from ..model.encoding import check_name, encode
from ..model.errors import InvalidInput
from ..model.tasklets import PRIORITIES
from ..store import actors, intake
from ..store.blocking import Ties
from ..store.catalog import Lane, TaskletKey
from ..store.transaction import Transaction
from .tasklets import LoadedTasklet

Priority = Annotated[int, Meta(ge=PRIORITIES[0], le=PRIORITIES[-1])]
_Id = Annotated[int, Meta(ge=0, le=1 << 62)]


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    priority: Priority | None = None
    delay: float | str | None = None
    unique: str | None = None
    unique_for: float | str | None = None
    lock: str | None = None
    after: tuple[_Id, ...] | None = None
    after_finished: tuple[_Id, ...] | None = None

    def over(self, base: "Options") -> "Options":
        return structs.replace(base, **{k: v for k, v in structs.asdict(self).items() if v is not None})


NO_OPTIONS = Options()


def template(
    lane: Lane, options: Options, priority: int, locks: tuple[str, ...], actor: str | None = None
) -> intake.NewJob:
    """A job with all but its arguments."""
    if options.unique_for is not None and options.unique is None:
        raise InvalidInput("unique_for needs a unique key")
    ties = Ties(locks, options.after or (), options.after_finished or ())
    return intake.NewJob(
        lane, b"", priority if options.priority is None else options.priority,
        ties if ties != Ties() else None, to_seconds(options.delay) if options.delay else 0.0,
        None if options.unique is None else check_name(options.unique, "a unique key"),
        to_seconds(options.unique_for) if options.unique_for else None, actor,
    )  # fmt: skip


@lru_cache(maxsize=64)
def _template_for(
    key: TaskletKey, priority: int, own_lock: str | None, actor: str | None, options: Options
) -> intake.NewJob:
    lock = None if options.lock is None else check_name(options.lock, "a lock's name")
    locks = intake.user_locks(own_lock, lock) + (() if actor is None else (actors.lock_of(actor),))
    return template(Lane(*key, "demand" if actor is None else "actor"), options, priority, locks, actor)


class JobMaker:
    """Makes jobs of one tasklet, and checks their arguments."""

    def __init__(
        self, loaded: LoadedTasklet, limits: Limits, options: Options, actor: str | None, cwd: str | None
    ) -> None:
        tasklet = loaded.tasklet
        if tasklet.service or tasklet.on_stop:
            kind = "service" if tasklet.service else "stop tasklet"
            raise InvalidInput(f"{tasklet.name} is a {kind}, and cannot be run by hand")
        self._loaded, self._options, self._cwd = loaded, options, cwd
        self._actor = None if actor is None else check_name(actor, "an actor's id")
        self._limits, self._what = limits, f"{tasklet.name}'s arguments"
        self.template = _template_for(loaded.key, tasklet.priority, tasklet.lock, self._actor, options)

    def job(self, args: Any, kwargs: dict[str, Any], options: Options | None = None) -> intake.NewJob:
        loaded, made = self._loaded, self.template
        if options:
            options = options.over(self._options)
            made = _template_for(
                loaded.key, loaded.tasklet.priority, loaded.tasklet.lock, self._actor, options
            )
        bound = loaded.binder.bind(args, kwargs, self._cwd)
        arguments = encode(bound, self._what, self._limits.size, self._limits.depth, wrapped=True)
        return structs.replace(made, arguments=arguments)

    def admit(self, tx: Transaction, n: int) -> None:
        intake.check_room(tx, n)
        if self._actor is not None:
            actors.use(tx, self._actor, self._loaded.profile, self._loaded.tasklet.plugin)
