"""The handle for what `enqueue` has left in the inbox."""

from __future__ import annotations

from collections.abc import Generator
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic

from .jobs import Job
from .results import Function, R
from .steps import Ask, Steps, awaitable, blocking

if TYPE_CHECKING:
    from .container import Container


class Entry(Generic[R]):
    """It becomes one job when a container takes it in."""

    def __init__(
        self, container: Container, id: str, function: Function = None, transaction: str | None = None
    ) -> None:
        """`transaction` is the application's, if the entry is a part of one."""
        self._container, self.id, self._function, self._transaction = container, id, function, transaction

    def __repr__(self) -> str:
        return f"<Entry {self.id}>"

    def _job(self, timeout: float | None = None) -> Steps[Job[R]]:
        """Waits until it has been taken in. Raises `TimeoutError`, or `NotFound` after a rollback."""
        answer = yield Ask(
            self._container, "entry", id=self.id, transaction=self._transaction,
            timeout=timeout and max(timeout, 0),
        )  # fmt: skip
        if answer["job"] is None:
            raise TimeoutError(f"{self!r} waits, after {timeout:g} s, for {answer['waiting_for']}")
        return Job(self._container, answer["job"], function=self._function)

    job, ajob = blocking(_job), awaitable(_job)

    def _result(self, timeout: float | None = None) -> Steps[R]:
        """The job's result. The timeout covers both waits."""
        began = monotonic()
        job = yield from self._job(timeout)
        return (yield from job._result(timeout and max(timeout - (monotonic() - began), 0)))

    result, aresult = blocking(_result), awaitable(_result)

    def __await__(self) -> Generator[Any, None, R]:
        return self.aresult().__await__()
