"""Plain descriptions of tasklets. Hosts report them, because the container never imports a plugin."""

from collections.abc import Mapping
from datetime import date
from typing import Any, Literal, TypedDict

from msgspec import Struct

DEFAULT_PRIORITY = 100
PRIORITIES = range(-1_000_000, 1_000_001)
BUILT_IN_EVENTS = (
    "job.succeeded",
    "job.failed",
    "job.hung",
    "plugin.failed",
    "schedule.missed",
    "problem.opened",
    "problem.closed",
)

#: How a host runs a job: on a thread, as a task of its event loop, or in a process forked for it.
Way = Literal["thread", "coroutine", "process"]


class ScheduleSpec(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A schedule as written. `when` is a duration, a cron line or an instant."""

    when: str
    tz: str | None = None
    between: str | None = None
    working_day: int | Literal["any"] | None = None
    calendar: str | None = None
    start: str | None = None
    until: str | None = None
    times: int | None = None
    kwargs: dict[str, Any] = {}
    missed: Literal["latest", "all", "skip"] = "latest"
    overlap: Literal["skip", "queue", "allow"] = "skip"


class ScheduleOptions(TypedDict, total=False):
    """The same options in Python's types."""

    tz: str | None
    between: str | None
    working_day: int | Literal["any"] | None
    calendar: str | None
    start: str | date | None
    until: str | date | None
    times: int | None
    kwargs: Mapping[str, Any]
    missed: Literal["latest", "all", "skip"]
    overlap: Literal["skip", "queue", "allow"]


class HangLimit(Struct, frozen=True):
    after: float
    grace: float = 5.0
    without_progress: bool = False
    warn_only: bool = False


class Shape(Struct, frozen=True, omit_defaults=True):
    """As much of an annotation as can be checked without the plugin's own classes."""

    kind: Literal[
        "any", "str", "int", "float", "decimal", "bool", "date", "datetime", "path", "choice", "list", "dict",
        "record",
    ] = "any"  # fmt: skip
    optional: bool = False
    choices: tuple[Any, ...] = ()
    item: "Shape | None" = None
    fields: "tuple[Parameter, ...]" = ()
    #: Pairs of choices that mean the same: the name of an enum's member, and its value.
    aliases: tuple[tuple[str, Any], ...] = ()


class Parameter(Struct, frozen=True, omit_defaults=True):
    """One that the caller gives. Supplied ones, such as `monitor`, are not described."""

    name: str
    shape: Shape = Shape()
    passing: Literal["either", "keyword", "*", "**"] = "either"
    required: bool = True
    default: Any = None
    help: str = ""
    #: The keys that lead to each part that is annotated as a secret. None stands for every item.
    secrets: tuple[tuple[str | None, ...], ...] = ()


class QueueBinding(Struct, frozen=True):
    queue: str
    topic: str | None = None


class Trigger(Struct, frozen=True):
    id: str
    sync: bool = False


class Program(Struct, frozen=True):
    """What the container knows of a shell command, whose host starts and stops its processes."""

    #: The most time that its processes get between their stop signal and SIGKILL.
    stop_wait: float
    #: Changes with anything in the command's definition that a running process depends on.
    fingerprint: str


class Tasklet(Struct, frozen=True, omit_defaults=True):
    """`name` is `plugin.function`."""

    name: str
    plugin: str
    doc: str = ""
    file: str = ""
    line: int = 0
    parameters: tuple[Parameter, ...] = ()
    pool: str | None = None
    priority: int = DEFAULT_PRIORITY
    retries: int = 0
    backoff: float = 10.0
    #: The names of the exception classes that are retried. With none, all are.
    retry_on: tuple[str, ...] = ()
    concurrency: int | None = None
    rate: tuple[int, float] | None = None
    rate_group: str | None = None
    lock: str | None = None
    at_most_once: bool = False
    isolated: bool = False
    max_memory: int | None = None
    is_async: bool = False
    is_flow: bool = False
    hung_after: HangLimit | None = None
    #: Seconds without a success after which it is a problem.
    expect_success: float | None = None
    on_start: bool = False
    on_stop: bool = False
    service: bool = False
    everywhere: bool = False
    schedules: tuple[ScheduleSpec, ...] = ()
    queues: tuple[QueueBinding, ...] = ()
    triggers: tuple[Trigger, ...] = ()
    events: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    at_boot: bool = False
    #: For a service: how many run side by side, after which endings each starts again, and whether at load.
    copies: int = 1
    restart: Literal["always", "failure", "never"] = "always"
    autostart: bool = True
    #: Set for a shell command, and only for one.
    program: Program | None = None


class Event(Struct, frozen=True):
    """What a `@run_on_event` tasklet gets as its first argument."""

    name: str
    data: Any = None
