"""`connect`, and the client that it gives."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from ..model.durations import Duration, to_seconds
from ..model.home import Home
from ..model.jobs import STATES, JobState
from .actors import Actor
from .jobs import Batch, Job, Record
from .links import Links
from .queues import Queue
from .session import Session
from .tasklets import TaskletHandle

if TYPE_CHECKING:
    from .watcher import Watcher

_PAGE = 1000


def connect(
    home: str | os.PathLike[str] | None = None, *, profile: str = "default", patience: Duration = 60
) -> Container:
    """Raises `Unavailable` if no container is running. `patience` is how long a later restart may take."""
    return Container(Links(Home.find(home), to_seconds(patience)), profile)


class Container:
    """Safe to share between threads, and to keep across a fork."""

    def __init__(self, links: Links, profile: str) -> None:
        self._links, self._profile = links, profile
        self._watcher: Watcher | None = None
        self._session: Session | None = None
        self._locks: dict[int, threading.Lock] = {}

    def request(self, method: str, /, **parameters: Any) -> Any:
        """Any method of the control socket."""
        return self._links.request(method, parameters)

    def tasklet(self, name: str, profile: str | None = None) -> TaskletHandle:
        """The name is checked when the handle is used."""
        return TaskletHandle(self, {"profile": profile or self._profile, "tasklet": name})

    def job(self, id: int | None = None, *, unique: str | None = None) -> Job:
        fields = self.request("job", id=id, unique=unique)
        return Job(self, fields["id"], fields)

    def jobs(
        self, *, states: Iterable[JobState] = STATES, limit: int | None = 100, **filters: Any
    ) -> list[Job]:
        """Newest first. Filters: `profile`, `tasklet`, `queue`, `topic`, `batch`, `actor` and `text`."""
        found: list[Job] = []
        filters["states"] = [states] if isinstance(states, str) else list(states)
        while limit is None or len(found) < limit:
            page = self.request(
                "jobs", **filters, limit=_PAGE if limit is None else min(limit - len(found), _PAGE)
            )
            found += [Job(self, fields["id"], fields) for fields in page["jobs"]]
            if (before := page["before"]) is None:
                break
            filters["before"] = before
        return found

    def batch(self, id: int) -> Batch:
        return Batch(self, self.request("batch", id=id)["id"])

    def queue(self, name: str, create: bool = False) -> Queue:
        return Queue(self, self.request("queue", name=name, create=create)["name"])

    def queues(self) -> list[Queue]:
        return [Queue(self, each["name"]) for each in self.request("queues")]

    def actor(
        self,
        id: str | None = None,
        *,
        plugin: str | None = None,
        profile: str | None = None,
        create: bool = False,
        exclusive: bool = False,
        values: dict[str, Any] | None = None,
        idle: Duration | None = None,
    ) -> Actor:
        """Get one or, with `create`, get or create it. With `exclusive` or no id, it is a new one."""
        fields = self.request(
            "actor", id=id, plugin=plugin, profile=profile or (self._profile if plugin else None),
            create=create, exclusive=exclusive, values=values,
            idle=None if idle is None else to_seconds(idle),
        )  # fmt: skip
        return Actor(self, fields)

    def actors(self) -> list[Actor]:
        return [Actor(self, fields) for fields in self.request("actors")]

    def emit(self, event: str, data: Any = None) -> list[Job]:
        """Returns the jobs of the event's handlers, once they are on disk."""
        return [Job(self, job) for job in self.request("emit", event=event, data=data)]

    def status(self, profile: str | None = None) -> Record:
        return Record(self.request("status", profile=profile))

    @property
    def _lock(self) -> threading.Lock:
        """A lock that was held at a fork stays held in the child, so each process has its own."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    @property
    def watcher(self) -> Watcher:
        with self._lock:
            if self._watcher is None or self._watcher.pid != os.getpid():
                from .watcher import Watcher

                self._watcher = Watcher(self._links)
            return self._watcher

    @property
    def session(self) -> Session:
        with self._lock:
            if self._session is None or self._session.pid != os.getpid() or self._session.ended.is_set():
                self._session = Session(self._links)
            return self._session

    @property
    def closed(self) -> bool:
        return self._links.closed

    def close(self) -> None:
        """Jobs that it has claimed go back to their queues, and callbacks still waiting are dropped."""
        self._links.close()
        if self._watcher and self._watcher.pid == os.getpid():
            self._watcher.ring()
        if self._session and self._session.pid == os.getpid():
            self._session.ended.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
