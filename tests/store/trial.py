"""Random operations, each applied to the real store through one of two nodes, and to the model."""

import random
from collections import Counter
from contextlib import suppress
from copy import deepcopy

import msgspec

from tasklet_container.core.claiming import Capacity, Offer, Slots, claim_ready_jobs
from tasklet_container.core.run_times import batch_size
from tasklet_container.core.tasklets import LoadedTasklet, LoadedTasklets
from tasklet_container.model.jobs import Ending, Error, Outcome
from tasklet_container.model.tasklets import Parameter, QueueBinding, Tasklet
from tasklet_container.store import actors, descriptions, endings, intake, job_control, owners, queues, schema
from tasklet_container.store.blocking import Ties
from tasklet_container.store.catalog import Lane
from tasklet_container.store.claims import ANY_PRIORITY
from tasklet_container.store.database import open_database
from tasklet_container.store.transaction import TALLY
from tasklet_container.store.writer import Writer
from tests.store.model import UNFINISHED, Job, Model

HANDLER = Tasklet("p.alert", "p", parameters=(Parameter("event"),), events=("job.failed",), lock="c")
BY_HAND = (
    Tasklet("p.plain", "p"),
    Tasklet("p.retried", "p", retries=2, backoff=2),
    Tasklet("p.narrow", "p", concurrency=2, retries=1, backoff=1),
    Tasklet("p.paced", "p", rate=(3, 5.0), pool="other"),
    Tasklet("p.once", "p", at_most_once=True, pool="other"),
    Tasklet("p.locked", "p", lock="a"),
)
READERS = (
    Tasklet("p.welcome", "p", queues=(QueueBinding("mail", "x"),), retries=1, backoff=1),
    Tasklet("p.reader", "p", queues=(QueueBinding("mail"),), pool="other", concurrency=1),
)
TASKLETS = {tasklet.name: tasklet for tasklet in (HANDLER, *BY_HAND, *READERS)}
STORED = ("ready", "blocked", "running", "succeeded", "failed", "cancelled")
WEIGHTS = {
    "submit": 22, "batch": 5, "enqueue": 8, "dispatch": 22, "finish": 24, "claim": 5, "cancel": 4, "retry": 8,
    "hold": 4, "delete": 2, "kill_owner": 2, "open_actor": 2, "stop_actor": 1, "suspend": 1,
}  # fmt: skip
POOLS = [("default", "on_demand"), ("default", "other")]
PLUGINS = [("default", "a"), ("default", "b")]
OF_PLAIN_JOBS = [outcome for outcome in Outcome if outcome is not Outcome.WAITING]


class RolledBack(Exception):
    pass


