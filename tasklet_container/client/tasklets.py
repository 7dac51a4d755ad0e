"""The handle for a tasklet: calling it, submitting it, and scheduling it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from ..model.durations import Duration, to_seconds
from ..model.errors import InvalidInput
from ..model.specs import make_spec
from .jobs import Batch, Job, Record

if TYPE_CHECKING:
    from .container import Container

Cause = Job | Batch | int
Causes = Cause | Iterable[Cause]


class Item(NamedTuple):
    """One job of a batch, with options of its own."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    options: dict[str, Any]


def job_options(
    priority: int | None = None,
    delay: Duration | None = None,
    unique: str | None = None,
    unique_for: Duration | None = None,
    lock: str | None = None,
    after: Causes | None = None,
    after_finished: Causes | None = None,
) -> dict[str, Any]:
    options = {
        "priority": priority, "delay": None if delay is None else to_seconds(delay), "unique": unique,
        "unique_for": None if unique_for is None else to_seconds(unique_for), "lock": lock,
        "after": _ids(after), "after_finished": _ids(after_finished),
    }  # fmt: skip
    return {name: value for name, value in options.items() if value is not None}


def _ids(causes: Causes | None) -> list[int] | None:
    if causes is None:
        return None
    return [
        each if isinstance(each, int) else each.id
        for each in ([causes] if isinstance(causes, Cause) else causes)
    ]


class TaskletHandle:
    def __init__(self, container: Container, address: dict[str, Any]) -> None:
        self._container, self._address = container, address
        self.name: str = address["tasklet"]
        self.profile: str = address["profile"]

    def __repr__(self) -> str:
        return f"<Tasklet {self.name} of {self.profile}>"

    def options(
        self,
        *,
        priority: int | None = None,
        delay: Duration | None = None,
        unique: str | None = None,
        unique_for: Duration | None = None,
        lock: str | None = None,
        after: Causes | None = None,
        after_finished: Causes | None = None,
    ) -> TaskletHandle:
        """A handle whose jobs get these options."""
        given = job_options(priority, delay, unique, unique_for, lock, after, after_finished)
        return TaskletHandle(
            self._container, self._address | {"options": self._address.get("options", {}) | given}
        )

    def _send(self, method: str, **parameters: Any) -> Any:
        return self._container.request(method, **self._address, cwd=os.getcwd(), **parameters)

    def submit(self, /, *args: Any, **kwargs: Any) -> Job:
        """Returns once the job is on disk."""
        answer = self._send("submit", args=args, kwargs=kwargs)
        return Job(self._container, answer["id"], duplicate=answer["duplicate"])

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Submit, wait, and return the result."""
        answer = self._send("submit", args=args, kwargs=kwargs, wait=True)
        return Job(self._container, answer["id"], answer).outcome()

    async def asubmit(self, /, *args: Any, **kwargs: Any) -> Job:
        from asyncio import to_thread

        return await to_thread(self.submit, *args, **kwargs)

    async def acall(self, /, *args: Any, **kwargs: Any) -> Any:
        return await (await self.asubmit(*args, **kwargs))

    def item(self, /, *args: Any, **kwargs: Any) -> Item:
        """For `submit_many`: one job, with this handle's options."""
        return Item(args, kwargs, self._address.get("options", {}))

    def submit_many(self, items: Iterable[Mapping[str, Any] | Sequence[Any] | Item]) -> Batch:
        """All or none. An item is a dict of keyword arguments, a tuple of positional ones, or an `item`."""
        listed = [item if type(item) is dict else _as_item(item) for item in items]
        return Batch(self._container, self._send("submit_many", items=listed)["id"])

    def _control(self, method: str, **parameters: Any) -> Record:
        return Record(self._container.request(method, profile=self.profile, tasklet=self.name, **parameters))

    def info(self) -> Record:
        return self._control("info")

    def schedule(self, when: Duration | datetime, *, add: bool = False, **options: Any) -> Record:
        """Replace its schedules or, with `add`, give it one more. The options are the decorators'."""
        return self._control("schedule", schedules=[make_spec(when, **options)], add=add)

    def unschedule(self, *, reset: bool = False) -> Record:
        return self._control("unschedule", reset=reset)

    def suspend(self) -> Record:
        return self._control("suspend")

    def resume(self) -> Record:
        return self._control("resume")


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
