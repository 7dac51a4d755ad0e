"""Logs as they grow, through restarts of the container."""

from __future__ import annotations

from ..client.wire import NotRunning
from ..model.errors import Unavailable
from .output import DIM, RED, YELLOW, note, styled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from ..model.jobs import JobView
    from ..model.replies import Followed, LogLine, LogLines
    from .context import Context
    from .output import Line

_LEVELS = {"WARNING": YELLOW, "ERROR": RED, "CRITICAL": RED}


def follow_job(
    context: Context, id: int, attempt: int = 1, pace: float = 30, say: Callable[[Line], None] = note
) -> Iterator[tuple[JobView, int, str]]:
    """The job, an attempt's number and its new whole lines: at each change, and every `pace` seconds."""
    position, seen, held = 0, None, ""
    while True:
        try:
            page: Followed = context.insist(
                "follow", say, id=id, timeout=pace, attempt=attempt, position=position, seen=seen
            )
        except NotRunning as error:
            raise Unavailable(f"Gave up waiting for job {id}, which stays on record. {error}") from None
        text, is_over = held + page["text"], page["done"] or page["attempt"] != attempt
        whole = len(text) if is_over else text.rfind("\n") + 1
        yield page["job"], attempt, text[:whole]
        if page["done"]:
            return
        held, attempt, position, seen = text[whole:], page["attempt"], page["position"], page["seen"]


def follow_log(
    context: Context, profile: str | None, backlog: int, say: Callable[[Line], None] = note
) -> Iterator[list[LogLine]]:
    """The latest lines of the container's log, and then new ones, for ever."""
    pid = context.request("ping")["pid"]
    page: LogLines = context.request("container.log", profile=profile, limit=backlog)
    while True:
        yield page["lines"]
        after = page["after"]
        page = context.insist("container.log", say, profile=profile, after=after, limit=1000, timeout=5)
        if pid != (
            pid := context.insist("ping", say)["pid"]
        ):  # A new container numbers its lines from 1 again.
            page = context.insist("container.log", say, profile=profile, after=0, limit=1000)


def log_line(line: LogLine) -> Line:
    style = _LEVELS.get(line["level"], "")
    level = styled(f" {line['level']:<7} ", style or DIM)
    return styled(line["at"], DIM), level, styled(f"{line['source']}: ", DIM), styled(line["text"], style)
