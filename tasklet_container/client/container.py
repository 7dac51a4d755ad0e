"""`connect`, and the client that it gives."""

from __future__ import annotations

import os
from collections.abc import Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, Self, overload

from ..model.durations import Duration, to_seconds
from ..model.jobs import STATES, JobState
from ..model.names import name_of
from .actors import Actor
from .endpoint import endpoint_for
from .entries import Entry
from .jobs import Batch, Job
from .queues import Queue
from .records import Record
from .results import P, R
from .steps import Ask, Steps, awaitable, blocking
from .tasklets import TaskletHandle
from .transport import Sockets, Transport

if TYPE_CHECKING:
    from .session import Session

_PAGE = 1000


def connect(
    home: str | os.PathLike[str] | None = None,
    *,
    token: str | None = None,
    profile: str = "default",
    patience: Duration = 60,
    lazy: bool = False,
) -> Container:
    """Raises `Unavailable` if no container is running, unless `lazy` leaves reaching it to the first use.

    `home` may be a `tasklets://` address, which needs a `token`, here or in TASKLETS_TOKEN.
    `patience` is how long the container may later be away, or frozen, before a call raises.
    """
    return Container(Sockets(endpoint_for(home, token, to_seconds(patience)), lazy), profile)


class Container:
    """Safe to share between threads and event loops, and to keep across a fork."""

    def __init__(self, transport: Transport, profile: str) -> None:
        self.transport, self._profile = transport, profile
        self.closed = False

    def _request(self, method: str, /, **parameters: Any) -> Steps[Any]:
        """Any method of the control socket."""
        return (yield Ask(self, method, **parameters))

    request, arequest = blocking(_request), awaitable(_request)

    @overload
    def tasklet(self, name: str, profile: str | None = None) -> TaskletHandle: ...
    @overload
    def tasklet(
        self, name: Callable[P, Coroutine[Any, Any, R]], profile: str | None = None
    ) -> TaskletHandle[P, R]: ...
    @overload
    def tasklet(self, name: Callable[P, R], profile: str | None = None) -> TaskletHandle[P, R]: ...
    def tasklet(self, name: str | Callable[..., Any], profile: str | None = None) -> TaskletHandle:
        """By name, or by function for typed calls. Whether it exists is checked when the handle is used."""
        profile = profile or self._profile
        if isinstance(name, str):
            return TaskletHandle(self, {"profile": profile, "tasklet": name})
        return TaskletHandle(self, {"profile": profile, "tasklet": name_of(name)}, name)

    def _job(self, id: int | None = None, *, unique: str | None = None, **whose: str) -> Steps[Job]:
        """Where several use the `unique` key, name its `tasklet`, `profile`, `actor` or `queue`."""
        fields = yield Ask(self, "job", id=id, unique=unique, **whose)
        return Job(self, fields["id"], fields)

    job, ajob = blocking(_job), awaitable(_job)

    def _jobs(
        self, *, states: Iterable[JobState] = STATES, limit: int | None = 100, **filters: Any
    ) -> Steps[list[Job]]:
        """Newest first. Filters: `profile`, `tasklet`, `queue`, `topic`, `batch`, `actor` and `text`."""
        found: list[Job] = []
        filters["states"] = [states] if isinstance(states, str) else list(states)
        while limit is None or len(found) < limit:
            page = yield Ask(
                self, "jobs", **filters, limit=_PAGE if limit is None else min(limit - len(found), _PAGE)
            )
            found += [Job(self, fields["id"], fields) for fields in page["jobs"]]
            if (before := page["before"]) is None:
                break
            filters["before"] = before
        return found

    jobs, ajobs = blocking(_jobs), awaitable(_jobs)

    def entry(self, id: str) -> Entry:
        """What an `enqueue` returned, by its id. The id is checked when the handle is used."""
        return Entry(self, id)

    def _batch(self, id: int) -> Steps[Batch]:
        return Batch(self, (yield Ask(self, "batch", id=id))["id"])

    batch, abatch = blocking(_batch), awaitable(_batch)

    def _queue(self, name: str, create: bool = False) -> Steps[Queue]:
        return Queue(self, (yield Ask(self, "queue", name=name, create=create))["name"])

    queue, aqueue = blocking(_queue), awaitable(_queue)

    def _queues(self) -> Steps[list[Queue]]:
        return [Queue(self, each["name"]) for each in (yield Ask(self, "queues"))]

    queues, aqueues = blocking(_queues), awaitable(_queues)

    def _actor(
        self,
        id: str | None = None,
        *,
        plugin: str | None = None,
        profile: str | None = None,
        create: bool = False,
        exclusive: bool = False,
        values: dict[str, Any] | None = None,
        idle: Duration | None = None,
    ) -> Steps[Actor]:
        """Get one or, with `create`, get or create it. With `exclusive` or no id, it is a new one."""
        fields = yield Ask(
            self, "actor", id=id, plugin=plugin, profile=profile or (self._profile if plugin else None),
            create=create, exclusive=exclusive, values=values,
            idle=None if idle is None else to_seconds(idle),
        )  # fmt: skip
        return Actor(self, fields)

    actor, aactor = blocking(_actor), awaitable(_actor)

    def _actors(self) -> Steps[list[Actor]]:
        return [Actor(self, fields) for fields in (yield Ask(self, "actors"))]

    actors, aactors = blocking(_actors), awaitable(_actors)

    def _emit(self, event: str, data: Any = None) -> Steps[list[Job]]:
        """Returns the jobs of the event's handlers, once they are on disk."""
        return [Job(self, job) for job in (yield Ask(self, "emit", event=event, data=data))]

    emit, aemit = blocking(_emit), awaitable(_emit)

    def _status(self, profile: str | None = None) -> Steps[Record]:
        return Record((yield Ask(self, "status", profile=profile)))

    status, astatus = blocking(_status), awaitable(_status)

    @property
    def session(self) -> Session:
        return self.transport.session()

    def close(self) -> None:
        """Jobs that it has claimed go back to their queues, and callbacks still waiting are dropped."""
        self.closed = True
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
