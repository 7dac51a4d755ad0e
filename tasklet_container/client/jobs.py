"""Handles for jobs and batches."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from ..model.errors import ContainerError, JobCancelled, JobFailed, NotFound
from ..model.jobs import FINISHED, JobState

if TYPE_CHECKING:
    from concurrent.futures import Future

    from .container import Container

T = TypeVar("T")


class Record(dict[str, Any]):
    """A JSON object whose members can also be read as attributes, at any depth."""

    def __getattr__(self, name: str) -> Any:
        try:
            return _with_records(self[name])
        except KeyError:
            raise AttributeError(name) from None


def _with_records(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_records(item) for item in value]
    return Record(value) if isinstance(value, dict) else value


class _Field(Generic[T]):
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, job: Job, owner: type) -> T:
        return cast(T, self if job is None else _with_records(job.fields[self._name]))


class _Awaitable:
    """What jobs and batches share: one request that answers when they have finished."""

    _container: Container

    def _ending(self) -> tuple[str, dict[str, Any]]:
        raise NotImplementedError

    def _take(self, answer: dict[str, Any]) -> bool:
        """Keep the answer, and say whether it is a finished one."""
        raise NotImplementedError

    def wait(self, timeout: float | None = None) -> Self:
        """Until it has finished, however that turns out. Raises `TimeoutError`."""
        method, parameters = self._ending()
        if not self._take(self._container.request(method, **parameters, timeout=timeout and max(timeout, 0))):
            raise TimeoutError(f"{self!r} has not finished after {timeout:g} s")
        return self

    def _future(self, for_run: bool) -> Future[Any]:
        method, parameters = self._ending()
        return self._container.watcher.ask(method, {**parameters, "timeout": None}, for_run)

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Called once it has finished, on the client's own thread, so it should not take long.

        It is also called where the wait itself failed, as for a deleted job; `result` then raises why.
        """

        def done(future: Future[Any]) -> None:
            if not future.exception():
                self._take(future.result())
            elif self._container.closed:
                return
            callback(self)

        self._future(for_run=False).add_done_callback(done)

    async def _finished(self) -> None:
        from asyncio import wrap_future

        self._take(await wrap_future(self._future(for_run=True)))


