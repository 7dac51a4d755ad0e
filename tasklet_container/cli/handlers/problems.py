"""`tasklets problems` and `tasklets alerts test`."""

from ...model.errors import NotFound
from ...model.reporting import counted
from ..context import Context
from ..output import table
from ..views import status, words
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


def test_alerts(context: Context) -> int:
    if not (tried := context.request("alerts.test")):
        raise NotFound(
            "There is nobody to alert. Set alerts.notify in tasklets.yaml, and restart the container."
        )
    rows = [
        (each["name"], words.state("failed" if each["error"] else "succeeded"), each["error"])
        for each in tried
    ]
    context.show(tried, table(("SENT TO", "RESULT", ""), rows))
    return _SOME if any(each["error"] for each in tried) else 0
