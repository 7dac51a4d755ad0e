"""Is a run hung? A pure decision, on the monotonic clock, which stands still while the machine sleeps."""

from typing import Literal, NamedTuple

from ...model.tasklets import Tasklet
from ...model.text import format_duration

#: Progress reaches the container a little late.
_BEAT_DELAY = 0.2


class Overdue(NamedTuple):
    action: Literal["stop", "warn", "flag"]
    reason: str


def overdue(tasklet: Tasklet, since: float, beat: float | None, now: float, suspect: float) -> Overdue | None:
    """`since` is the run's start and `beat` its last progress."""
    still = now - max(since, beat or since) - _BEAT_DELAY
    if (limit := tasklet.hung_after) is None:
        if tasklet.service or still < suspect:
            return None
        return Overdue("flag", f"possibly hung: no progress for {format_duration(suspect)}")
    if (still if limit.without_progress else now - since) < limit.after:
        return None
    words = "no progress for" if limit.without_progress else "still running after"
    return Overdue("warn" if limit.warn_only else "stop", f"{words} {format_duration(limit.after)}")
