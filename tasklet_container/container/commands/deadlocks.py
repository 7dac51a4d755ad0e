"""Refusing a run's wait for other jobs where it can never end."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ...model.errors import InvalidInput
from ...model.jobs import JobView
from ...store import blocking, views
from ...store.database import Database
from ..dispatch.takers import Taker
from ..dispatch.waiters import Wait
from ..node import Node
from ..supervisor.host import Host
from .call import Call

Check = Callable[[Database, Collection[int]], None]
_NOT_A_RUN = nullcontext()


def declared_wait(call: Call, timeout: float | None) -> AbstractContextManager[Check | None]:
    """For the length of a wait. Where a run waits, it gives the check to call with what it waits for."""
    if timeout == 0 or not call.caller or (host := call.node.supervisor.host_of(call.caller)) is None:
        return _NOT_A_RUN
    return _declared(call.node, host, Wait(call.caller, host.runs[call.caller][1].key, timeout is None))


@contextmanager
def _declared(node: Node, host: Host, wait: Wait) -> Iterator[Check]:
    node.dispatcher.waiters.waits.add(wait)
    try:
        yield lambda db, jobs: _check(node, host, wait, db, jobs)
    finally:
        node.dispatcher.waiters.waits.discard(wait)


def _check(node: Node, host: Host, wait: Wait, db: Database, jobs: Collection[int]) -> None:
    """Runs off the event loop. It fills in its own wait first, so of two that close a circle, one sees it."""
    wait.jobs = blocking.with_obstacles(db, jobs)
    found = views.outlines(db, {*wait.jobs, wait.caller})
    me = next((job for job in found if job.id == wait.caller), None)
    queued = [(job, taker) for job in found if job.state == "queued" for taker in _takers(node, job)]
    wait.needs = {taker.key for _, taker in queued}
    if me is None:
        return
    others = [each for each in list(node.dispatcher.waiters.waits) if each.endless]
    behind_me = _waiting_on({me.id, me.batch or me.id}, others)
    why = None
    if me.id in jobs:
        why = "is that run itself"
    elif me.id in wait.jobs or me.batch in wait.jobs:
        why = "waits for that run's lock, actor or end"
    elif circle := behind_me.intersection(wait.jobs):
        why = f"needs job {min(circle)}, which waits for that run"
    for job, taker in queued:
        if not job.queue:  # Another program may claim a queue's job.
            why = why or _cannot_start(node, host, me, job, taker, behind_me, others)
    if why:
        wait.jobs = wait.needs = ()
        raise InvalidInput(f"Job {me.id} would wait for ever: the job that it waits for {why}")


def _takers(node: Node, job: JobView) -> list[Taker]:
    takers = node.dispatcher.takers
    if job.queue:
        return takers.readers(job.queue, job.topic)
    taker = takers.by_key.get((job.profile or "", job.tasklet or ""))
    return [taker] if taker else []


def _waiting_on(jobs: set[int], waits: list[Wait]) -> set[int]:
    """The jobs, and the runs that wait for them, directly or not."""
    while more := {wait.caller for wait in waits if not jobs.isdisjoint(wait.jobs)} - jobs:
        jobs = jobs | more
    return jobs


def _cannot_start(
    node: Node, host: Host, me: JobView, job: JobView, taker: Taker, behind_me: set[int], waits: list[Wait]
) -> str | None:
    tasklet = taker.tasklet
    is_my_plugin = job.profile == me.profile and (me.tasklet or "").startswith(f"{tasklet.plugin}.")
    if is_my_plugin and host.state == "starting" and host.role != "alone" and job.actor == host.actor:
        return "cannot start before the plugin's start-up has ended"
    if is_my_plugin and job.tasklet == me.tasklet and {job.origin, me.origin} == {"demand", "schedule"}:
        return "is of the same tasklet, whose scheduled runs and runs by hand do not overlap"
    if tasklet.concurrency:
        stuck = _waiting_on(behind_me | {wait.caller for wait in waits if taker.key in wait.needs}, waits)
        runs = [run for each in list(node.supervisor.hosts) for run in list(each.runs.items())]
        if sum(job in stuck and run[1].key == taker.key for job, run in runs) >= tasklet.concurrency:
            return (
                f"is of {tasklet.name}, whose concurrency={tasklet.concurrency} is used up by runs that wait"
            )
    return None
