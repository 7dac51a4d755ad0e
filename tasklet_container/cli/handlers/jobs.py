"""`tell` commands that show, cancel and retry jobs."""

from __future__ import annotations

from ...model.errors import InvalidInput
from ...model.reporting import counted
from ..parsing import is_number, json_value
from ..views import jobs as view

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...model.jobs import JobView
    from ...model.replies import Changed, JobPage, StepView
    from ..context import Context


def find_job(context: Context, id: int) -> JobView:
    """Ids are the container's, so any profile finds any job; but a mistyped profile is still refused."""
    found: JobView = context.request("job", id=id)
    if found.profile != context.profile:
        context.ask("plugins")
    return found


def jobs(
    context: Context, tasklet: str | None, state: list[str], search: str | None, **selection: int | None
) -> None:
    page: JobPage = context.ask("jobs", tasklet=tasklet, states=state or None, text=search, **selection)
    context.show(page["jobs"], view.listing(page))


def job(context: Context, id: int) -> None:
    found, runs = find_job(context, id), context.request("runs", id=id)
    steps: list[StepView] = []
    while page := context.request("steps", id=id, after=steps[-1]["position"] if steps else 0):
        steps += page
    answer = {**found, "runs": runs, "steps": steps}  # type: ignore[dict-item]  # It is a `JsonObject`.
    context.show(answer, view.details(found, runs, steps))


def _exactly_one(choices: str, *given: object) -> None:
    if sum(each is not None for each in given) != 1:
        raise InvalidInput(f"Give one of: {choices}")


def _stopping(what: str, force: bool) -> str:
    if force:
        return f"Stopping {what}, by force once the grace is over"
    return f"Asked {what} to stop. If that is ignored, add --force"


def cancel(context: Context, target: str | None, all: bool, batch: int | None, force: bool) -> None:
    _exactly_one("a job's id, a tasklet, --batch ID or --all", target, batch, all or None)
    if target is None or not is_number(target) or target.startswith("-"):
        answer: Changed = context.ask("cancel", tasklet=target, batch=batch, all=all, force=force)
        running, ended = answer["running"], answer["count"] - answer["running"]
        lines = [f"Cancelled {counted(ended, 'job')}"] if ended or not running else []
        if running:
            lines.append(_stopping(counted(running, "running job"), force))
        context.show(answer, lines)
        return
    answer = context.request("cancel", ids=[find_job(context, int(target)).id], force=force)
    if not answer["count"]:
        said = f"Job {target} had already ended"
    elif answer["running"]:
        said = _stopping(f"job {target}", force)
    else:
        said = f"Cancelled job {target}"
    context.show(answer, [said])


def retry(
    context: Context,
    id: int | None,
    tasklet: str | None,
    batch: int | None,
    followers: bool,
    from_step: str | None,
) -> None:
    _exactly_one("a job's id, --tasklet PATTERN or --batch ID", id, tasklet, batch)
    ids = None if id is None else [find_job(context, id).id]
    answer: Changed = context.ask(
        "retry", ids=ids, tasklet=tasklet, batch=batch, followers=followers, from_step=from_step
    )
    what = f"job {id}" if ids else counted(answer["count"], "job")
    if ids and followers:
        what += f" and {counted(answer['count'] - 1, 'follower')}"
    context.show(answer, [f"Queued {what} again"])


def signal(context: Context, id: int, name: str, data: str | None) -> None:
    value = None if data is None else json_value(data, "The signal's data")
    context.request("signal", id=find_job(context, id).id, name=name, data=value)
    context.show({"id": id, "name": name}, [f"Gave job {id} the signal {name}"])
