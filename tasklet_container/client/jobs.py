"""Handles for jobs and batches."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from ..model.errors import ContainerError, InvalidInput, JobCancelled, JobFailed, NotFound, ResultUnavailable
from ..model.jobs import FINISHED, JobState
from .records import Record, with_records
from .results import Function, R, as_returned_by
from .steps import Ask, Steps, awaitable, block_on, blocking

if TYPE_CHECKING:
    from concurrent.futures import Future

    from ..model.replies import BatchView
    from .container import Container

T = TypeVar("T")
_STEPS_PAGE = 1000


class _Field(Generic[T]):
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, job: Job, owner: type) -> T:
        return cast(T, self if job is None else with_records(job.fields[self._name]))


class _Awaitable:
    """What jobs and batches share: one request that answers when they have finished."""

    _container: Container

    def _ending(self) -> tuple[str, dict[str, Any]]:
        raise NotImplementedError

    def _take(self, answer: Any) -> bool:
        """Keep the answer, and say whether it is a finished one."""
        raise NotImplementedError

    def _wait(self, timeout: float | None = None) -> Steps[Self]:
        """Until it has finished, however that turns out. Raises `TimeoutError`."""
        method, parameters = self._ending()
        answer = yield Ask(self._container, method, **parameters, timeout=timeout and max(timeout, 0))
        if not self._take(answer):
            raise TimeoutError(f"{self!r} has not finished after {timeout:g} s")
        return self

    wait, await_ = blocking(_wait), awaitable(_wait)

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

        method, parameters = self._ending()
        ending = self._container.transport.send(method, parameters | {"timeout": None}, for_run=False)
        ending.add_done_callback(done)


class Job(_Awaitable, Generic[R]):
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
    expires_at = _Field[str | None]()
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
        self,
        container: Container,
        job: int,
        fields: dict[str, Any] | None = None,
        duplicate: bool = False,
        function: Function = None,
    ) -> None:
        self._container, self.id, self._fields, self._function = container, job, fields, function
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

    def _refresh(self) -> Steps[Self]:
        self._fields = yield Ask(self._container, "job", id=self.id)
        return self

    refresh, arefresh = blocking(_refresh), awaitable(_refresh)

    def _ending(self) -> tuple[str, dict[str, Any]]:
        return "wait", {"id": self.id}

    def _take(self, answer: dict[str, Any]) -> bool:
        self._fields = answer
        return answer["state"] in FINISHED

    def _result(self, timeout: float | None = None) -> Steps[R]:
        """Raises `JobFailed`, `JobCancelled`, `ResultUnavailable` or `TimeoutError`."""
        if not self._fields or self.state != "succeeded" or self.fields["result_hidden"]:
            yield from self._wait(timeout)
        return self._known_outcome()

    result, aresult = blocking(_result), awaitable(_result)

    def outcome(self) -> R:
        """The result of a job that is known to have finished, or its error raised."""
        if self.state == "succeeded" and self.fields["result_hidden"]:
            self.wait()
        return self._known_outcome()

    def _typed(self, result: Any) -> R:
        try:
            return cast(R, as_returned_by(self._function, result))
        except InvalidInput as error:
            raise ResultUnavailable(
                f"Job {self.id} succeeded, but its result does not fit the function's annotation: {error}. "
                f"It is there as JSON in container.job({self.id}).result()",
                self,
            ) from None

    def _known_outcome(self) -> R:
        if self.state == "succeeded":
            if why := self.fields["result_error"]:
                raise ResultUnavailable(f"Job {self.id} ({self.tasklet}) succeeded, but {why}", self)
            return self._typed(self.fields["result"])
        error = self.error or Record(type=None, message=self.state, outcome=self.state, traceback=None)
        cause = f"{error.type}: {error.message}" if error.type else error.message
        what = "was cancelled" if self.state == "cancelled" else error.outcome
        failure = (JobCancelled if self.state == "cancelled" else JobFailed)(
            f"Job {self.id} ({self.tasklet or self.queue}) {what}: {cause}", self
        )
        if error.traceback:
            failure.add_note(f"In its host:\n{error.traceback.rstrip()}")
        raise failure

    def __await__(self) -> Generator[Any, None, R]:
        return self.aresult().__await__()

    @property
    def arguments(self) -> dict[str, Any] | None:
        """By parameter name, with secrets masked."""
        if self.fields["abridged"] and self.fields["arguments"] is None:
            self.refresh()
        return cast("dict[str, Any] | None", self.fields["arguments"])

    def _payload(self) -> Steps[Any]:
        """A queue job's, whole and unmasked."""
        return (yield Ask(self._container, "job", id=self.id, reveal=True))["payload"]

    @property
    def payload(self) -> Any:
        return block_on(self._payload())

    apayload = awaitable(_payload)

    def _log(self, attempt: int | None = None) -> Steps[str]:
        """By default the latest attempt's."""
        return str((yield Ask(self._container, "log", id=self.id, attempt=attempt)))

    log, alog = blocking(_log), awaitable(_log)

    def _runs(self) -> Steps[list[Record]]:
        """Every attempt, oldest first."""
        return [Record(run) for run in (yield Ask(self._container, "runs", id=self.id))]

    runs, aruns = blocking(_runs), awaitable(_runs)

    def _cancel(self, force: bool = False) -> Steps[bool]:
        """False where it had already finished."""
        self._fields = None
        return bool((yield Ask(self._container, "cancel", ids=[self.id], force=force))["count"])

    cancel, acancel = blocking(_cancel), awaitable(_cancel)

    def _steps(self) -> Steps[list[Record]]:
        """A flow's steps, in the order in which they began."""
        found: list[Record] = []
        while True:
            after = found[-1].position if found else 0
            page = yield Ask(self._container, "steps", id=self.id, after=after, limit=_STEPS_PAGE, whole=True)
            found += map(Record, page)
            if len(page) < _STEPS_PAGE:
                return found

    steps, asteps = blocking(_steps), awaitable(_steps)

    def _signal(self, name: str, data: Any = None) -> Steps[None]:
        """For a flow's `receive`. It is on disk when this returns, and is kept if it comes early."""
        self._fields = None
        yield Ask(self._container, "signal", id=self.id, name=name, data=data)

    signal, asignal = blocking(_signal), awaitable(_signal)

    def _retry(self, followers: bool = False, *, from_step: str | None = None) -> Steps[Self]:
        """`followers` also retries the jobs that were cancelled for following it.

        A flow resumes where it stopped, or forgets the step `from_step` and all later ones.
        """
        self._fields = None
        yield Ask(self._container, "retry", ids=[self.id], followers=followers, from_step=from_step)
        return self

    retry, aretry = blocking(_retry), awaitable(_retry)

    def _suspend(self) -> Steps[None]:
        self._fields = yield Ask(self._container, "hold", id=self.id)

    suspend, asuspend = blocking(_suspend), awaitable(_suspend)

    def _resume(self) -> Steps[None]:
        self._fields = yield Ask(self._container, "hold", id=self.id, held=False)

    resume, aresume = blocking(_resume), awaitable(_resume)

    def _remove(self) -> Steps[None]:
        """The request that deletes it, which a claimed job replaces."""
        yield Ask(self._container, "delete", ids=[self.id])

    def _delete(self) -> Steps[None]:
        yield from self._remove()
        self._fields = None

    delete, adelete = blocking(_delete), awaitable(_delete)


