"""A queue with many ready topics: the order of its jobs, and how much a round reads."""

import random
from contextlib import closing

import pytest

from tasklet_container.core.claiming import Capacity, Offer, Slots, claim_ready_jobs
from tasklet_container.core.tasklets import LoadedTasklet, LoadedTasklets
from tasklet_container.model.tasklets import QueueBinding, Tasklet
from tasklet_container.store import intake, job_control, queues, schema
from tasklet_container.store.catalog import Lane
from tasklet_container.store.claims import ANY_PRIORITY
from tasklet_container.store.database import open_database
from tasklet_container.store.writer import Writer

TOPICS = 300
ANY = LoadedTasklet("default", Tasklet("p.any", "p", queues=(QueueBinding("mail"),)))
LAST = LoadedTasklet("default", Tasklet("p.last", "p", queues=(QueueBinding("mail", "299"),), pool="other"))


@pytest.fixture
def writer(store_url, tmp_path):
    with closing(open_database(store_url or str(tmp_path / "store.db"))) as db:
        schema.prepare(db)
        writer = Writer(db, lambda: 1000.0, 10_000)
        writer.transact(lambda tx: queues.create(tx, ["mail"]))
        yield writer


def add(writer, topics, priority=100):
    jobs = [intake.NewJob(Lane("", "", "queue", "mail", str(topic)), b"1", priority) for topic in topics]
    ids = writer.transact(lambda tx: intake.add(tx, jobs, "test").ids)
    return [(priority, job, str(topic)) for job, topic in zip(ids, topics, strict=True)]


def dispatch(writer, free, loaded=ANY, estimate=1.0):
    slots, offers = Slots({loaded.pool("queue", None): free}), {loaded.plugin: Offer("all")}
    capacity = Capacity("n", LoadedTasklets([ANY, LAST]), slots, offers, {loaded.key: estimate})
    claims = writer.transact(lambda tx: claim_ready_jobs(tx, capacity))
    return [run.job for each in claims.assignments for run in each.runs]


def claim(writer, topic, priorities):
    run = writer.transact(lambda tx: queues.claim(tx, "mail", topic, priorities, 1, "outside"))
    return run and run.job


def test_jobs_go_by_priority_and_then_age_whoever_takes_them(writer):
    chance, ready = random.Random(1), add(writer, range(TOPICS))
    while ready:
        ready.sort()
        match chance.randrange(6):
            case 0:
                ready += add(writer, chance.sample(range(TOPICS), 3), chance.choice((50, 100, 150)))
                continue
            case 1:
                taken = [job for _, job, _ in ready[: chance.randint(1, 12)]]
                writer.transact(lambda tx, jobs=taken: job_control.cancel(tx, jobs, "test"))
            case 2:
                taken = [job for _, job, topic in ready if topic == "299"][:2]
                assert dispatch(writer, 2, LAST) == taken
            case 3:
                wanted = chance.choice((None, chance.choice(ready)[2]))
                low, high = priorities = chance.choice((ANY_PRIORITY, (120, 200), (ANY_PRIORITY[0], 60)))
                taken = [job for n, job, topic in ready if low <= n <= high and wanted in (None, topic)][:1]
                assert [claim(writer, wanted, priorities)] == (taken or [None])
            case _:
                free, (estimate, size) = chance.randint(1, 3), chance.choice(((1.0, 1), (0.0013, 3)))
                taken = [job for _, job, _ in ready[: free * size]]
                assert dispatch(writer, free, ANY, estimate) == taken
        ready = [each for each in ready if each[1] not in taken]
    assert dispatch(writer, 1) == [] and not (writer.memory.ready or writer.memory.parked)


def test_a_claim_looks_into_no_more_lanes_than_it_could_take_jobs_from(writer, monkeypatch):
    add(writer, [*range(TOPICS)] * 2)
    dispatch(writer, 1)
    each, sizes = writer.db.each, []
    monkeypatch.setattr(writer.db, "each", lambda *given: sizes.append(len(given[1])) or each(*given))
    for _ in range(10):
        add(writer, [7])
        assert len(dispatch(writer, 4)) == 4 and claim(writer, None, ANY_PRIORITY)
    assert 4 <= max(sizes) <= 12


def test_topics_that_are_parked_again_and_again_take_no_more_memory(writer):
    for _ in range(5):
        add(writer, range(TOPICS))
        assert dispatch(writer, 0) == []
    assert TOPICS <= len(writer.memory.parked["mail"]._heap) <= 2 * TOPICS
