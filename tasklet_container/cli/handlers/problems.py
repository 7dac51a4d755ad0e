"""`tasklets problems` and `tasklets alerts test`."""

from ...model.errors import NotFound
from ...model.reporting import counted
from ..context import Context
from ..views import status
from .profiles import STATUS_WITHIN

#: The return code where something is wrong, as for a job that failed.
_SOME = 8


def problems(context: Context, profile: str | None, dismiss: str | None) -> int:
    if dismiss:
        closed = context.request("problems.dismiss", tasklet=dismiss, profile=profile)
        if not closed:
            raise NotFound(
                f"No tasklet {dismiss!r} is failing. The other kinds of problem end with their cause."
            )
        context.show(closed, [f"Dismissed {counted(len(closed), 'problem')}"])
        return 0
    found = context.request("problems", within=STATUS_WITHIN + 5, profile=profile)
    context.show(found, status.problems(found) if found else ["No problems"])
    return _SOME if found else 0
