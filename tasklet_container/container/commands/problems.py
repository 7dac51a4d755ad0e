"""Commands about problems and alerts."""

from ...core import problems as found
from ...model.errors import Unavailable
from ...model.replies import ProblemView
from ...store.listing import matches
from ..store_driver import PATIENCE
from .call import Call
from .names import profile_named
from .permissions import OPERATORS, READERS
from .table import command


def open_problems(call: Call, profile: str | None) -> list[ProblemView]:
    """The store's problems are everyone's."""
    return [
        problem.shown()
        for problem in call.node.problems.open()
        if not problem.profile or (profile in (None, problem.profile) and call.reach.covers(problem.profile))
    ]


@command("problems", READERS)
async def problems(call: Call, profile: str | None = None) -> list[ProblemView]:
    """What needs a person, oldest first. It answers even when the store does not."""
    if profile:
        await profile_named(call, profile)
    await call.parts.changed.until(lambda: call.node.profiles.scanned and call.store.owner, PATIENCE)
    if not await call.node.problems.refresh(2 * PATIENCE):
        why = "The container is stopping" if call.parts.is_stopping else "The store cannot be read yet"
        raise Unavailable(f"{why}, so the problems are not known. See: tasklets status")
    return open_problems(call, profile)


@command("problems.dismiss", OPERATORS)
async def dismiss(call: Call, tasklet: str, profile: str | None = None) -> list[ProblemView]:
    """Close the `failing` problems of a tasklet or pattern, until the next failure."""
    every = await problems(call, profile)
    chosen = [each for each in every if each["kind"] == "failing" and matches(each["subject"], tasklet)]
    tasklets = [(each["profile"] or "", each["subject"]) for each in chosen]
    await call.write(lambda tx: found.dismiss(tx, tasklets))
    await call.node.problems.look()
    return chosen


@command("alerts.test", in_sandbox=False)
async def test_alerts(call: Call) -> list[dict[str, str | None]]:
    """Send every receiver a message, and fetch the heartbeat. Gives the name and the error of each."""
    await call.parts.changed.until(lambda: call.node.profiles.scanned, 1)
    return [{"name": name, "error": error} for name, error in (await call.node.alerts.test()).items()]
