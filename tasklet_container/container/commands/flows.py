"""Commands that show and signal flows, and those by which a flow's run waits."""

from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Raw, json

from ...core.new_jobs import NO_OPTIONS
from ...model.durations import LONGEST
from ...model.encoding import check_name
from ...model.errors import ClaimLost, InvalidInput
from ...model.flows import MOST_BYTES, Step, StepWrite
from ...model.job_options import JobOptions
from ...model.names import matching
from ...model.replies import StepView
from ...model.secrets import MASK
from ...store import flows, steps, views
from ...store.database import Database
from ...store.transaction import Transaction
from .call import Call, Count, Id
from .names import tasklet_named
from .permissions import EVERY_ROLE, SUBMITTERS
from .submitting import decode_list, jobs_of, prepare_batch
from .table import command


@command("steps", EVERY_ROLE)
async def list_steps(
    call: Call, id: Id, after: Id = 0, limit: Count = 1000, whole: bool = False
) -> list[StepView]:
    """A flow's steps in order, those `after` a position. Without `whole`, large results are left out."""
    reach = call.reach

    def read(db: Database) -> list[StepView]:
        views.attempts(db, id)
        largest = MOST_BYTES if whole else views.LARGEST_LISTED
        found = steps.listed(db, id, views.secrets_given(db, id), after, limit, largest)
        children = {child for step in found if (child := step["job"] or step["batch"])}
        # A child that is gone may have been another profile's too.
        hidden = children.difference(reach.in_profiles(db, children))
        return [_without_child(step) if (step["job"] or step["batch"]) in hidden else step for step in found]

    return await call.read(read)


def _without_child(step: StepView) -> StepView:
    step = step | {"job": None, "batch": None, "abridged": False}
    if step["error"]:
        step["error"] = step["error"] | {"message": "its child is not within reach of the token"}
    if step["state"] == "succeeded":
        step["result"] = Raw(json.encode(MASK))
    return step


@command("signal", SUBMITTERS, audit="unless_by_a_job")
async def signal(call: Call, id: Id, name: str, data: Any = None) -> None:
    """Give a flow a signal. It is kept until the flow receives it."""
    check_name(name, "a signal's name")
    encoded = call.encode(data, "the signal's data")
    tasklets = call.parts.tasklets

    def add(tx: Transaction) -> None:
        for job in views.outlines(tx.db, [id]):
            if (able := tasklets.able_to_run(job)) and not any(each.tasklet.is_flow for each in able):
                raise InvalidInput(
                    f"Job {id} ({able[0].tasklet.name}) is not a flow, so it receives no signals"
                )
        flows.signal(tx, id, name, encoded)

    await call.write(add)


# A run outlasts an outage of the store, so the writes below wait for as long as that takes.


@command("flow.save", audit="never")
async def save(call: Call, id: Id, claim: Id, records: list[Step]) -> None:
    """For a run that cannot use its host's channel: record steps, and answer once they are on disk."""
    write = StepWrite(id, claim, records)
    if not await call.store.write_until_stored(lambda tx: steps.save_if_claimed(tx, [write])):
        raise ClaimLost(f"Job {id} has been given to another run")


@command("flow.wait", audit="never")
async def wait(
    call: Call, id: Id, claim: Id, step: Step, seconds: Annotated[float, Meta(ge=0, le=LONGEST)] | None = None
) -> Step:
    """For a flow's run: record a wait if it is new, and answer at once with how it stands."""
    return await call.store.write_until_stored(lambda tx: flows.wait(tx, id, claim, step, seconds))


@command("flow.start", audit="never")
async def start(
    call: Call,
    id: Id,
    claim: Id,
    step: Step,
    tasklet: str,
    items: Raw,
    profile: str = "default",
    cwd: str | None = None,
    options: JobOptions = NO_OPTIONS,
    actor: str | None = None,
) -> Step:
    """As `flow.wait`, but first make the step's children. A bare name means the flow's own plugin first."""
    if (run := call.parts.runs.find(id)) and run.loaded.profile == profile:
        sibling = call.parts.tasklets.by_key.get((profile, f"{run.loaded.tasklet.plugin}.{step.name}"))
        if sibling and matching(tasklet, [sibling.tasklet]):
            tasklet = sibling.tasklet.name
    maker = call.job_maker(await tasklet_named(call, profile, tasklet), options, actor, cwd)
    if step.kind == "map":
        children = await prepare_batch(call, options, items, partial(jobs_of, maker))
    else:
        children = [maker.job(args, kwargs) for args, kwargs in decode_list(items, list[tuple[Any, Any]])]
        if len(children) != 1:
            raise InvalidInput(f"A step that is not a map has one item, not {len(children)}")

    def add(tx: Transaction) -> Step:
        maker.admit(tx, len(children))
        return flows.start_children(tx, id, claim, step, maker.template.lane, children)

    return await call.store.write_until_stored(add)
