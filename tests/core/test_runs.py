"""The owner of runs, slots and waits."""

import random

from tasklet_container.core.assignments import Assignment
from tasklet_container.core.run_times import RunTimes
from tasklet_container.core.runs import CROWD, SQUEEZE_IN_AFTER, TRICKLE_EVERY, Runs
from tasklet_container.core.tasklets import LoadedTasklet, LoadedTasklets
from tasklet_container.core.waits import Obstacles, Wait
from tasklet_container.model.jobs import ClaimedRun, Ending, JobView, Outcome
from tasklet_container.model.tasklets import Tasklet

POOL, HOST = ("default", "on_demand"), 1
PARENT, CHILD = (LoadedTasklet("default", Tasklet(name, "p")) for name in ("p.parent", "p.child"))
TASKLETS = LoadedTasklets([PARENT, CHILD])


def runs_with(size):
    runs = Runs(RunTimes())
    runs.resize(POOL, size)
    runs.add_host(HOST)
    return runs


def start(runs, job, loaded=PARENT):
    assignment = Assignment(loaded.plugin, POOL, 1)
    assignment.add(loaded, [ClaimedRun(0, job, 1, 1, 1, b"{}")])
    runs.accept(assignment, 0)
    runs.place(assignment, HOST, 0)
    return runs.find(job)


def wait(runs, run, loaded=CHILD):
    queued = JobView(id=0, profile="default", tasklet=loaded.tasklet.name, state="queued")
    runs.begin_wait(made := Wait(run, False, Obstacles(unfinished=[queued]), TASKLETS))
    return made


def finish(runs, run):
    runs.end(HOST, [Ending(run.job, 1, Outcome.SUCCEEDED)])
    runs.release(HOST, [run.assignment.id])


def test_a_waiting_run_lends_its_slot_until_what_it_needs_has_one():
    runs = runs_with(2)
    wait(runs, start(runs, 1))
    slots = runs.free_slots(0)
    assert (slots.free, slots.lent, slots.awaited) == ({POOL: 2}, {CHILD.key: 1}, {CHILD.key})
    start(runs, 2, CHILD)
    assert runs.free_slots(0).lent == {}


def test_runs_resume_in_order_as_slots_come_free_and_before_new_jobs():
    runs, resumed = runs_with(2), []
    for job in range(1, 6):
        runs.ask_for_slot(wait(runs, start(runs, job)), lambda job=job: resumed.append(job), 0)
    assert runs.free_slots(0).free == {} and resumed == [1, 2]
    finish(runs, runs.find(2))
    assert runs.free_slots(0).free == {} and resumed == [1, 2, 3]


def test_one_resuming_run_goes_on_beside_runs_that_may_be_waiting_for_it():
    runs, resumed = runs_with(1), []
    for job in (1, 2):
        runs.ask_for_slot(wait(runs, start(runs, job)), lambda job=job: resumed.append(job), 0)
    start(runs, 3)
    assert runs.free_slots(0).change_in == SQUEEZE_IN_AFTER and resumed == []
    runs.free_slots(SQUEEZE_IN_AFTER)
    runs.free_slots(100)
    assert resumed == [1]


def test_a_crowded_tasklet_goes_on_where_it_needs_itself_or_nothing_else_moves():
    runs = runs_with(1)
    for job in range(1, CROWD + 1):
        wait(runs, start(runs, job))
    busy = start(runs, 1000, CHILD)
    assert runs.free_slots(100).crowded == {PARENT.key: 0}
    finish(runs, busy)
    assert runs.free_slots(100.1).crowded == {PARENT.key: 0}
    assert runs.free_slots(100 + TRICKLE_EVERY).crowded == {PARENT.key: 1}
    wait(runs, start(runs, 1001, CHILD), PARENT)
    assert runs.free_slots(200).crowded == {}


def test_a_pool_counts_exactly_the_runs_that_hold_a_slot_whatever_happens():
    chance, runs, waits, abandoned = random.Random(1), runs_with(3), [], set()
    for job in range(1, 3000):
        run = chance.choice([None, *runs])
        step = chance.randrange(6)
        if run is None:
            start(runs, job)
        elif step == 0:
            waits.append(wait(runs, run))
        elif step == 1 and waits:
            runs.ask_for_slot(chance.choice(waits), lambda: None, job)
        elif step == 2 and waits:
            runs.end_wait(waits.pop(chance.randrange(len(waits))))
        elif step == 3:
            runs.release_slot(run.assignment)
            abandoned.add(run)
        elif step == 4:
            finish(runs, run)
        else:
            free, pool = runs.free_slots(job).free, runs.pools[POOL]
            assert free.get(POOL, 0) == max(pool.size - pool.busy, 0)
        waiting = {each.run for each in runs.waits}
        assert runs.pools[POOL].busy == len(set(runs) - waiting - abandoned)