class Trial:
    def __init__(self, address, seed):
        self.random, self.model = random.Random(seed), Model(TASKLETS, HANDLER)
        #: What has happened, so that a test can tell that it was not vacuous.
        self.seen = Counter()
        random.seed(seed)  # The store's own choices: jitter, and which of a queue's readers goes first.
        self.tasklets = LoadedTasklets(LoadedTasklet("default", each) for each in TASKLETS.values())
        for loaded in self.tasklets.by_key.values():
            loaded.plugin = self.random.choice(PLUGINS)
        self.writers = []
        for _ in range(2):
            db = open_database(address)
            db.clock = "NULL"  # So that PostgreSQL goes by the model's time too.
            schema.prepare(db)
            self.writers.append(Writer(db, lambda: self.model.now, 10_000))
        self.node = 0
        self.writers[0].transact(lambda tx: descriptions.save(tx, "default", "p", TASKLETS.values()))
        #: The two nodes, and an outside program.
        self.owners = self.writers[0].transact(lambda tx: [owners.add(tx, "node", "n", 1) for _ in range(3)])

    def close(self):
        for writer in self.writers:
            writer.db.close()

    def chance(self, odds):
        return self.random.random() < odds

    def step(self):
        if self.chance(0.2):
            self.model.now += self.random.choice((0.5, 1, 3, 10))
        if self.chance(0.15):
            self.switch_node()
        names = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=self.random.randint(1, 3))
        if self.chance(0.05):
            before = deepcopy((self.model, self.owners))
            with suppress(RolledBack):
                self.transact(*names, "roll_back")
            self.model, self.owners = before
            names = []
        self.transact(*names)

    def switch_node(self):
        self.node = 1 - self.node
        self.writers[self.node].memory.stale = True

    def transact(self, *names):
        writer = self.writers[self.node]
        writer.transact(lambda tx: [getattr(self, name)(tx) for name in names])
        self.compare(writer)

    def roll_back(self, tx):
        raise RolledBack

    def some_jobs(self, *states):
        """Mostly recent ones in those states, and now and then any id at all."""
        ids = [*(job.id for job in self.model.having(*states)[-12:]), self.random.randint(1, 400)]
        return self.random.sample(ids, min(len(ids), self.random.randint(1, 3)))

    def causes(self):
        known = sorted([*self.model.jobs, *self.model.batches])[-10:] + list(self.model.batches)[-2:]
        return tuple(self.random.sample(known, min(len(known), 2))) if self.chance(0.12) else ()

    def new_job(self, tasklet, recent=False):
        """The same job for the store and for the model."""
        pick, model = self.random.choice, self.model
        lock = pick("abc") if self.chance(0.35) else None
        actor = pick(list(model.actors)) if tasklet and model.actors and self.chance(0.2) else None
        if tasklet:
            locks = intake.user_locks(tasklet.lock, lock) + ((actors.lock_of(actor),) if actor else ())
            lane = Lane("default", tasklet.name, "actor" if actor else "demand")
        else:
            locks, lane = intake.user_locks(lock), Lane("", "", "queue", "mail", pick("xxyzw"))
        ties, delay = Ties(locks, self.causes(), self.causes()), pick((2, 20)) if self.chance(0.1) else 0
        unique = pick("klm") if self.chance(0.2) else None
        arguments = b'"%b"' % (b"x" * (40_000 if self.chance(0.02) else 1))
        new = intake.NewJob(
            lane, arguments, pick((-5, 10, 100, 100, 100)), None if ties == Ties() else ties, delay, unique,
            15 if recent and unique else None, actor,
        )  # fmt: skip
        return new, Job(
            tasklet and tasklet.name, new.priority, locks, ties.after, ties.after_finished, unique, actor,
            lane.topic or None, wake=model.now + delay if delay else None,
        )  # fmt: skip

    def _add(self, tx, tasklet):
        new, job = self.new_job(tasklet, recent=self.chance(0.5))
        added = intake.add(tx, [new], "test")
        endings.cancel_queued(tx, added.doomed)
        assert added.ids == [self.model.add(job, new.unique_for)]
        self.model.settle()
        self.seen.update(duplicate=len(added.borrowed), doomed=len(added.doomed))

    def submit(self, tx):
        self._add(tx, self.random.choice(BY_HAND))

    def enqueue(self, tx):
        self._add(tx, None)

    def batch(self, tx):
        tasklet = self.random.choice(BY_HAND)
        pairs = [self.new_job(tasklet) for _ in range(self.random.randint(0, 9))]
        lane = Lane("default", tasklet.name, "demand")
        batch, added = intake.add_batch(tx, lane, [new for new, _ in pairs], "test", False)
        endings.cancel_queued(tx, added.doomed)
        assert (batch, added.ids) == self.model.add_batch([job for _, job in pairs])
        self.model.settle()

    def able_to_run(self, job):
        if not job.topic:
            return [job.tasklet]
        readers = [] if self.model.suspended else READERS
        return [each.name for each in readers if each.queues[0].topic in (None, job.topic)]

    def dispatch(self, tx, free=None):
        model, owner = self.model, self.owners[self.node]
        free = {pool: free or self.random.randint(0, 4) for pool in POOLS}
        estimates = {key: self.random.choice((None, 1e-6, 0.0013, 1)) for key in self.tasklets.by_key}
        ready, latest, in_line = {job.id: job for job in model.ready()}, {}, Counter()
        slots = Slots({pool: n for pool, n in free.items() if n})
        tx.owner = owner
        claims = claim_ready_jobs(
            tx,
            Capacity("n", self.tasklets, slots, dict.fromkeys(PLUGINS, Offer("all", suspects=99)), estimates),
        )
        tx.owner = 0  # The trial kills owners, which must not cost their writers the store.
        for assignment in claims.assignments:
            self.seen["shared assignment"] += len(assignment.runs) > 1
            for _, job_id, lane, claim, attempt, arguments, *_ in map(
                msgspec.structs.astuple, assignment.runs
            ):
                assert job_id in ready, f"job {job_id} was claimed, but was not ready"
                job, loaded = ready.pop(job_id), assignment.lanes[lane][0]
                name = loaded.tasklet.name
                in_line[name] += job_id != assignment.runs[0].job
                assert name in self.able_to_run(job) and model.room(name, in_line[name]) > 0
                assert len(assignment.runs) == 1 or batch_size(loaded, estimates) > 1
                assert model.actors.get(job.actor) in (None, owner)
                model.claim(job, owner, loaded.tasklet.name)
                assert (claim, attempt) == (job.claim, job.attempts) and arguments
                latest[assignment.pool] = max(latest.get(assignment.pool, ()), (job.priority, job.id))
                self.seen["actor's run"] += bool(job.actor)
            if assignment.pool:
                free[assignment.pool] -= 1
        assert min(free.values()) >= 0
        for job in ready.values():
            for name in self.able_to_run(job):
                pool = "default", TASKLETS[name].pool or "on_demand"
                if model.room(name, in_line[name]) <= 0:
                    self.seen["held by a limit"] += 1
                    if (rate := TASKLETS[name].rate) and free[pool]:
                        assert claims.again_at <= tx.now + rate[1], f"nothing will wake job {job.id}"
                elif job.actor:
                    assert model.actors[job.actor] not in (None, owner), f"job {job.id} was left"
                else:
                    assert not free[pool], f"job {job.id} was left, beside a free thread"
                    assert (job.priority, job.id) > latest.get(pool, ()), f"job {job.id} was passed over"

    def claim(self, tx):
        topic, (low, high) = self.random.choice((None, "x", "y")), self.random.choice((ANY_PRIORITY, (0, 50)))
        priorities = (low, high) if low == 0 else ANY_PRIORITY
        run = queues.claim(tx, "mail", topic, priorities, self.owners[2], "outside")
        fitting = [
            job
            for job in self.model.ready()
            if job.topic and topic in (None, job.topic) and low <= job.priority <= high
        ]
        best = None if self.model.suspended else min(fitting, key=lambda j: (j.priority, j.id), default=None)
        assert (run and run.job) == (best and best.id)
        if best:
            self.model.claim(best, self.owners[2], None)
            assert run.claim == best.claim
            self.seen["outside claim"] += 1

    def _ended(self, tx, ends):
        for job, least in self.model.end(ends).items():
            wake = self.model.jobs[job].wake = tx.db.value("SELECT wake_at FROM jobs WHERE id = ?", job)
            assert least - 1e-6 <= wake - tx.now <= least * 1.25 + 1e-6
            self.seen["backoff"] += 1

    def finish(self, tx, owner=None, outcome=None):
        owner, ends, sent = owner or self.random.choice(self.owners), [], []
        for job in self.model.having("running"):
            how = outcome or self.random.choice([Outcome.SUCCEEDED] * 4 + [Outcome.FAILED, *OF_PLAIN_JOBS])
            own_fault = self.chance(0.8 if how is Outcome.CRASHED else 0.2)
            delay = self.random.choice((0, 4)) if how is Outcome.DEFERRED else 0
            error = None if how in ("succeeded", "deferred", "unstarted") else Error(how, None, "no")
            is_stale = not outcome and self.chance(0.2)
            sent.append(
                Ending(job.id, job.claim - is_stale, how, error=error, delay=delay, own_fault=own_fault)
            )
            if job.owner == owner and not is_stale:
                ends.append((job, how, own_fault, delay))
                self.seen[str(how)] += 1
        accepted = endings.finish_if_claimed(tx, owner, sent + sent[:1])
        assert accepted == [job.id for job, *_ in ends]
        self._ended(tx, ends)

    def kill_owner(self, tx):
        dead = self.owners[which := self.random.randrange(3)]
        lost = [(job, "interrupted", False, 0) for job in self.model.having("running") if job.owner == dead]
        assert owners.release(tx, dead, "it died") == len(lost)
        self._ended(tx, lost)
        self.model.actors = {name: None if by == dead else by for name, by in self.model.actors.items()}
        self.owners[which] = owners.add(tx, "node", "n", 1)

    def cancel(self, tx):
        ids = self.some_jobs(*UNFINISHED)
        assert sorted(job_control.cancel(tx, ids, "test")) == self.model.cancel(ids)

    def retry(self, tx):
        ids = self.some_jobs("failed", "cancelled")
        again = self.model.retry(ids)
        assert job_control.retry(tx, ids) == again
        self.seen.update(retried=len(again), ahead=any(job.ahead for job in self.model.jobs.values()))

    def delete(self, tx):
        ids = self.some_jobs(*UNFINISHED, "succeeded", "failed")
        assert sorted(job_control.delete(tx, ids)) == self.model.delete(ids)

    def hold(self, tx):
        held = [job for job in self.model.having(*UNFINISHED) if job.held]
        for job in held[:1] if self.chance(0.6) else self.model.having(*UNFINISHED)[-2:-1]:
            job.held = not job.held
            job_control.hold(tx, job.id, job.held)

    def suspend(self, tx):
        self.model.suspended = not self.model.suspended and self.chance(0.5)
        queues.suspend(tx, "mail", self.model.suspended)

    def open_actor(self, tx):
        if not actors.describe(tx.db, name := self.random.choice("uv")):
            actors.create(tx, name, "default", "p", None, 10, {})
            self.model.actors[name] = None

    def stop_actor(self, tx):
        for name in list(self.model.actors)[:1]:
            actors.stop(tx, name, force=True)
            self.model.cancel([job.id for job in self.model.jobs.values() if job.actor == name])
            del self.model.actors[name]
        busy = {job.actor for job in self.model.having(*UNFINISHED)}
        for name in {name for owner in self.owners for name in actors.spent(tx, owner)}:
            assert name not in busy and name not in self.model.actors
            actors.remove(tx, name)

    def compare(self, writer):
        db, model = writer.db, self.model
        ready = {job.id for job in model.ready()}
        rows = db.run("SELECT id, state, attempts, owner, lane, batch FROM jobs")
        assert {job: (STORED[state], attempts, owner) for job, state, attempts, owner, *_ in rows} == {
            job.id: (
                job.state if job.state != "queued" else "ready" if job.id in ready else "blocked",
                job.attempts,
                job.owner,
            )
            for job in model.jobs.values()
        }
        running = Counter(lock for job in model.having("running") for lock in job.locks)
        assert max(running.values(), default=0) <= 1

        real = Counter((lane, TALLY[state]) for _, state, _, _, lane, _ in rows)
        # A batch goes on counting finished jobs that have been deleted.
        real.update((-batch, TALLY[state]) for _, state, _, _, _, batch in rows if batch and TALLY[state] < 2)
        assert real == {
            (scope, at): n
            for scope, *counts in db.run("SELECT * FROM tallies")
            for at, n in enumerate(counts)
            if n and (scope > 0 or at < 2)
        }
        assert writer.memory.queued >= len(model.having("queued"))

        unfinished = model.having(*UNFINISHED)
        locks = sorted(db.run("SELECT name, abs(turn) FROM locks"))
        assert locks == sorted((lock, job.id) for job in unfinished for lock in job.locks)
        causes = {each for job in unfinished for each in (job.id, job.batch)}
        causes |= {number for number, batch in model.batches.items() if batch.borrowed & causes}
        assert set(db.column(f"SELECT cause FROM waits WHERE outcome = {schema.PENDING}")) <= causes
        assert set(db.column("SELECT id FROM batches WHERE finished_at IS NULL")) == causes & set(
            model.batches
        )

    def release_all(self, tx):
        self.model.suspended = False
        queues.suspend(tx, "mail", False)
        for job in self.model.having(*UNFINISHED):
            job.held = False
            job_control.hold(tx, job.id, False)

    def work_off(self, tx):
        for owner in self.owners:
            self.finish(tx, owner, Outcome.SUCCEEDED)
        self.dispatch(tx, free=8)

    def drain(self):
        """With nothing held and every run succeeding, each job must come to an end."""
        self.transact("release_all")
        for _ in range(2 * len(self.model.having(*UNFINISHED)) + 2):
            if not self.model.having(*UNFINISHED):
                break
            self.model.now += 30
            self.switch_node()
            self.transact("work_off")
        assert self.model.having(*UNFINISHED) == []
