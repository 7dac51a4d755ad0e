"""Runs that wait for other jobs."""

import pytest

from tasklet_container import JobFailed
from tasklet_container.core.runs import CROWD
from tests.client.work import Marks
from tests.support import rig as rig_module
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


FAMILY = """
    from concurrent.futures import ThreadPoolExecutor

    executor, going = ThreadPoolExecutor(2), []

    @tasklet
    def leaf():
        return 1

    @tasklet
    def middle(monitor):
        return monitor.container.tasklet("leaf").call()

    @tasklet
    def top(monitor):
        return sum(monitor.container.tasklet("middle").submit_many([{}] * 30).results())

    @tasklet
    def through_an_executor(monitor):
        return executor.submit(monitor.container.tasklet("leaf").call).result()

    @tasklet
    def resumes(job: int, monitor):
        monitor.container.job(job).wait()
        going.append(monitor)
        time.sleep(0.005)
        at_once = len(going)
        going.remove(monitor)
        return at_once

    @tasklet
    def deep(levels: int, monitor):
        return levels and monitor.container.tasklet("deep").call(levels - 1)
"""


def test_nested_waits_and_waits_through_an_executor_finish_and_resume_within_the_pool(bare_rig):
    bare_rig.plugin("family", FAMILY)
    bare_rig.profile("pools: {on_demand: 2}")
    container = bare_rig.start()
    assert container.tasklet("top").submit_many([{}] * 100).results(110) == [30] * 100
    assert container.tasklet("through_an_executor").submit_many([{}] * 30).results(60) == [1] * 30
    awaited = container.tasklet("leaf").options(delay="1h").submit()
    batch = container.tasklet("resumes").submit_many([(awaited.id,)] * (CROWD - 1))
    until(lambda: sum(bool(run["note"]) for run in bare_rig.status()["runs"]) == CROWD - 1)
    awaited.cancel()
    assert max(batch.results(60)) <= 2


def test_more_waits_than_there_are_descriptors_are_refused_and_the_container_goes_on(bare_rig, monkeypatch):
    limited = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256));"
    monkeypatch.setattr(rig_module, "SERVE", limited + rig_module.SERVE)
    bare_rig.plugin("family", FAMILY)
    container = bare_rig.start()
    with pytest.raises(JobFailed, match="failed"):
        container.tasklet("deep").submit(300).result(60)
    assert (
        "waits for jobs, which is the limit; wait for a batch, or use after="
        in container.jobs(tasklet="deep", states=["failed"])[0].error.message
    )
    assert container.tasklet("deep").call(3) == 0