class Job(_Awaitable):
    """Its attributes are as of the last `refresh`, `wait` or `result`, and are fetched on first use."""

    profile = _Field[str | None]()
    tasklet = _Field[str | None]()
    state = _Field[JobState]()
    error = _Field[Record | None]()
    attempts = _Field[int]()
    progress = _Field[Record | None]()
    warnings = _Field[list[str]]()
    waiting_for = _Field[str | None]()
    estimate = _Field[float | None]()
    scheduled_for = _Field[str | None]()
    submitted_at = _Field[str]()
    started_at = _Field[str | None]()
    finished_at = _Field[str | None]()
    origin = _Field[str]()
    run_by = _Field[str | None]()
    priority = _Field[int]()
    asked_by = _Field[str | None]()
    cancel_requested = _Field[bool]()
    suspended = _Field[bool]()
    unique = _Field[str | None]()
    batch = _Field[int | None]()
    actor = _Field[str | None]()
    queue = _Field[str | None]()
    topic = _Field[str | None]()
    name = _Field[str | None]()
    note = _Field[str | None]()
    message = _Field[str | None]()

    def __init__(
        self, container: Container, job: int, fields: dict[str, Any] | None = None, duplicate: bool = False
    ) -> None:
        self._container, self.id, self._fields = container, job, fields
        #: Whether its submit found the unique key taken, and so got this earlier job.
        self.duplicate = duplicate

    def __repr__(self) -> str:
        if self._fields is None:
            return f"<Job {self.id}>"
        waiting = f", waiting for {self.waiting_for}" if self.waiting_for else ""
        return f"<Job {self.id} {self.tasklet or self.queue}: {self.state}{waiting}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def fields(self) -> dict[str, Any]:
        """The job as JSON."""
        return self._fields or self.refresh().fields

    def refresh(self) -> Self:
        self._fields = self._container.request("job", id=self.id)
        return self

    def _ending(self) -> tuple[str, dict[str, Any]]:
        return "wait", {"id": self.id}

    def _take(self, answer: dict[str, Any]) -> bool:
        self._fields = answer
        return answer["state"] in FINISHED

    def result(self, timeout: float | None = None) -> Any:
        """Raises `JobFailed`, `JobCancelled` or `TimeoutError`."""
        known = self._fields
        if not known or known["state"] != "succeeded" or (known["abridged"] and known["result"] is None):
            self.wait(timeout)
        return self.outcome()

    def outcome(self) -> Any:
        """The result of a job that is known to have finished, or its error raised."""
        if self.state == "succeeded":
            return self.fields["result"]
        error = self.error or Record(type=None, message=self.state, outcome=self.state, traceback=None)
        cause = f"{error.type}: {error.message}" if error.type else error.message
        what = "was cancelled" if self.state == "cancelled" else error.outcome
        failure = (JobCancelled if self.state == "cancelled" else JobFailed)(
            f"Job {self.id} ({self.tasklet or self.queue}) {what}: {cause}", self
        )
        if error.traceback:
            failure.add_note(f"In its host:\n{error.traceback.rstrip()}")
        raise failure

    def __await__(self) -> Generator[Any, None, Any]:
        yield from self._finished().__await__()
        return self.outcome()

    @property
    def arguments(self) -> dict[str, Any] | None:
        """By parameter name, with secrets masked."""
        if self.fields["abridged"] and self.fields["arguments"] is None:
            self.refresh()
        return cast("dict[str, Any] | None", self.fields["arguments"])

    @property
    def payload(self) -> Any:
        """A queue job's, whole and unmasked."""
        return self._container.request("job", id=self.id, reveal=True)["payload"]

    def log(self, attempt: int | None = None) -> str:
        """By default the latest attempt's."""
        return str(self._container.request("log", id=self.id, attempt=attempt))

    def runs(self) -> list[Record]:
        """Every attempt, oldest first."""
        return [Record(run) for run in self._container.request("runs", id=self.id)]

    def cancel(self, force: bool = False) -> bool:
        """False where it had already finished."""
        self._fields = None
        return bool(self._container.request("cancel", ids=[self.id], force=force)["count"])

    def retry(self) -> Self:
        self._fields = None
        self._container.request("retry", ids=[self.id])
        return self

    def suspend(self) -> None:
        self._fields = self._container.request("hold", id=self.id)

    def resume(self) -> None:
        self._fields = self._container.request("hold", id=self.id, held=False)

    def delete(self) -> None:
        self._fields = None
        self._container.request("delete", ids=[self.id])


class Batch(_Awaitable):
    def __init__(self, container: Container, batch: int) -> None:
        self._container, self.id = container, batch

    def __repr__(self) -> str:
        return f"<Batch {self.id}>"

    def _ending(self) -> tuple[str, dict[str, Any]]:
        return "batch", {"id": self.id}

    def _take(self, answer: dict[str, Any]) -> bool:
        return bool(answer["done"] == answer["total"])

    @property
    def progress(self) -> Record:
        """`total` and `done`, and the number of jobs in each state. Always fresh."""
        return Record(self._container.request("batch", id=self.id))

    def jobs(self) -> list[Job]:
        """One for each item, in the order given."""
        return [
            Job(self._container, job) for job, _, _ in self._container.request("batch.results", id=self.id)
        ]

    def __iter__(self) -> Iterator[Job]:
        return iter(self.jobs())

    def results(self, timeout: float | None = None, return_exceptions: bool = False) -> list[Any]:
        """Waits for all. The first item that did not succeed raises, unless errors are to be returned."""
        self.wait(timeout)
        results = []
        for job, state, result in self._container.request("batch.results", id=self.id):
            try:
                if state is None:
                    raise NotFound(f"Job {job} of batch {self.id} has been deleted or pruned")
                results.append(result if state == "succeeded" else Job(self._container, job).result())
            except ContainerError as error:
                if not return_exceptions:
                    raise
                results.append(error)
        return results

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._finished().__await__()
        return self

    def cancel(self, force: bool = False) -> int:
        return int(self._container.request("cancel", batch=self.id, force=force)["count"])

    def retry_failed(self) -> int:
        return int(self._container.request("retry", batch=self.id)["count"])
