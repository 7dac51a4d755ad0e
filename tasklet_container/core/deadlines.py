"""When a run is overdue, and the steps by which it is then stopped.

Times are on the monotonic clock, which stands still while the machine sleeps.
"""

from math import inf
from typing import Literal, NamedTuple

from ..model.jobs import Outcome
from ..model.tasklets import Tasklet
from ..model.text import format_duration

DEFAULT_GRACE = 5.0
#: A host that has not answered a stop by then is taken to be stuck with the GIL held.
ANSWER_WITHIN = 2.0
#: What a run gets, after the forced raise, for its `finally` blocks.
UNWIND_WITHIN = 1.0
#: What a host gets to find and kill the processes of a shell command or an isolated run.
_KILL_WITHIN = 10.0
#: Progress reaches the container a little late.
_BEAT_DELAY = 0.2


class Deadline(NamedTuple):
    at: float
    action: Literal["stop", "warn", "flag"]
    words: str
    limit: float

    @property
    def reason(self) -> str:
        return f"{self.words} {format_duration(self.limit)}"


def deadline(tasklet: Tasklet, since: float, beat: float | None, suspect_after: float) -> Deadline:
    """`since` is the run's start and `beat` its last progress. `suspect_after` is the default limit."""
    quiet_since = max(since, beat or since) + _BEAT_DELAY
    if (limit := tasklet.hung_after) is None:
        at = inf if tasklet.service else quiet_since + suspect_after
        return Deadline(at, "flag", "possibly hung: no progress for", suspect_after)
    start, words = (
        (quiet_since, "no progress for") if limit.without_progress else (since, "still running after")
    )
    action: Literal["stop", "warn"] = "warn" if limit.warn_only else "stop"
    return Deadline(start + limit.after, action, words, limit.after)


def grace_of(tasklet: Tasklet) -> float:
    """How long a run may take to stop, before it is made to."""
    if tasklet.program:
        return tasklet.program.stop_wait + _KILL_WITHIN
    return tasklet.hung_after.grace if tasklet.hung_after else DEFAULT_GRACE


class StopOrder:
    """A run has been told to stop. If that is forced, each step that fails leads to a harder one."""

    def __init__(self, outcome: Outcome, reason: str, has_process: bool = False) -> None:
        self.outcome, self.reason = outcome, reason
        self._ends_within = _KILL_WITHIN if has_process else UNWIND_WITHIN
        self.is_forced = False
        #: Where the run was, as its host reported.
        self.stack: str | None = None
        #: The run is a coroutine that keeps every other one of its host from moving.
        self.blocks_loop = False
        #: When the run was found to have survived the raise. From then on it ends only with its host.
        self.abandoned_at: float | None = None
        self._raise_at = self._abandon_at = self._kill_at = inf

    def force(self, now: float, grace: float, needs_answer: bool) -> None:
        """Its host is never killed before the grace is over."""
        self.is_forced, self._raise_at = True, now + grace
        self._kill_at = now + max(grace, ANSWER_WITHIN) if needs_answer else inf

    def answered(self, now: float, stack: str | None, blocks_loop: bool) -> None:
        self._kill_at, self.stack, self.blocks_loop = inf, stack or self.stack, blocks_loop
        if self._abandon_at < inf:  # The raise has only now been made.
            self._abandon_at = now + self._ends_within

    @property
    def awaits_answer(self) -> bool:
        return self._kill_at < inf

    def next_step(self, now: float) -> Literal["raise", "abandon", "kill host"] | None:
        """The step that is due, if any. "kill host" stays due until the host answers."""
        if now >= self._raise_at:
            self._raise_at, self._abandon_at = inf, now + self._ends_within
            self._kill_at = min(self._kill_at, now + ANSWER_WITHIN)
            return "raise"
        if now > self._kill_at:
            return "kill host"
        if now >= self._abandon_at and not self.awaits_answer:
            self._abandon_at, self.abandoned_at = inf, now
            return "abandon"
        return None
