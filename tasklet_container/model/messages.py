"""What the container and a host say to each other: length-prefixed MessagePack on a socket pair."""

import signal
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from .flows import StepWrite
from .jobs import ClaimedRun, Ending, Outcome, Progress
from .plugins import Snapshot
from .policy import known_exceptions
from .tasklets import Tasklet, Way

#: Makes a host write every thread's stack to its stderr, even while the GIL is held.
DUMP_SIGNAL: int = getattr(signal, "SIGRTMIN", signal.SIGUSR2)
#: What the processes of a run that crashed or was cut off get between SIGTERM and SIGKILL.
STRAYS_GRACE = 2.0


class Message(Struct, tag=True, array_like=True):
    pass


class Code(Struct):
    """One version of a plugin. Kept in a file, so that `multiprocessing` children can import it too."""

    plugin: Snapshot
    extensions: list[Snapshot] = []
    #: The folder of its own requirements.
    site: str | None = None


class Load(Message):
    home: str
    profile: str
    settings: dict[str, Any]
    secrets: list[str]
    size_limit: int
    depth_limit: int
    log_limit: int
    actor: str | None = None
    #: `alerts.mail` of the container's settings.
    mail_server: str | None = None


class RunJobs(Message):
    """One assignment: jobs to run in order, in one slot."""

    id: int
    way: Way
    runs: list[ClaimedRun]
    #: For each lane: the tasklet, and whether the arguments are a queue's payload.
    lanes: dict[int, tuple[str, bool]]
    #: For a run in a process of its own: its limit in bytes, and whether SIGTERM raises in it.
    max_memory: int | None = None
    is_isolated: bool = False


class Stop(Message):
    """End a run as `outcome`. Without `force`, a run on a thread is only asked."""

    assignment: int
    job: int
    outcome: Outcome
    reason: str
    #: How long its processes get between SIGTERM and SIGKILL.
    grace: float = 0.0
    with_stack: bool = False
    force: bool = False


class Flag(Message):
    """Put a warning and the run's stack in its log, and let it go on."""

    assignment: int
    job: int
    reason: str
    warn: bool


class StepsSaved(Message):
    """The answer to `SaveSteps`. The `refused` tickets among them are of runs whose claim is over."""

    tickets: list[int] = []
    refused: list[int] = []


class ShowStacks(Message):
    pass


class ShowHoldings(Message):
    pass


class Exit(Message):
    pass


class Loaded(Message):
    #: The tasklets as JSON, since MessagePack cannot hold a default or a choice such as `2**64`.
    described: bytes
    #: The exception classes that the import has left in the host, which an override's `retry_on` may name.
    exceptions: list[str]

    @classmethod
    def of(cls, tasklets: Iterable[Tasklet]) -> "Loaded":
        return cls(msgspec.json.encode(list(tasklets)), known_exceptions())

    @property
    def tasklets(self) -> list[Tasklet]:
        return msgspec.json.decode(self.described, type=list[Tasklet])


class LoadFailed(Message):
    cause: str
    file: str | None
    line: int | None


class LogChunk(Struct, array_like=True):
    job: int
    claim: int
    position: int
    data: bytes


class Beat(Struct, array_like=True):
    job: int
    claim: int
    progress: Progress
    at: float


class News(Message):
    endings: list[Ending] = []
    logs: list[LogChunk] = []
    beats: list[Beat] = []
    #: The assignments whose slots are free again.
    done: list[int] = []


class SaveSteps(Message):
    writes: list[StepWrite]


class Stopping(Message):
    """The answer to `Stop`. `blocks_loop`: the run keeps every other `async def` run from moving."""

    job: int
    stack: str | None
    forced: bool
    blocks_loop: bool = False


class Stacks(Message):
    threads: list[dict[str, Any]]


class Holdings(Message):
    #: The plugin has connections or threads, which a forked process would have to do without.
    has_any: bool


#: These travel in lists.
ToHost = Load | RunJobs | Stop | Flag | StepsSaved | ShowStacks | ShowHoldings | Exit
FromHost = Loaded | LoadFailed | News | SaveSteps | Stopping | Stacks | Holdings


class ForkHost(Message):
    """To the fork server, with the host's socket, journal, output and lifeline."""

    #: What `ps` shows, and the path of the file that holds its `Code`.
    label: str
    code: bytes


class HostForked(Message):
    """The answer to each `ForkHost`, in order."""

    pid: int
    error: str | None = None


class HostExited(Message):
    pid: int
    code: int


pack = msgspec.msgpack.Encoder().encode


def frame(message: Struct | list[ToHost]) -> bytes:
    body = pack(message)
    return len(body).to_bytes(4) + body


def unframe(buffer: bytearray) -> Iterator[bytearray]:
    """Take each whole message off the front of the buffer."""
    while len(buffer) >= 4 and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
        body = buffer[4:end]
        del buffer[:end]
        yield body
