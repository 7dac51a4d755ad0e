"""Runs that wait for other jobs."""

import pytest

from tasklet_container import JobFailed
from tasklet_container.core.runs import CROWD
from tests.client.work import Marks
from tests.support.rig import until

ENDLESS = "would wait for ever"


def test_a_waiting_run_gives_up_its_thread_of_the_pool(container):
    assert container.tasklet("gathers").submit(5).result(30) == 10


def test_a_run_that_cancels_its_await_no_longer_counts_as_waiting(shared_rig, container, name):
    job = container.tasklet("gives_up").submit(name)
    until(lambda: shared_rig.started(job)["note"] == "waiting for another job")
    Marks(shared_rig, f"{name}-cancel").open()
    until(lambda: shared_rig.started(job)["note"] is None)
    Marks(shared_rig, f"{name}-end").open()
    job.result(30)


def test_a_fan_out_of_waiting_parents_ends_without_a_thread_for_each(bare_rig):
    bare_rig.plugin(
        "fan",
        """
        import threading

        @tasklet
        def parent(n: int, monitor):
            return monitor.container.tasklet("child").call(n), threading.active_count()

        @tasklet
        def child(n: int):
            return -n
        """,
    )
    parents = 6 * CROWD
    results = bare_rig.start().tasklet("parent").submit_many([(n,) for n in range(parents)]).results(110)
    assert [result for result, _ in results] == [-n for n in range(parents)]
    assert max(threads for _, threads in results) < parents / 2


def test_cancelling_a_waiting_run_wakes_it_and_leaves_its_child(container, marks):
    parent = container.tasklet("delegate").submit("note", {"marks": marks.name, "label": "a", "gated": True})
    until(lambda: marks.seen)
    parent.cancel()
    assert parent.wait(30).state == "cancelled"
    assert container.jobs(tasklet="note")[0].state == "running"


def test_a_wait_on_the_runs_own_lock_is_refused_and_leaves_no_job(container, name):
    with pytest.raises(JobFailed, match=f"{ENDLESS}.*lock"):
        container.tasklet("delegate").options(lock=name).call("echo", {"value": f"<{name}>"}, {"lock": name})
    assert container.jobs(tasklet="echo", text=f"<{name}>") == []


def test_a_callback_on_the_runs_own_lock_is_no_wait(container, marks):
    container.tasklet("calls_back").options(lock=marks.name).call(marks.name)
    assert until(lambda: marks.seen) == ["succeeded"]


def test_a_wait_on_the_runs_own_actor_is_refused(container, name):
    actor = container.actor(name, plugin="work", create=True)
    with pytest.raises(JobFailed, match=f"{ENDLESS}.*actor"):
        actor.tasklet("delegate").call("echo", actor=name)
    actor.stop()


def test_a_wait_on_the_lock_of_a_run_further_up_is_refused(container, name):
    inner = {"target": "echo", "options": {"lock": name}}
    with pytest.raises(JobFailed, match=f"{ENDLESS}.*which waits for that run"):
        container.tasklet("delegate").options(lock=name).submit("delegate", inner).result(30)


@pytest.mark.parametrize("target", ["itself", "its batch", "its follower", "its batch's follower"])
def test_a_wait_on_the_runs_own_end_is_refused(container, marks, target):
    batch = container.tasklet("wait_for").submit_many([(marks.name,)])
    [job] = batch
    awaited = batch if target.startswith("its batch") else job
    if target.endswith("follower"):
        awaited = container.tasklet("echo").options(after=awaited).submit()
    marks.open(f"{awaited.id} {type(awaited).__name__.lower()}")
    with pytest.raises(JobFailed, match=ENDLESS):
        job.result(30)


def test_of_two_runs_that_wait_for_each_other_at_least_one_is_refused(shared_rig, container, name):
    gates = [Marks(shared_rig, f"{name}-{n}") for n in range(2)]
    jobs = [container.tasklet("wait_for").submit(gate.name) for gate in gates]
    for gate, other in zip(gates, reversed(jobs), strict=True):
        gate.open(f"{other.id} job")
    errors = [job.error.message for job in jobs if job.wait(30).error]
    assert errors and all(ENDLESS in error for error in errors)


def test_a_wait_is_refused_once_waiting_runs_use_up_the_concurrency(container):
    assert container.tasklet("nest").submit(1).result(30) == 1
    with pytest.raises(JobFailed, match=f"{ENDLESS}.*concurrency=2"):
        container.tasklet("nest").submit(2).result(30)


def test_a_start_up_cannot_wait_for_its_own_plugin(bare_rig):
    bare_rig.plugin(
        "eager",
        """
        @run_on_start
        def begin(monitor):
            try:
                monitor.container.tasklet("eager.work").call()
            except InvalidInput as error:
                Path("refusal").write_text(str(error))

        @tasklet
        def work(): ...
        """,
    )
    bare_rig.start().tasklet("work").submit().wait(30)
    assert "before the plugin's start-up has ended" in bare_rig.read("refusal")
