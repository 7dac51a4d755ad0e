"""What the commands answer, declared once for the container that makes it and the clients that read it.

A job is `jobs.JobView`. Instants are text, as `jobs.iso` gives it. Clients import this file only for type
checking, and the command line reads a Struct's JSON by attribute (`quick_json.JsonObject`).
"""

from typing import Any, NotRequired, TypedDict

from msgspec import Raw

from .jobs import Error, JobState, JobView, Outcome, Progress
from .tasklets import Tasklet

# Jobs


class Added(TypedDict):
    id: int
    #: Whether its unique key was taken, so that `id` is an earlier job's.
    duplicate: bool


class JobPage(TypedDict):
    jobs: list[JobView]
    #: Pass it back for the next page. The last page has none.
    before: int | None
    too_large: int


class Changed(TypedDict):
    """The jobs that were cancelled, retried or deleted. Of very many, `ids` has the first."""

    count: int
    ids: list[int]
    #: Only from `cancel`: how many of them are still running.
    running: NotRequired[int]


class RunView(TypedDict):
    attempt: int
    outcome: Outcome | None
    error: Error | None
    warnings: tuple[str, ...]
    message: str | None
    progress: Raw | None
    started_at: str | None
    finished_at: str | None
    run_by: str | None


class StepError(TypedDict):
    type: str
    message: str


class StepView(TypedDict):
    position: int
    name: str
    number: int
    kind: str
    state: str
    result: Raw
    abridged: bool
    error: StepError | None
    caught: bool
    warnings: tuple[str, ...]
    job: int | None
    batch: int | None
    started_at: str | None
    finished_at: str | None
    due_at: str | None


class Claimed(TypedDict):
    claim: int
    job: JobView


class LogPage(TypedDict):
    text: str
    #: Where the next page starts, and whether that is stored already.
    position: int
    more: bool


class Followed(LogPage):
    job: JobView
    #: Pass these back, with `position`, for what comes next.
    attempt: int
    seen: str
    done: bool


# Batches, queues and actors


class AddedBatch(TypedDict):
    id: int
    items: int
    duplicates: int


class Counts(TypedDict):
    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int


class BatchView(Counts):
    id: int
    profile: str
    tasklet: str
    submitted_at: str | None
    total: int
    done: int
    deleted: dict[JobState, int]


class QueueView(Counts):
    name: str
    suspended: bool


class ActorView(TypedDict):
    id: str
    profile: str
    plugin: str
    idle: float | None
    used_at: str | None
    stopping: bool
    node: str | None
    unfinished: int
    #: Its host's, if that is on the node that answers.
    pid: int | None


# Tasklets and their schedules


class PassedSlots(TypedDict):
    """A stretch of slots that were skipped or missed for one reason."""

    kind: str
    reason: str
    first: str | None
    last: str | None
    count: int


class ScheduleHistory(TypedDict):
    fired: int
    skipped: int
    missed: int
    last_job: int | None
    last_run: str | None
    passed: list[PassedSlots]


class ScheduleView(ScheduleHistory):
    """It has the other fields of `ScheduleSpec` too, whose `missed` is `missed_policy` here."""

    kwargs: Any
    overlap: str
    missed_policy: str
    words: str
    zone: str
    source: str
    key: str
    next_run: str | None


class RecentJob(TypedDict):
    id: int
    state: JobState
    started_at: str | None
    seconds: float | None


class TaskletView(Tasklet, frozen=True, omit_defaults=False, kw_only=True):
    #: Those in force, in place of those declared.
    schedules: list[ScheduleView]  # type: ignore[assignment]
    #: Only `stop_wait`. The fingerprint stays inside, as it would let a weak secret be guessed.
    program: dict[str, float] | None  # type: ignore[assignment]
    profile: str
    signature: str
    suspended: bool
    schedule_count: int
    schedule_source: str | None
    schedule_problem: str | None
    not_loaded: str | None
    counts: Counts
    usual_seconds: float | None
    recent: list[RecentJob]


# Plugins and profiles


class LoadFailure(TypedDict):
    message: str
    cause: str
    file: str | None
    line: int | None


class PluginView(TypedDict):
    name: str
    profile: str
    state: str
    error: LoadFailure | None
    #: Whether an earlier version serves on, in spite of the error.
    old_code: bool
    note: str | None
    service_errors: dict[str, str]
    origin: str | None
    requirements: tuple[str, ...]
    tasklets: int
    version: str | None
    loaded_at: str | None
    hosts: list[int]


class PoolView(TypedDict):
    name: str
    size: int
    busy: int


class ProcessUsage(TypedDict):
    """Resident bytes, and percent of one core."""

    memory: int | None
    cpu: float | None


class HostView(ProcessUsage):
    pid: int
    plugin: str
    role: str
    actor: str | None
    state: str
    seconds: float


class LiveRun(TypedDict):
    job: int
    tasklet: str
    attempt: int
    pid: int
    pool: str | None
    service: bool
    seconds: float
    progress: Progress | None
    note: str | None


class ProfileView(TypedDict):
    name: str
    loaded: bool
    error: str | None
    problems: list[str]
    #: None while the store does not answer.
    counts: Counts | None
    pools: list[PoolView]
    plugins: list[PluginView]
    hosts: list[HostView]
    runs: list[LiveRun]


# The container


class ProblemView(TypedDict):
    kind: str
    profile: str | None
    subject: str
    since: str | None
    message: str
    job: int | None


class NodeView(TypedDict):
    id: int
    name: str
    started_at: str | None
    seen_at: str | None
    silent: bool


class WaitingEntries(TypedDict):
    """The inbox's entries for one tasklet or, with no names, those that no container has looked at."""

    profile: str | None
    tasklet: str | None
    entries: int
    bytes: int
    oldest: str | None


class StoreView(TypedDict):
    name: str
    shared: bool
    trouble: str | None


class WebAddress(TypedDict):
    host: str
    port: int


class LogLine(TypedDict):
    number: int
    at: str
    level: str
    source: str
    text: str


class LogLines(TypedDict):
    lines: list[LogLine]
    after: int


class Status(ProcessUsage):
    pid: int
    node: str
    home: str
    stopping: bool
    started_at: str | None
    control_port: int | None
    remote_port: int | None
    internal_error: str | None
    web: WebAddress | None
    store: StoreView
    inbox: list[WaitingEntries]
    problems: list[ProblemView]
    alert_errors: dict[str, str]
    nodes: list[NodeView]
    profiles: list[ProfileView]


class StatusWithUrl(Status):
    """As `tasklets status` and `tasklets start` show it."""

    web_url: str | None


# Access


class TokenView(TypedDict):
    name: str
    role: str
    #: None stands for all.
    profiles: tuple[str, ...] | None
    created_at: str | None
    expires_at: str | None
    #: Only from `token.create`.
    token: NotRequired[str]


class AuditEntry(TypedDict):
    id: int
    at: str | None
    who: str
    note: str | None
    action: str
    profile: str | None
    parameters: Any