class Batch(_Awaitable, Generic[R]):
    def __init__(self, container: Container, batch: int, function: Function = None) -> None:
        self._container, self.id, self._function = container, batch, function

    def __repr__(self) -> str:
        return f"<Batch {self.id}>"

    def _ending(self) -> tuple[str, dict[str, Any]]:
        return "batch", {"id": self.id}

    def _take(self, answer: BatchView) -> bool:
        return answer["done"] == answer["total"]

    def _progress(self) -> Steps[Record]:
        """`total` and `done`, and the number of jobs in each state. Always fresh."""
        return Record((yield Ask(self._container, "batch", id=self.id)))

    @property
    def progress(self) -> Record:
        return block_on(self._progress())

    aprogress = awaitable(_progress)

    def _jobs(self) -> Steps[list[Job[R]]]:
        """One for each item, in the order given."""
        return [
            Job(self._container, job, duplicate=duplicate, function=self._function)
            for job, duplicate in (yield Ask(self._container, "batch.jobs", id=self.id))
        ]

    jobs, ajobs = blocking(_jobs), awaitable(_jobs)

    def __iter__(self) -> Iterator[Job[R]]:
        return iter(self.jobs())

    def _results(self, timeout: float | None = None, return_exceptions: bool = False) -> Steps[list[R]]:
        """Waits for all. The first item that did not succeed raises, unless errors are to be returned."""
        yield from self._wait(timeout)
        results: list[Any] = []
        for job, state, result in (yield Ask(self._container, "batch.results", id=self.id)):
            try:
                if state is None:
                    raise NotFound(f"Job {job} of batch {self.id} has been deleted or pruned")
                if state != "succeeded":
                    result = yield from Job(self._container, job, function=self._function)._result()
                elif self._function:
                    result = Job(self._container, job, function=self._function)._typed(result)
                results.append(result)
            except ContainerError as error:
                if not return_exceptions:
                    raise
                results.append(error)
        return results

    results, aresults = blocking(_results), awaitable(_results)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.await_().__await__()

    def _cancel(self, force: bool = False) -> Steps[int]:
        return int((yield Ask(self._container, "cancel", batch=self.id, force=force))["count"])

    cancel, acancel = blocking(_cancel), awaitable(_cancel)

    def _retry_failed(self, followers: bool = False) -> Steps[int]:
        return int((yield Ask(self._container, "retry", batch=self.id, followers=followers))["count"])

    retry_failed, aretry_failed = blocking(_retry_failed), awaitable(_retry_failed)
