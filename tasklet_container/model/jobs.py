"""Jobs, runs and how they end."""

from enum import StrEnum
from functools import lru_cache
from time import gmtime, strftime
from typing import Any, Literal

from msgspec import Raw, Struct

from .flows import History

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
STATES: tuple[JobState, ...] = ("queued", "running", "succeeded", "failed", "cancelled")
FINISHED = STATES[2:]
NULL = Raw(b"null")


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    HUNG = "hung"
    CANCELLED = "cancelled"
    CRASHED = "crashed"
    INTERRUPTED = "interrupted"
    DEFERRED = "deferred"
    #: A flow has unwound to wait. Its next run belongs to the same attempt.
    WAITING = "waiting"
    #: Claimed but given back untouched. It leaves no run on record.
    UNSTARTED = "unstarted"


class Progress(Struct, frozen=True):
    name: str | None
    done: float | int
    total: float | int | None
    status: str | None = None


class Error(Struct, frozen=True):
    outcome: Outcome
    type: str | None
    message: str
    traceback: str | None = None
    #: The module and name of the exception's class, where a tasklet raised one.
    type_path: str | None = None


class ClaimedRun(Struct, array_like=True, order=True, gc=False):
    """One attempt at a job, from its claim until it ends. Runs sort by which should start first."""

    priority: int
    job: int
    lane: int
    #: Rises with each claim of the job, so that the report of an earlier run is refused.
    claim: int
    attempt: int
    arguments: bytes
    scheduled_for: float | None = None
    zone: str | None = None
    batch: int | None = None
    #: Only a flow has one.
    history: History | None = None


class Ending(Struct, array_like=True, omit_defaults=True, gc=False):
    """What the holder of a claim says about its run."""

    job: int
    claim: int
    outcome: Outcome
    started: float | None = None
    finished: float | None = None
    result: bytes | None = None
    error: Error | None = None
    warnings: tuple[str, ...] = ()
    progress: Progress | None = None
    message: str | None = None
    #: How long a deferred job waits.
    delay: float = 0.0
    #: An abort, or a crash that is known to be this job's own.
    own_fault: bool = False
    #: The full names of the class of the exception that failed it, and of that class's bases.
    raised: tuple[str, ...] = ()
    #: Why there is no result, although the run returned a value.
    result_error: str | None = None
    #: What a crash adds to the suspicion that this job causes crashes.
    suspicion: int = 0
    #: The secrets that the result holds, which only those who wait for the job get to see.
    result_secrets: tuple[str, ...] = ()


class Report(Struct, omit_defaults=True):
    """The stored part of an ending. A plain success stores none."""

    outcome: Outcome = Outcome.SUCCEEDED
    error: Error | None = None
    warnings: tuple[str, ...] = ()
    message: str | None = None
    result_error: str | None = None
    result_secrets: tuple[str, ...] = ()


class JobView(Struct, kw_only=True):
    """A job as clients see it."""

    id: int
    profile: str | None
    tasklet: str | None
    state: JobState
    result: Raw = NULL
    #: Why there is no result, although the job returned a value.
    result_error: str | None = None
    #: The result has secrets that are masked here, or is left out for its size. A wait gives it whole.
    result_hidden: bool = False
    error: Error | None = None
    attempts: int = 0
    progress: Progress | None = None
    warnings: tuple[str, ...] = ()
    waiting_for: str | None = None
    #: Seconds until a queued job is likely to start, where that can be told.
    estimate: float | None = None
    scheduled_for: str | None = None
    #: While it waits for its first run: when it will be cancelled for not having started.
    expires_at: str | None = None
    submitted_at: str | None = None
    started_at: str | None = None
    finished_at: str | None = None
    arguments: Any = None
    priority: int = 0
    #: demand, schedule, overlap (a schedule that allows it), queue, actor or pinned.
    origin: str = "demand"
    asked_by: str | None = None
    run_by: str | None = None
    cancel_requested: bool = False
    suspended: bool = False
    unique: str | None = None
    batch: int | None = None
    actor: str | None = None
    queue: str | None = None
    topic: str | None = None
    payload: Any = None
    name: str | None = None
    note: str | None = None
    message: str | None = None
    #: A listing left out large arguments, a large payload or a large result.
    abridged: bool = False


def iso(instant: float | None) -> str | None:
    """An instant as clients get it: UTC, to the millisecond."""
    if instant is None:
        return None
    seconds, milliseconds = divmod(round(instant * 1000), 1000)
    return f"{_to_the_second(seconds)}.{milliseconds:03d}Z"


@lru_cache(maxsize=16)
def _to_the_second(seconds: int) -> str:
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(seconds))
