"""Handles for a named queue, and for a job claimed from one."""

from __future__ import annotations

from collections.abc import Iterable
from traceback import format_exception
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from ..model.durations import Duration, to_seconds
from ..model.errors import ClaimLost
from ..model.jobs import JobState
from ..model.signals import Defer
from .jobs import Batch, Job, Record
from .session import Session
from .tasklets import job_options

if TYPE_CHECKING:
    from .container import Container


class ClaimedJob(Job):
    """As a context, it completes the job at a normal exit, and fails it on an exception."""

    def __init__(self, container: Container, session: Session, answer: dict[str, Any]) -> None:
        super().__init__(container, answer["job"]["id"], answer["job"])
        self._session, self._claim, self._payload = session, answer["claim"], answer["job"]["payload"]
        session.holds[self.id] = self

    @property
    def payload(self) -> Any:
        return self._payload

    @property
    def held(self) -> bool:
        return self._session.holds.get(self.id) is self

    def _finish(self, outcome: str, **parameters: Any) -> None:
        try:
            self._fields = self._container.request(
                "finish",
                id=self.id,
                claim=self._claim,
                session=self._session.id,
                outcome=outcome,
                **parameters,
            )
        except ClaimLost:
            self._let_go()
            raise
        self._let_go()

    def _let_go(self) -> None:
        if self.held:
            del self._session.holds[self.id]

    def complete(self, result: Any = None, message: str | None = None) -> None:
        self._finish("succeeded", result=result, message=message)

    def fail(self, error: str | BaseException) -> None:
        if isinstance(error, str):
            return self._finish("failed", message=error)
        message, trace = (
            text.encode(errors="replace").decode() for text in (str(error), "".join(format_exception(error)))
        )
        return self._finish("failed", message=message, error_type=type(error).__name__, traceback=trace)

    def release(self, delay: Duration = 0) -> None:
        """Put it back in its queue."""
        self._finish("deferred", delay=to_seconds(delay))

    def delete(self) -> None:
        if self.held:
            self._finish("deleted")
            self._fields = None
        else:
            super().delete()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        try:
            if not self.held:
                return False
            if error is None:
                self.complete()
            elif isinstance(error, Defer):
                self.release(error.seconds)
            elif isinstance(error, Exception):
                self.fail(error)
            else:  # Ctrl-C or an exit is no fault of the job's.
                self.release()
        finally:
            self._let_go()
        return isinstance(error, Defer)


class Queue:
    def __init__(self, container: Container, name: str) -> None:
        self._container, self.name = container, name

    def __repr__(self) -> str:
        return f"<Queue {self.name}>"

    def add(
        self, payload: Any = None, topic: str | None = None, priority: int | None = None,
        name: str | None = None, note: str | None = None, **options: Any,
    ) -> Job:  # fmt: skip
        """Returns once the job is on disk. `options` are those of a tasklet's `options`."""
        answer = self._container.request(
            "queue.add", queue=self.name, payload=payload, topic=topic, name=name, note=note,
            options=job_options(priority, **options),
        )  # fmt: skip
        return Job(self._container, answer["id"], duplicate=answer["duplicate"])

    def add_many(self, payloads: Iterable[Any], topic: str | None = None, **options: Any) -> Batch:
        answer = self._container.request(
            "queue.add_many",
            queue=self.name,
            payloads=list(payloads),
            topic=topic,
            options=job_options(**options),
        )
        return Batch(self._container, answer["id"])

    def claim(
        self, topic: str | None = None, min_priority: int | None = None, max_priority: int | None = None,
        timeout: float | None = None,
    ) -> ClaimedJob:  # fmt: skip
        """The most urgent matching job. Blocks until there is one, or raises `TimeoutError`."""
        while True:
            session = self._container.session
            try:
                answer = self._container.request(
                    "claim", queue=self.name, session=session.id, topic=topic, min_priority=min_priority,
                    max_priority=max_priority, timeout=timeout and max(timeout, 0),
                )  # fmt: skip
            except ClaimLost:
                session.ended.set()
                continue
            if answer is None:
                raise TimeoutError(f"Queue {self.name} had no job to claim within {timeout:g} s")
            return ClaimedJob(self._container, session, answer)

    def jobs(
        self,
        states: Iterable[JobState] = ("queued", "running"),
        topic: str | None = None,
        limit: int | None = None,
    ) -> list[Job]:
        """By default the unfinished ones, in the order in which they would be claimed."""
        found = self._container.jobs(queue=self.name, states=states, topic=topic, limit=limit)
        return sorted(found, key=lambda job: (job.priority, job.id))

    def claimed(self) -> list[ClaimedJob]:
        """The jobs that this client holds."""
        held = list(self._container.session.holds.values())
        return [job for job in held if isinstance(job, ClaimedJob) and job.queue == self.name]

    @property
    def counts(self) -> Record:
        return Record(self._container.request("queue", name=self.name))

    @property
    def suspended(self) -> bool:
        return bool(self.counts["suspended"])

    @suspended.setter
    def suspended(self, suspended: bool) -> None:
        self._container.request("queue.suspend", name=self.name, suspended=suspended)

    def suspend(self) -> None:
        self.suspended = True

    def resume(self) -> None:
        self.suspended = False

    def delete(self, force: bool = False) -> None:
        self._container.request("queue.delete", name=self.name, force=force)
