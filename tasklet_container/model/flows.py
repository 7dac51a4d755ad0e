"""A flow's steps, as hosts report them and the store keeps them."""

from typing import Any, Literal

from msgspec import Struct, json

#: Each run of a flow reads all of its steps, so their number and their results' size are bounded.
MOST_STEPS = 50_000
MOST_BYTES = 128 << 20

StepKind = Literal["step", "sleep", "receive", "call", "map"]
#: A failed step runs again. A caught one has failed too, but its flow went on, so a replay raises its error.
StepState = Literal["running", "waiting", "succeeded", "failed", "caught"]


class Failure(Struct, omit_defaults=True):
    """As much of an exception as JSON can hold."""

    #: Its class and that one's bases, each as `module:name`.
    types: list[str]
    #: With secrets masked.
    message: str
    #: JSON with its `args` and its attributes.
    parts: bytes = b""


class StepReport(Struct, omit_defaults=True):
    failure: Failure | None = None
    warnings: tuple[str, ...] = ()
    #: The secrets that the step's result or error holds.
    secrets: tuple[str, ...] = ()


class Step(Struct, array_like=True, gc=False):
    """A replay finds it by its kind, name and number. Its position tells the order in which steps began."""

    position: int
    kind: StepKind
    name: str
    number: int
    #: Tells whether a replay has come with the same arguments.
    fingerprint: bytes
    state: StepState
    started_at: float
    finished_at: float | None = None
    #: When a sleep ends, or the wait for a signal is given up.
    due_at: float | None = None
    #: The job that a call has made, or the batch that a map has.
    child: int | None = None
    result: bytes | None = None
    #: A `StepReport` as JSON. A plain success has none.
    report: bytes | None = None

    @property
    def label(self) -> str:
        return self.name if self.number == 1 else f"{self.name}#{self.number}"


class StepWrite(Struct, array_like=True, gc=False):
    """Steps that one run wants on record."""

    job: int
    claim: int
    steps: list[Step]
    #: Names the write in the answer. With zero, the run waits for none.
    ticket: int = 0
    #: The container notes where it came from.
    host: int = 0


class History(Struct, array_like=True):
    """What a run of a flow is told of the runs before it."""

    submitted_at: float = 0.0
    #: The run goes on with an attempt that has waited, and whose log has this size so far.
    is_resumed: bool = False
    log_size: int = 0
    steps: list[Step] = []


read_report = json.Decoder(StepReport).decode


def failure_of(kind: type[BaseException], message: str, parts: bytes | None = None, **fields: Any) -> Failure:
    """Without `parts`, the exception gets the message as its one argument, and `fields` as its attributes."""
    types = [f"{base.__module__}:{base.__qualname__}" for base in kind.__mro__ if issubclass(base, Exception)]
    return Failure(types, message, parts or json.encode([[message], fields]))
