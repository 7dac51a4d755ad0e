"""The jobs that a node has claimed ahead of its free slots."""

from tasklet_container.core.ahead import ClaimedAhead
from tasklet_container.core.assignments import Assignment
from tasklet_container.core.run_times import RunTimes
from tasklet_container.core.runs import Runs
from tasklet_container.model.jobs import ClaimedRun, Outcome
from tests.core.rounds import PLUGIN, POOL, TASKLETS, A


def test_a_job_that_has_waited_too_long_goes_back_although_a_slot_has_come_free():
    runs = Runs(RunTimes())
    runs.resize(POOL, 0)
    ahead = ClaimedAhead(runs)
    ahead.round_trip = 0.01
    for job, claimed_at in (1, 10.0), (2, 11.0):
        assignment = Assignment(PLUGIN, POOL, 1)
        assignment.add(TASKLETS.by_key[A], [ClaimedRun(0, job, 1, 1, 1, b"{}")])
        runs.accept(assignment, claimed_at)
        assert ahead.keeps(assignment)
    runs.resize(POOL, 2)
    assert [each.runs[0].job for each in ahead.take_startable(now=11.1)] == [2]
    assert [(each.job, each.outcome) for each in runs.take_reports().endings] == [(1, Outcome.UNSTARTED)]
    assert runs.pools[POOL].busy == 1 and not ahead
