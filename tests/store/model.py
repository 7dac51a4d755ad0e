"""What the store promises about jobs, written as plainly as possible and with no thought for speed."""

from dataclasses import dataclass, field

UNFINISHED = ("queued", "running")


@dataclass
class Job:
    #: For a queue's job, the tasklet that holds it, if one does.
    tasklet: str | None
    priority: int = 100
    locks: tuple = ()
    after: tuple = ()
    after_finished: tuple = ()
    unique: str | None = None
    actor: str | None = None
    topic: str | None = None
    quiet: bool = False
    wake: float | None = None
    id: int = 0
    batch: int | None = None
    state: str = "queued"
    held: bool = False
    cancel: bool = False
    #: It was running when an older job of its lock came back, and so stays ahead of that one.
    ahead: bool = False
    causes: dict = field(default_factory=dict)
    owner: int | None = None
    claim: int = 0
    attempts: int = 0
    failures: int = 0
    crashes: int = 0
    finished_at: float | None = None

    @property
    def key(self):
        return self.unique, "the queue" if self.topic else self.tasklet, self.actor


@dataclass
class Batch:
    borrowed: set
    #: Deleting a job does not change how its batch ended.
    spoiled: bool = False


class Model:
    def __init__(self, tasklets, handler):
        self.tasklets, self.handler = tasklets, handler
        self.now, self.last_id = 1_000_000.0, 0
        self.jobs, self.batches = {}, {}
        #: The job that took each key last.
        self.keys = {}
        #: Whether each deleted job had succeeded.
        self.deleted = {}
        self.starts = {name: [] for name in tasklets}
        #: Each actor's node, or None.
        self.actors = {}
        self.suspended = False

    def having(self, *states):
        return [job for job in self.jobs.values() if job.state in states]

    def holder(self, lock):
        line = [job for job in self.having(*UNFINISHED) if lock in job.locks]
        return min(line, key=lambda job: (not job.ahead, job.id), default=None)

    def ready(self):
        holders = {lock: self.holder(lock) for lock in {x for j in self.having("queued") for x in j.locks}}
        return [
            job
            for job in self.having("queued")
            if not (job.held or job.causes or (job.wake and job.wake > self.now))
            and all(holders[lock] is job for lock in job.locks)
        ]

    def room(self, name, in_line=0):
        """How many more runs the tasklet's limits allow, if `in_line` of its claims wait behind others."""
        tasklet, room = self.tasklets[name], float("inf")
        if tasklet.concurrency:
            room = tasklet.concurrency + in_line - sum(job.tasklet == name for job in self.having("running"))
        if tasklet.rate:
            most, period = tasklet.rate
            room = min(room, most - sum(at > self.now - period for at in self.starts[name]))
        return room

    def add(self, job, unique_for=None):
        if job.unique and (known := self.jobs.get(self.keys.get(job.key))):
            is_recent = unique_for and known.finished_at and known.finished_at > self.now - unique_for
            if known.state in UNFINISHED or is_recent:
                return known.id
        job.id = self.last_id = self.last_id + 1
        self.jobs[job.id] = job
        self.keys[job.key] = job.id
        self._tie(job)
        return job.id

    def add_batch(self, jobs):
        batch = self.last_id = self.last_id + 1
        for job in jobs:
            job.batch = batch
        ids = [self.add(job) for job in jobs]
        self.batches[batch] = Batch({each for each in ids if each < batch})
        return batch, ids

    def _tie(self, job):
        job.causes = {}
        for needs_success, named in ((False, job.after_finished), (True, job.after)):
            for name in named:
                if name in self.jobs or name in self.batches:
                    job.causes[name] = needs_success

    def _succeeded(self, cause):
        """None while it is unfinished."""
        shared = self.batches[cause].borrowed if cause in self.batches else ()
        members = [job for job in self.jobs.values() if cause in (job.id, job.batch) or job.id in shared]
        if any(job.state in UNFINISHED for job in members):
            return None
        is_spoiled = cause in self.batches and self.batches[cause].spoiled
        return not is_spoiled and all(job.state == "succeeded" for job in members)

    def settle(self):
        """Release the jobs whose causes have finished, and cancel those whose causes did not succeed."""
        for job in self.having("queued"):  # Causes are older, so one pass in order is enough.
            for cause, needs_success in list(job.causes.items()):
                if (succeeded := self._succeeded(cause)) is not None:
                    del job.causes[cause]
                    if needs_success and not succeeded:
                        self._finish(job, "cancelled")

    def _finish(self, job, state):
        job.state, job.finished_at, job.wake, job.ahead = state, self.now, None, False

    def claim(self, job, owner, tasklet):
        job.state, job.owner, job.tasklet, job.wake = "running", owner, tasklet, None
        job.claim, job.attempts = job.claim + 1, job.attempts + 1
        if tasklet:
            self.starts[tasklet].append(self.now)
        if job.actor:
            self.actors[job.actor] = owner

    def end(self, endings):
        """`endings` are (job, outcome, own fault, delay). Returns the least backoff of each retried job."""
        backoffs, failed = {}, []
        for job, outcome, own_fault, delay in endings:
            tasklet = self.tasklets.get(job.tasklet)
            job.owner, job.state = None, "queued"
            job.attempts -= outcome == "unstarted"
            if (job.cancel and outcome != "succeeded") or outcome == "cancelled":
                self._finish(job, "cancelled")
            elif outcome == "succeeded":
                self._finish(job, "succeeded")
            elif outcome in ("failed", "hung"):
                if own_fault or job.failures >= (tasklet.retries if tasklet else 0):
                    self._finish(job, "failed")
                else:
                    backoffs[job.id] = tasklet.backoff * 2**job.failures
                job.failures += 1
            elif outcome in ("crashed", "interrupted") and tasklet and tasklet.at_most_once:
                self._finish(job, "failed")
            elif outcome == "crashed" and own_fault:
                job.crashes += 1
                if job.crashes == 3:
                    self._finish(job, "failed")
            elif delay:
                job.wake = self.now + delay
            failed += [job] if job.state == "failed" and not job.quiet else []
        for _ in failed:
            self.add(Job(self.handler.name, locks=(f"lock {self.handler.lock}",), quiet=True))
        self.settle()
        return backoffs

    def cancel(self, ids):
        unfinished = [job for job in self.having(*UNFINISHED) if job.id in ids]
        for job in unfinished:
            if job.state == "running":
                job.cancel = True
            else:
                self._finish(job, "cancelled")
        self.settle()
        return [job.id for job in unfinished]

    def retry(self, ids):
        again = [
            job
            for job in self.having("failed", "cancelled")
            if job.id in ids
            and (not job.actor or job.actor in self.actors)
            and all(self.deleted.get(cause, True) for cause in job.after)
        ]
        for job in reversed(again):
            if self.keys.get(job.key) not in self.jobs:
                self.keys[job.key] = job.id
        again = [job for job in again if not job.unique or self.keys[job.key] == job.id]
        for running in self.having("running"):
            running.ahead |= any(set(job.locks) & set(running.locks) for job in again)
        for job in again:
            job.state, job.finished_at, job.held, job.cancel = "queued", None, False, False
            job.failures = job.crashes = 0
            self._tie(job)
        self.settle()
        return [job.id for job in again if job.state == "queued"]

    def delete(self, ids):
        self.cancel([job.id for job in self.having("queued") if job.id in ids])
        gone = [job for job in self.jobs.values() if job.id in ids and job.state != "running"]
        for job in gone:
            del self.jobs[job.id]
            self.deleted[job.id] = job.state == "succeeded"
            for number, batch in self.batches.items():
                if job.state != "succeeded" and (number == job.batch or job.id in batch.borrowed):
                    batch.spoiled = True
        return [job.id for job in gone]
