"""Rounds of several nodes on PostgreSQL, made to overlap at the worst moment."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tasklet_container.core.round import Write
from tasklet_container.model.jobs import Ending, Error, Outcome
from tasklet_container.store import intake, job_control, owners, queues, receipts, schema
from tasklet_container.store.blocking import Ties
from tasklet_container.store.catalog import Lane
from tasklet_container.store.postgres import WRITERS_LOCK
from tasklet_container.store.transaction import PassedOver
from tests.core.rounds import LIMITED, A, B, Node, runs_of, submit


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def nodes(url):
    made = [Node(url, name) for name in "abc"]
    made[0].round(Write(lambda tx: [tx.lane(Lane(*key, "demand")) for key in (A, B, LIMITED)]))
    for node in [*made, *made]:  # The second round tells each that it has company.
        node.round()
    yield made
    for node in made:
        node.db.close()


def plain(write):
    write.may_be_concurrent = write.is_plain_submit = True
    return write


def success(job):
    return Ending(job, 1, Outcome.SUCCEEDED)


def before_commit(node, other_work):
    """Do `other_work` just before the node's next commit. Returns a list that gets its result.

    It would wait for ever if the node's transaction were an exclusive one, so that fails instead.
    """
    results = []

    def commit(*arguments):
        del node.db.commit
        assert node.db.is_concurrent
        results.append(other_work())
        node.db.commit(*arguments)

    node.db.commit = commit
    return results


def batch_of(n):
    lane = Lane(*A, "demand")
    return Write(lambda tx: intake.add_batch(tx, lane, [intake.NewJob(lane, b"{}")] * n, "test", False)[0])


def test_a_node_adds_claims_and_finishes_while_another_is_in_the_middle_of_the_same(nodes):
    a, b, _ = nodes
    [[first]], [[second]] = (runs_of(each.round(plain(submit()), free=1)) for each in (a, b))
    a.round(submit(n=4))
    from_a, from_b = plain(submit(B)), plain(submit(B))
    inner = before_commit(a, lambda: b.round(from_b, free=3, endings=[success(second)], is_stale=True))
    outer = a.round(from_a, free=1, endings=[success(first)])
    claimed = [job for effects in (outer, *inner) for [job] in runs_of(effects)]
    assert len(set(claimed)) == len(claimed) == 4
    assert from_a.result < from_b.result
    assert a.counts() == {"queued": 2, "running": 4, "succeeded": 2, "failed": 0, "cancelled": 0}


def test_ids_rise_whichever_kind_of_transaction_gives_them_out(nodes):
    a, b, _ = nodes
    writes = [plain(submit()), submit(n=3), plain(submit(n=2)), plain(submit(unique="k")), plain(submit())]
    for node, write in zip([a, b, a, b, a], writes, strict=True):
        node.round(write)
    ids = [job for write in writes for job in write.result]
    assert ids == list(range(ids[0], ids[0] + 8))


def test_no_id_is_given_out_again_after_a_node_was_alone_and_deleted_its_last_job(nodes):
    a, b, c = nodes
    a.round(Write(lambda tx: [owners.release(tx, each.owner, "gone") for each in (b, c)]))
    for _ in range(3):
        a.round(last := plain(submit()))
    a.round(Write(lambda tx: job_control.delete(tx, last.result)))
    b.owner = 0
    b.round()
    b.round()  # The round after one that needed the lock is exclusive too.
    before_commit(b, list)
    b.round(added := plain(submit()))
    assert added.result > last.result


def test_a_batch_whose_last_jobs_end_on_two_nodes_at_once_releases_its_follower(nodes):
    a, b, _ = nodes
    a.round(batch := batch_of(2))
    a.round(follower := submit(B, ties=Ties(after=(batch.result,))))
    [[first]], [[second]] = (runs_of(each.round(free=1, is_stale=True)) for each in (a, b))
    inner = before_commit(a, lambda: b.round(endings=[success(second)]))
    outer = a.round(free=1, endings=[success(first)])
    assert inner[0].finished == [second] and outer.finished == [first, batch.result]
    assert runs_of(outer) == [follower.result]


def test_a_request_that_two_nodes_get_at_once_takes_effect_once(nodes):
    a, b, _ = nodes

    def request():
        return plain(Write(lambda tx: receipts.once(tx, ("me", 1), submit().work), request=("me", 1)))

    to_a, to_b = request(), request()
    before_commit(a, lambda: b.round(to_b))
    a.round(to_a)
    assert to_a.result == to_b.result and a.counts()["queued"] == 1


def test_a_delay_that_two_nodes_see_end_takes_one_blocker_away(nodes):
    a, b, _ = nodes
    a.round(cause := submit(B), is_stale=True)
    a.round(delayed := submit(delay=100, ties=Ties(after=(*cause.result,))))
    a.db.run("UPDATE jobs SET wake_at = 1 WHERE wake_at IS NOT NULL")
    before_commit(a, lambda: b.round(is_stale=True))
    a.round(is_stale=True)
    assert a.db.run("SELECT blockers, wake_at FROM jobs WHERE id = ?", *delayed.result) == [(1, None)]


def test_a_node_does_not_spin_on_a_delay_that_another_is_ending(nodes):
    a, b, _ = nodes
    a.round(due := submit(delay=100), submit(delay=200))
    a.db.run("UPDATE jobs SET wake_at = 1 WHERE id = ?", *due.result)
    inner = before_commit(a, lambda: b.round(is_stale=True))
    a.round(is_stale=True)
    assert inner[0].next_wake == a.db.value("SELECT wake_at FROM jobs WHERE wake_at IS NOT NULL")


def test_a_round_that_begins_again_tells_the_nodes_that_skipped_its_jobs(nodes, url):
    a, b, _ = nodes
    a.round(added := submit(n=2))
    a.round()
    skipped = []

    def rollback():
        del a.db.rollback
        skipped.append(runs_of(b.round(free=1, is_stale=True)))
        a.db.rollback()

    a.db.rollback = rollback
    with psycopg.connect(url, autocommit=True) as listener:
        listener.execute("LISTEN tasklets")
        assert runs_of(a.round(free=1, renews_lease=True)) == [added.result[:1]] and skipped == [[]]
        assert list(listener.notifies(timeout=10, stop_after=1))


def test_a_round_that_begins_again_remembers_the_jobs_that_were_left_to_another_version(nodes):
    a, _, _ = nodes
    a.writer.memory.passed_over[1, A] = passed = PassedOver((100, 5000), 5000)
    a.round(plain(submit(unique="k")))
    assert a.writer.memory.passed_over == {(1, A): passed}


def test_a_catalog_whose_reading_met_a_locked_table_is_read_again(nodes, url):
    a, b, _ = nodes
    b.round(Write(lambda tx: queues.create(tx, ["mail"])))
    with psycopg.connect(url) as vacuum:
        vacuum.execute("LOCK TABLE tasklets.queues")
        rollback = a.db.rollback
        a.db.rollback = lambda: (vacuum.rollback(), rollback())
        assert a.round().switches.queues == {"mail": False}


def test_the_jobs_that_a_frozen_node_was_picking_are_freed_long_before_its_lease_ends(nodes, url):
    a, b, _ = nodes
    a.round(added := submit())
    a.db.run("UPDATE owners SET seen_at = seen_at - 5 WHERE id = ?", a.owner)
    frozen = psycopg.connect(url, application_name="tasklets frozen")
    frozen.execute("SELECT pg_advisory_xact_lock_shared(%s) FROM tasklets.jobs FOR UPDATE", [WRITERS_LOCK])
    release = Write(lambda tx: owners.release_silent(tx, 100, 100), may_be_concurrent=True)
    assert runs_of(b.round(release, free=1, is_stale=True)) == [added.result] and release.result == []
    frozen.close()


@pytest.mark.parametrize("seed", range(3))
def test_busy_nodes_run_each_job_once_and_keep_locks_limits_and_counts(nodes, seed):
    started, holders, kinds = Counter(), Counter(), Counter()
    guarded = {}  # The jobs of which one may run at a time, and what they have in common.

    def work(node, rng):
        running, earlier = [], []
        for turn in range(10_000):
            kind = rng.choices(["plain", "batch", "lock", "after", "limited"], [30, 2, 1, 1, 1])[0]
            write = {
                "plain": plain(submit(rng.choice([A, B]))),
                "batch": batch_of(3),
                "lock": submit(ties=Ties(("lock",))),
                "after": submit(ties=Ties(after_finished=tuple(earlier[-2:]))),
                "limited": plain(submit(LIMITED)),
            }[kind]
            if kind in ("lock", "limited"):
                write.work = noting(write.work, kind)
            ended, running = running[:2], running[2:]
            holders.subtract(guarded.get(run.job) for run in ended)
            failure = Error(Outcome.FAILED, None, "no")
            endings = [
                Ending(run.job, run.claim, *([Outcome.SUCCEEDED] if run.job % 7 else [Outcome.FAILED]),
                       error=None if run.job % 7 else failure)
                for run in ended
            ]  # fmt: skip
            writes = [write] if turn < 120 else []
            effects = node.round(*writes, free=3 - len(running), endings=endings, is_stale=True)
            earlier += [write.result] if kind == "batch" and writes else write.result or []
            for assignment in effects.claims.assignments:
                running += assignment.runs
                started[assignment.runs[0].job] += 1
                if common := guarded.get(assignment.runs[0].job):
                    holders[common] += 1
                    assert holders[common] == 1
            if not writes and not running and not node.counts()["queued"]:
                return
        raise AssertionError(f"Jobs were left waiting: {node.counts()}")

    def noting(add, kind):
        def add_and_note(tx):
            tx.db.require_exclusive()  # An id that was drawn in vain would go to another job.
            [job] = ids = add(tx)
            guarded[job] = kind
            return ids

        return add_and_note

    for node in nodes:
        commit = node.db.commit
        node.db.commit = lambda *how, db=node.db, commit=commit: (
            kinds.update([db.is_concurrent]),
            commit(*how),
        )
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, nodes, [random.Random(f"{seed} {n}") for n in range(3)]))
    db = nodes[0].db
    states = Counter(db.column("SELECT state FROM jobs"))
    assert started == Counter(db.column("SELECT id FROM jobs"))
    assert nodes[0].counts() == {
        "queued": 0, "running": 0, "succeeded": states[schema.SUCCEEDED], "failed": states[schema.FAILED],
        "cancelled": 0,
    }  # fmt: skip
    assert db.column("SELECT id FROM batches WHERE finished_at IS NULL") == []
    assert kinds[True] > 50 and kinds[False] > 20


def test_a_notice_that_is_left_to_the_next_round_is_sent_by_it(nodes):
    a, *_ = nodes
    notices, commit = [], a.db.commit
    a.db.commit = lambda sync, notify: (notices.append(notify), commit(sync, notify))
    a.round(plain(submit()), only_submits=True)
    a.round()
    a.round()
    assert notices == [False, True, False]
