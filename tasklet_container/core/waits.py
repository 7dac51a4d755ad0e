"""A run's wait for other jobs, and how to tell that such a wait could never end."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from ..model.errors import InvalidInput
from ..model.jobs import FINISHED, JobView
from ..store import blocking, views
from ..store.catalog import TaskletKey
from ..store.database import Database
from .assignments import Run
from .tasklets import LoadedTasklet, LoadedTasklets


class Obstacles(Struct, frozen=True):
    """What the store says must finish before a wait can end."""

    #: The jobs and batches that are waited for.
    awaited: Collection[int] = ()
    #: Those, and the ones that they in turn wait for.
    ids: Collection[int] = ()
    unfinished: Sequence[JobView] = ()
    #: The job of the run that waits.
    caller: JobView | None = None

    @property
    def are_gone(self) -> bool:
        """Whether the jobs were looked up, and have all finished."""
        return self.caller is not None and not self.unfinished


def read_obstacles(db: Database, awaited: Collection[int], caller: int) -> Obstacles:
    ids = blocking.with_obstacles(db, awaited)
    jobs = {job.id: job for job in views.outlines(db, {*ids, caller})}
    unfinished = [job for job in jobs.values() if job.id in ids and job.state not in FINISHED]
    return Obstacles(awaited, ids, unfinished, jobs.get(caller))


class Wait:
    """It does not change once it is made."""

    def __init__(
        self,
        run: Run,
        has_timeout: bool,
        obstacles: Obstacles,
        tasklets: LoadedTasklets,
        interrupt: Callable[[], object] = lambda: None,
    ) -> None:
        self.run, self.has_timeout, self.obstacles = run, has_timeout, obstacles
        #: Called when the run is told to stop.
        self.interrupt = interrupt
        able = [(job, loaded) for job in obstacles.unfinished for loaded in tasklets.able_to_run(job)]
        self.queued = [(job, loaded) for job, loaded in able if job.state == "queued"]
        #: The tasklets that must start a job before the wait can end.
        self.needs = {loaded.key for _, loaded in self.queued}
        #: The same, and those whose running job may have to be tried again.
        self.may_need = {loaded.key for _, loaded in able}


class WaitGraph(Struct, frozen=True):
    """This node's waits that have no timeout, at one moment."""

    waits: Sequence[Wait]
    #: The tasklet of each job that is in one of those waits.
    tasklet_of: Mapping[int, TaskletKey]

    def refuse_if_endless(self, wait: Wait) -> None:
        if (me := wait.obstacles.caller) and (why := self._why_endless(wait, me)):
            raise InvalidInput(f"Job {me.id} would wait for ever: the job that it waits for {why}")

    def _why_endless(self, wait: Wait, me: JobView) -> str | None:
        ids = wait.obstacles.ids
        if me.id in wait.obstacles.awaited:
            return "is that run itself"
        if me.id in ids or me.batch in ids:
            return "waits for that run's lock, actor or end"
        behind_me = self._waiting_on({me.id, me.batch or me.id})
        if circle := behind_me.intersection(ids):
            return f"needs job {min(circle)}, which waits for that run"
        for job, loaded in wait.queued:
            # Another program may claim a queue's job, so that can always start.
            if not job.queue and (why := self._why_it_cannot_start(job, loaded, wait.run, me, behind_me)):
                return why
        return None

    def _why_it_cannot_start(
        self, job: JobView, loaded: LoadedTasklet, run: Run, me: JobView, behind_me: set[int]
    ) -> str | None:
        assignment, tasklet = run.assignment, loaded.tasklet
        if assignment.holds_up_jobs and (loaded.plugin, job.actor) == (assignment.plugin, assignment.actor):
            return "cannot start before the plugin's start-up has ended"
        if loaded.key == run.loaded.key and {job.origin, me.origin} == {"demand", "schedule"}:
            return "is of the same tasklet, whose scheduled runs and runs by hand do not overlap"
        if limit := tasklet.concurrency:
            stuck = self._waiting_on([*behind_me, *(w.run.job for w in self.waits if loaded.key in w.needs)])
            tasklet_of = {**self.tasklet_of, me.id: run.loaded.key}
            if sum(tasklet_of.get(each) == loaded.key for each in stuck) >= limit:
                return f"is of {tasklet.name}, whose concurrency={limit} is used up by runs that wait"
        return None

    def _waiting_on(self, jobs: Iterable[int]) -> set[int]:
        """The jobs, and the runs that wait for them, directly or not."""
        found = set(jobs)
        while more := {w.run.job for w in self.waits if not found.isdisjoint(w.obstacles.ids)} - found:
            found |= more
        return found
