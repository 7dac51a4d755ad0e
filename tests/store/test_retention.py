from contextlib import closing

import pytest
from msgspec import structs

from tasklet_container import InvalidInput, NotFound
from tasklet_container.config.container import KeepSettings
from tasklet_container.store import endings, job_control, logs, measures, queues, retention, views
from tasklet_container.store.catalog import Lane
from tests.store.conftest import Store, new_job

HOUR, DAY = 3600, 86400


def test_those_that_finished_first_go_first_and_a_batch_goes_whole(store):
    slow = store.submit()
    batch, members = store.batch([new_job()] * 4)
    store.run(*members[:3])
    quick = [store.run(store.submit(), outcome=how) for how in ("failed", "succeeded", "succeeded")]
    store.run(members[3])
    last = store.run(store.submit())
    store.run(slow)
    assert store.prune(jobs=7) == [slow, *members, quick[2], last]
    assert store.prune(jobs=4) == [slow, *members, last], "a new batch is only partly over the limit"
    assert store.prune(later=HOUR, jobs=4) == [slow, last]
    with pytest.raises(NotFound, match="may have been pruned"):
        views.batch(store.db, batch)
    assert store.rows("batches") == 0 and store.rows("tallies") == 1


def test_a_batch_ages_as_one_and_leaves_only_its_tasklets_last_job(store):
    _, mixed = store.batch([new_job()] * 2)
    _, good = store.batch([new_job()] * 3)
    store.run(mixed[1], outcome="failed")
    store.run(mixed[0], *good)
    assert store.prune(later=1, succeeded=0, failed=0) == mixed + good, "their waiters have yet to ask"
    assert store.prune(later=8 * DAY) == [*mixed, good[2]]
    assert store.job(good[2]).batch is None
    assert store.prune(later=30 * DAY) == [good[2]]


def test_a_prune_that_was_cut_off_leaves_no_part_of_a_batch(store):
    batch, members = store.batch([new_job()] * 5)
    store.run(*members)
    last = store.run(store.submit())
    store.write(retention.prune, members[:2])
    with pytest.raises(NotFound):
        views.batch_items(store.db, batch)
    assert store.prune(succeeded=36500 * DAY) == [last]


def test_nothing_awaited_goes_and_it_pushes_nothing_newer_out(store):
    early, shared = store.submit(), store.submit(unique="shared")
    followed, members = store.batch([new_job()] * 2)
    _, partly_followed = store.batch([new_job()] * 2)
    _, [_, own, unfinished] = store.batch([new_job(unique="shared"), new_job(), new_job()])
    store.run(early, shared, own, *members, *partly_followed)
    follower = store.submit(after=[early, followed, unfinished], after_finished=partly_followed[:1])
    awaited = store.prune()
    older, newer, last = (store.run(store.submit()) for _ in range(3))
    assert store.prune(later=HOUR, jobs=2) == [*awaited, newer, last]
    assert store.prune(later=99 * DAY) == [*awaited, last] and older not in awaited
    assert store.write(retention.prune, awaited) == 0

    store.run(unfinished)
    store.run(follower)
    assert store.prune(jobs=0) == [last] and store.rows("waits") == 0


def test_a_job_that_finished_again_since_it_was_listed_stays(store):
    job = store.run(store.submit(), outcome="failed")
    listed_at = store.now
    store.write(job_control.retry, [job])
    store.run(job)
    assert store.write(retention.prune, [job], finished_for=store.now - listed_at) == 0


def test_keep_bytes_bounds_results_and_logs_even_those_of_a_batch_under_way(store):
    large = b'"%b"' % (b"x" * 20_000)
    singles = [store.run(store.submit(), **kind) for kind in [{"log": large}, {"result": large}] * 3]
    keep = structs.replace(KeepSettings(), bytes=70_000)
    assert store.write(retention.limit_passed, keep) == "keep.bytes"
    assert store.prune(bytes=70_000) == singles[3:]

    _, members = store.batch([new_job()] * 6)
    for job in members[:5]:
        store.run(job, log=large)
    assert store.prune(bytes=70_000) == singles[3:] + members
    texts = [logs.whole(store.db, job, 1) for job in members[:5]]
    assert texts == ["[The log of this run was dropped (keep.bytes)]\n"] * 4 + [large.decode()]


def test_a_pollers_attempts_and_logs_are_trimmed(store, monkeypatch):
    monkeypatch.setattr(endings, "RUNS_KEPT", 6)
    poller = store.submit()
    for _ in range(10):
        store.run(poller, outcome="deferred", log=b"x" * 1000, log_limit=2500)
    assert [run["attempt"] for run in views.runs(store.db, poller)] == [5, 6, 7, 8, 9, 10]
    assert list(logs.whole_of(store.db, [poller]).values()) == [
        *["[The log of this run was dropped (limits.log)]\n"] * 3,
        *["x" * 1000] * 3,
    ]


def test_topics_without_jobs_are_freed_on_every_node_and_keep_their_metrics(store, monkeypatch):
    monkeypatch.setattr(queues, "MOST_TOPICS", 3)

    def add(topic, queue="mail", node=store):
        node.write(queues.admit, lane := Lane("", "", "queue", queue, topic), 1)
        return node.submit(lane)

    store.write(queues.create, ["mail", "post"])
    with closing(Store(store.address)) as other:
        done = [store.run(add(topic)) for topic in "ab"]
        store.write(store.writer.measures.save)
        store.run(add("c", node=other))
        with pytest.raises(
            InvalidInput, match="Queue mail has jobs of 3 topics on record, which is the limit"
        ):
            add("d")
        store.write(job_control.delete, done[:1])
        add("d"), add("e", "post")
        store.write(queues.drop, "mail")
        store.prune(jobs=0)
        store.write(store.writer.measures.save)
        assert store.db.column("SELECT topic FROM lanes WHERE topic <> ''") == ["e"]
        assert [each["outcomes"] for each in measures.by_tasklet(store.db)] == [{"succeeded": 2}]

        other.write(queues.create, ["mail"])
        jobs = [add(topic, node=other) for topic in "cxy"]
        assert other.write(queues.claim, "mail", "c", (0, 100), 1, "test").job == jobs[0]
    assert queues.describe_one(store.db, "mail").items() >= {"queued": 2, "running": 1}.items()
