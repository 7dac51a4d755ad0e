"""Handles for a named queue, and for a job claimed from one."""

from __future__ import annotations

from collections.abc import Iterable
from traceback import format_exception
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from ..model.durations import Duration, to_seconds
from ..model.errors import ClaimLost
from ..model.job_options import to_request
from ..model.jobs import JobState
from ..model.signals import Defer
from .jobs import Batch, Job
from .records import Record
from .steps import Ask, ResultOf, Steps, awaitable, block_on, blocking

if TYPE_CHECKING:
    from .container import Container
    from .session import Session


class ClaimedJob(Job):
    """As a context, it completes the job at a normal exit, and fails it on an exception."""

    def __init__(self, container: Container, session: Session, answer: dict[str, Any]) -> None:
        super().__init__(container, answer["job"]["id"], answer["job"])
        self._session, self._claim, self._whole_payload = session, answer["claim"], answer["job"]["payload"]
        session.holds[self.id] = self

    @property
    def payload(self) -> Any:
        return self._whole_payload

    @property
    def held(self) -> bool:
        return self._session.holds.get(self.id) is self

    def _finish(self, outcome: str, **parameters: Any) -> Steps[None]:
        try:
            self._fields = yield Ask(
                self._container,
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

    def _complete(self, result: Any = None, message: str | None = None) -> Steps[None]:
        # A claimant that has seen a cancel request may have left work undone.
        outcome = "cancelled" if self._fields and self.cancel_requested else "succeeded"
        yield from self._finish(outcome, result=result, message=message)

    complete, acomplete = blocking(_complete), awaitable(_complete)

    def _fail(self, error: str | BaseException) -> Steps[None]:
        if isinstance(error, str):
            yield from self._finish("failed", message=error)
            return
        message, trace = (
            text.encode(errors="replace").decode() for text in (str(error), "".join(format_exception(error)))
        )
        yield from self._finish("failed", message=message, error_type=type(error).__name__, traceback=trace)

    fail, afail = blocking(_fail), awaitable(_fail)

    def _release(self, delay: Duration = 0) -> Steps[None]:
        """Put it back in its queue."""
        yield from self._finish("deferred", delay=to_seconds(delay))

    release, arelease = blocking(_release), awaitable(_release)

    def _remove(self) -> Steps[None]:
        return self._finish("deleted") if self.held else super()._remove()

    def __enter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    def _leave(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None, /
    ) -> Steps[bool]:
        try:
            if not self.held:
                return False
            if error is None:
                yield from self._complete()
            elif isinstance(error, Defer):
                yield from self._release(error.seconds)
            elif isinstance(error, Exception):
                yield from self._fail(error)
            else:  # Ctrl-C, an exit or a cancelled task is no fault of the job's.
                yield from self._release()
        finally:
            self._let_go()
        return isinstance(error, Defer)

    __exit__, __aexit__ = blocking(_leave), awaitable(_leave)


class Queue:
    def __init__(self, container: Container, name: str) -> None:
        self._container, self.name = container, name

    def __repr__(self) -> str:
        return f"<Queue {self.name}>"

    def _add(
        self, payload: Any = None, topic: str | None = None, priority: int | None = None,
        name: str | None = None, note: str | None = None, **options: Any,
    ) -> Steps[Job]:  # fmt: skip
        """Returns once the job is on disk. `options` are those of a tasklet's `options`."""
        answer = yield Ask(
            self._container, "queue.add", queue=self.name, payload=payload, topic=topic, name=name, note=note,
            options=to_request({"priority": priority, **options}),
        )  # fmt: skip
        return Job(self._container, answer["id"], duplicate=answer["duplicate"])

    add, aadd = blocking(_add), awaitable(_add)

    def _add_many(self, payloads: Iterable[Any], topic: str | None = None, **options: Any) -> Steps[Batch]:
        answer = yield Ask(
            self._container,
            "queue.add_many",
            queue=self.name,
            payloads=list(payloads),
            topic=topic,
            options=to_request(options),
        )
        return Batch(self._container, answer["id"])

    add_many, aadd_many = blocking(_add_many), awaitable(_add_many)

    def _claim(
        self, topic: str | None = None, min_priority: int | None = None, max_priority: int | None = None,
        timeout: float | None = None,
    ) -> Steps[ClaimedJob]:  # fmt: skip
        """The most urgent matching job. Blocks until there is one, or raises `TimeoutError`."""
        while True:
            session = self._container.session
            yield ResultOf(session.opened)
            try:
                answer = yield Ask(
                    self._container, "claim", queue=self.name, session=session.id, topic=topic,
                    min_priority=min_priority, max_priority=max_priority, timeout=timeout and max(timeout, 0),
                )  # fmt: skip
            except ClaimLost:
                session.ended.set()
                continue
            if answer is None:
                raise TimeoutError(f"Queue {self.name} had no job to claim within {timeout:g} s")
            return ClaimedJob(self._container, session, answer)

    claim, aclaim = blocking(_claim), awaitable(_claim)

    def _jobs(
        self,
        states: Iterable[JobState] = ("queued", "running"),
        topic: str | None = None,
        limit: int | None = None,
    ) -> Steps[list[Job]]:
        """By default the unfinished ones, in the order in which they would be claimed."""
        found = yield from self._container._jobs(queue=self.name, states=states, topic=topic, limit=limit)
        return sorted(found, key=lambda job: (job.priority, job.id))

    jobs, ajobs = blocking(_jobs), awaitable(_jobs)

    def claimed(self) -> list[ClaimedJob]:
        """The jobs that this client holds."""
        held = list(self._container.session.holds.values())
        return [job for job in held if isinstance(job, ClaimedJob) and job.queue == self.name]

    def _counts(self) -> Steps[Record]:
        return Record((yield Ask(self._container, "queue", name=self.name)))

    @property
    def counts(self) -> Record:
        return block_on(self._counts())

    acounts = awaitable(_counts)

    @property
    def suspended(self) -> bool:
        return bool(self.counts["suspended"])

    @suspended.setter
    def suspended(self, suspended: bool) -> None:
        self.suspend() if suspended else self.resume()

    def _suspend(self) -> Steps[None]:
        yield Ask(self._container, "queue.suspend", name=self.name, suspended=True)

    suspend, asuspend = blocking(_suspend), awaitable(_suspend)

    def _resume(self) -> Steps[None]:
        yield Ask(self._container, "queue.suspend", name=self.name, suspended=False)

    resume, aresume = blocking(_resume), awaitable(_resume)

    def _delete(self, force: bool = False) -> Steps[None]:
        yield Ask(self._container, "queue.delete", name=self.name, force=force)

    delete, adelete = blocking(_delete), awaitable(_delete)
