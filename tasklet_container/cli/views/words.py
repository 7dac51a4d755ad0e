"""States, times, amounts and progress, in few words."""

from __future__ import annotations

import time

from ...model.reporting import duration
from ...model.text import format_size
from ..output import CYAN, DIM, GREEN, RED, YELLOW, styled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...model.jobs import Progress
    from ...model.replies import Counts, ProcessUsage, WaitingEntries

_STYLES = {
    **dict.fromkeys(("succeeded", "serving", "loaded", "open"), GREEN),
    **dict.fromkeys(("failed", "hung", "crashed", "silent"), RED),
    "running": CYAN,
}
_BAR = 20


def state(word: str) -> str:
    return styled(word, _STYLES.get(word, YELLOW))


def _epoch(instant: str) -> float:
    from datetime import datetime  # `tell status` has no use for it.

    return datetime.fromisoformat(instant).timestamp()


def took(started: str | None, finished: str | None = None) -> str:
    """Until now, if it has not finished."""
    return duration((_epoch(finished) if finished else time.time()) - _epoch(started)) if started else ""


def clock(instant: str | None) -> str:
    """In this machine's zone."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(_epoch(instant))) if instant else ""


def relative(instant: str | float | None) -> str:
    if instant is None:
        return ""
    ahead = round((_epoch(instant) if isinstance(instant, str) else instant) - time.time())
    return "now" if not ahead else f"in {duration(ahead)}" if ahead > 0 else f"{duration(-ahead)} ago"


def moment(instant: str | None) -> str:
    if not instant:
        return ""
    return f"{clock(instant)} {time.localtime(_epoch(instant)).tm_zone} ({relative(instant)})"


def usage(process: ProcessUsage) -> tuple[str, str]:
    """Memory and CPU."""
    return (
        ("", "") if process["memory"] is None else (format_size(process["memory"]), f"{process['cpu']:.0f}%")
    )


def counts(by_state: Counts | None) -> str:
    if by_state is None:
        return "unknown, as the store does not answer"
    return ", ".join(f"{count:,} {name}" for name, count in by_state.items() if count) or "none"


def _amount(number: float) -> str:
    return f"{number:,.1f}".removesuffix(".0")


def share(progress: Progress | None) -> float | None:
    if not (progress and progress.total):
        return None
    return float(min(max((progress.done or 0) / progress.total, 0), 1))


def progress_words(progress: Progress | None) -> str:
    if not progress:
        return ""
    done, part = progress.done or 0, share(progress)
    amount = _amount(done) if done else ""
    if part is not None and progress.total:
        amount = f"{int(part * 100)}% ({_amount(done)}/{_amount(progress.total)})"
    return " ".join(filter(None, (progress.name, amount, progress.status)))


def bar(progress: Progress | None) -> str:
    """Empty where the total is unknown."""
    if (part := share(progress)) is None:
        return ""
    full = int(part * _BAR)
    return styled("█" * full + "░" * (_BAR - full), CYAN)


def hint(text: str) -> str:
    return styled(text, DIM)


def waiting_entries(group: WaitingEntries) -> str:
    """One line for some of the inbox's entries."""
    count, cause = group["entries"], "a container"
    if group["tasklet"]:
        cause = f"{group['tasklet']} of profile {group['profile']} to be loaded"
    waits = "1 entry waits" if count == 1 else f"{count:,} entries wait"
    return f"{waits} for {cause}; the oldest came {relative(group['oldest'])}"
