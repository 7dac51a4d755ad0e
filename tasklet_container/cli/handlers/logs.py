"""`tell log`: a job's log, or the profile's."""

from __future__ import annotations

from ...model.errors import InvalidInput
from .. import output
from ..following import follow_job, follow_log, log_line
from ..views.jobs import ending
from .jobs import find_job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..context import Context


def log(context: Context, id: int | None, follow: bool, attempt: int | None, limit: int) -> None:
    if id is not None:
        _job_log(context, id, follow, attempt)
    elif attempt is not None:
        raise InvalidInput("--attempt needs a job's id")
    elif follow:
        for lines in follow_log(context, context.profile, limit):
            for line in lines:
                context.show(line, [log_line(line)])
    else:
        lines = context.ask("container.log", limit=limit)["lines"]
        context.show(lines, map(log_line, lines))


def _job_log(context: Context, id: int, follow: bool, attempt: int | None) -> None:
    latest = max(find_job(context, id).attempts, 1)
    if attempt is not None and attempt > latest:
        raise InvalidInput(f"Job {id} has no attempt {attempt}; its latest is {latest}")

    def show(number: int, text: str) -> None:
        context.show({"id": id, "attempt": number, "text": text}, [text.removesuffix("\n")] if text else [])

    if not follow:
        show(attempt or latest, context.request("log", id=id, attempt=attempt))
        return
    for job, number, text in follow_job(context, id, attempt or latest):
        if text:
            show(number, text)
        last = job
    output.note(ending(last))
