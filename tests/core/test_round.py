"""The round, called directly: a snapshot and some writes go in, and effects come out."""

import pytest

from tasklet_container import NotFound
from tasklet_container.core.claiming import Slots
from tasklet_container.core.round import Write
from tasklet_container.core.run_times import RunTimes
from tasklet_container.core.runs import Runs
from tasklet_container.model.flows import Step, StepWrite
from tasklet_container.model.jobs import Ending, Outcome
from tasklet_container.store import job_control, listing, measures, steps
from tasklet_container.store.blocking import Ties
from tasklet_container.store.transaction import Transaction
from tests.core.rounds import FLOW, POOL, A, B, Node, runs_of, submit


@pytest.fixture
def node(store_url, tmp_path):
    node = Node(store_url or str(tmp_path / "store.db"))
    yield node
    node.db.close()


def test_one_round_records_an_ending_adds_its_follower_and_claims_that(node):
    first = node.round(added := submit(), free=1)
    [job] = added.result
    assert runs_of(first) == [[job]]
    follower = submit(B, ties=Ties(after=(job,)))
    second = node.round(
        follower, free=1, endings=[Ending(job, 1, Outcome.SUCCEEDED, result=b"7")], watched={job}
    )
    assert runs_of(second) == [follower.result] and second.finished == [job]
    assert [bytes(view.result) for view in second.outcomes()] == [b"7"]


def test_no_more_is_claimed_than_there_are_slots_and_short_jobs_share_one(node):
    assert runs_of(node.round(submit(n=9), free=2)) == [[1], [2]]
    assert runs_of(node.round(free=2, estimates={A: 0.0013})) == [[3, 4, 5], [6, 7, 8]]
    assert runs_of(node.round()) == []


def test_a_lent_slot_goes_to_the_awaited_tasklet_before_older_jobs(node):
    node.round(submit(A, 3), submit(B, 3))
    assert runs_of(node.round(slots=Slots({POOL: 2}, {B}, {B: 1}))) == [[4], [1]]


def test_a_plugin_that_is_making_way_takes_only_what_it_accepts(node):
    node.round(submit(A), submit(A, origin="overlap"), submit(B))
    free = {POOL: 5, ("default", "scheduled"): 5}
    assert runs_of(node.round(slots=Slots(free, {B}), accepts="awaited")) == [[3]]
    assert runs_of(node.round(slots=Slots(free), accepts="scheduled")) == [[2]]


def test_a_cancel_comes_back_as_an_effect_and_an_unheard_claim_goes_back(node):
    node.round(submit(n=2), free=2)
    assert node.round(Write(lambda tx: job_control.cancel(tx, [1], "test", True))).cancels == [(1, True)]
    assert runs_of(node.round(free=1, held={1})) == [[2]]


def test_refused_writes_leave_nothing_and_cost_the_others_one_more_try(node):
    tries = []

    def counted(write):
        return Write(lambda tx: (tries.append(1), write.work(tx))[1])

    def half_done(tx):
        submit(("default", "p.new")).work(tx)
        raise NotFound("no")

    good = [counted(submit(B, ties=Ties(("lock l",)))) for _ in range(100)]
    bad = [
        counted(submit(ties=Ties(("lock l",), (10**9,))) if n % 2 else Write(half_done)) for n in range(100)
    ]
    effects = node.round(*(write for pair in zip(good, bad, strict=True) for write in pair), free=5)
    assert len(tries) <= 2 * 200
    assert [write.result for write in good] == [[n] for n in range(1, 101)]
    assert all(isinstance(write.error, NotFound) for write in bad)
    assert runs_of(effects) == [[1]] and node.counts()["queued"] == 99
    assert [lane.tasklet for _, lane, _ in listing.tallies(node.db)] == ["p.b"]


def test_runs_are_counted_once_although_the_round_that_saves_them_meets_a_refusal(node):
    node.round(submit(n=100), free=100)
    ended = [Ending(job, 1, Outcome.SUCCEEDED) for job in range(1, 101)]
    node.round(endings=ended[:60])
    node.round(Write(Transaction.save_measures), submit(ties=Ties(after=(10**9,))), endings=ended[60:])
    node.round(Write(Transaction.save_measures))
    assert [each["outcomes"] for each in measures.by_tasklet(node.db)] == [{"succeeded": 100}]


def test_room_for_claiming_ahead_takes_no_free_slot_of_a_large_pool_from_slow_jobs(node):
    node.round(submit(n=3))
    effects = node.round(slots=Slots({POOL: 600}, ahead={POOL: 600}, quick=0.1), estimates={A: 5.0})
    assert runs_of(effects) == [[1], [2], [3]]


@pytest.mark.parametrize("has_host", [False, True])
def test_a_flow_that_has_waited_and_comes_back_unstarted_stays_in_its_attempt(node, has_host):
    node.round(submit(FLOW), free=1)
    [resumed] = node.round(free=1, endings=[Ending(1, 1, Outcome.WAITING)]).claims.assignments
    attempt = node.db.run("SELECT attempts, started_at FROM jobs")
    runs = Runs(RunTimes())
    runs.resize(POOL, 1)
    runs.accept(resumed, 0)
    if has_host:
        runs.add_host(1)
        runs.place(resumed, 1, 0)
        runs.end(1, [Ending(1, 2, Outcome.UNSTARTED)])
    else:
        runs.give_back(resumed, delay=100)
    effects = node.round(free=1, endings=runs.take_reports().endings)
    assert runs_of(effects) == ([[1]] if has_host else [])
    assert node.db.run("SELECT attempts, started_at FROM jobs") == attempt
    assert all(each.runs[0].history.is_resumed for each in effects.claims.assignments)


def test_a_flow_that_has_waited_stays_in_its_attempt_when_the_answer_to_its_claim_is_lost(node):
    node.round(submit(FLOW), free=1)
    slept = Step(1, "sleep", "nap", 1, b"", "waiting", 0.0, due_at=1.0)
    node.round(Write(lambda tx: steps.save_if_claimed(tx, [StepWrite(1, 1, [slept])])))
    assert runs_of(node.round(free=1, endings=[Ending(1, 1, Outcome.WAITING)])) == [[1]]
    attempt = node.db.run("SELECT attempts, started_at FROM jobs")
    node.round(held=set())
    assert node.db.run("SELECT attempts, started_at FROM jobs") == attempt and node.counts()["queued"] == 1
