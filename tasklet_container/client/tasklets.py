"""The handle for a tasklet: calling it, submitting it, and scheduling it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Unpack

from ..model.durations import Duration
from ..model.errors import InvalidInput
from ..model.home import working_folder
from ..model.inbox import new_id
from ..model.job_options import JobKeywords, to_request
from ..model.specs import make_spec
from .entries import Entry
from .jobs import Batch, Job
from .records import Record
from .results import Function, P, R
from .steps import Ask, Steps, awaitable, blocking

if TYPE_CHECKING:
    from .container import Container


class Item(NamedTuple):
    """One job of a batch, with options of its own."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    options: dict[str, Any]


class TaskletHandle(Generic[P, R]):
    """One that was made from a function has that function's parameters and result."""

    def __init__(
        self, container: Container, address: dict[str, Any], function: Function = None, connection: Any = None
    ) -> None:
        self._connection = connection
        self._container, self._address, self._function = container, address, function
        self.name: str = address["tasklet"]
        self.profile: str = address["profile"]

    def __repr__(self) -> str:
        return f"<Tasklet {self.name} of {self.profile}>"

    def options(self, *, connection: Any = None, **options: Unpack[JobKeywords]) -> TaskletHandle[P, R]:
        """A handle whose jobs get these options. With `connection`, `enqueue` joins its transaction."""
        address = self._address | {"options": self._address.get("options", {}) | to_request(options)}
        connection = self._connection if connection is None else connection
        return TaskletHandle(self._container, address, self._function, connection)

    def _send(self, method: str, **parameters: Any) -> Ask:
        if self._connection is not None:
            raise InvalidInput("Only enqueue can join the transaction of `connection`")
        return Ask(self._container, method, **self._address, cwd=working_folder(), **parameters)

    def _submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Steps[Job[R]]:
        """Returns once the job is on disk."""
        answer = yield self._send("submit", args=args, kwargs=kwargs)
        return Job(self._container, answer["id"], duplicate=answer["duplicate"], function=self._function)

    submit, asubmit = blocking(_submit), awaitable(_submit)

    def _call(self, /, *args: P.args, **kwargs: P.kwargs) -> Steps[R]:
        """Submit, wait, and return the result."""
        answer = yield self._send("submit", args=args, kwargs=kwargs, wait=True)
        job: Job[R] = Job(self._container, answer["id"], answer, function=self._function)
        return job.outcome()

    call, acall = blocking(_call), awaitable(_call)

    def _enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Steps[Entry[R]]:
        """Returns once the entry is durable, or a part of the transaction. It needs no running container."""
        return (yield from self._enqueue_as(new_id(), args, kwargs))

    def _enqueue_as(self, id: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Steps[Entry[R]]:
        """For Django's back end, which gives out an entry's id before the entry is written."""
        transaction = None
        parameters = self._address | {"args": args, "kwargs": kwargs, "cwd": working_folder()}
        if inbox := self._container.transport.inbox(self._connection is not None):
            transaction = yield from inbox.add(id, parameters, self._connection)
        else:
            yield Ask(self._container, "submit", **parameters, entry=id)
        return Entry(self._container, id, self._function, transaction)

    enqueue, aenqueue = blocking(_enqueue), awaitable(_enqueue)

    def item(self, /, *args: P.args, **kwargs: P.kwargs) -> Item:
        """For `submit_many`: one job, with this handle's options."""
        return Item(args, kwargs, self._address.get("options", {}))

    def _submit_many(self, items: Iterable[Mapping[str, Any] | Sequence[Any] | Item]) -> Steps[Batch[R]]:
        """All or none. An item is a dict of keyword arguments, a tuple of positional ones, or an `item`."""
        listed = as_items(items)
        return Batch(self._container, (yield self._send("submit_many", items=listed))["id"], self._function)

    submit_many, asubmit_many = blocking(_submit_many), awaitable(_submit_many)

    def _control(self, method: str, **parameters: Any) -> Steps[Record]:
        return Record(
            (yield Ask(self._container, method, profile=self.profile, tasklet=self.name, **parameters))
        )

    def _info(self) -> Steps[Record]:
        return (yield from self._control("info"))

    info, ainfo = blocking(_info), awaitable(_info)

    def _schedule(self, when: Duration | datetime, *, add: bool = False, **options: Any) -> Steps[Record]:
        """Replace its schedules or, with `add`, give it one more. The options are the decorators'."""
        return (yield from self._control("schedule", schedules=[make_spec(when, **options)], add=add))

    schedule, aschedule = blocking(_schedule), awaitable(_schedule)

    def _unschedule(self, *, reset: bool = False) -> Steps[Record]:
        return (yield from self._control("unschedule", reset=reset))

    unschedule, aunschedule = blocking(_unschedule), awaitable(_unschedule)

    def _suspend(self) -> Steps[Record]:
        return (yield from self._control("suspend"))

    suspend, asuspend = blocking(_suspend), awaitable(_suspend)

    def _resume(self) -> Steps[Record]:
        return (yield from self._control("resume"))

    resume, aresume = blocking(_resume), awaitable(_resume)

    def _restart(self) -> Steps[Record]:
        """For a service: stop it and start it again. Returns once its old runs have ended."""
        return (yield from self._control("restart"))

    restart, arestart = blocking(_restart), awaitable(_restart)


def as_items(items: Iterable[object]) -> list[Item | dict[str, Any]]:
    return [item if type(item) is dict else _as_item(item) for item in items]


def _as_item(item: object) -> Item | dict[str, Any]:
    if isinstance(item, Item):
        return item
    if isinstance(item, Mapping):
        return dict(item)
    if isinstance(item, tuple | list):
        return Item(item, {}, {})
    raise InvalidInput(
        f"An item is a dict of keyword arguments or a tuple of positional ones, got {item!r:.100}"
    )
