"""One set of scenarios, on a sandbox and on a real container."""

import pytest

from tasklet_container import JobCancelled, JobFailed
from tasklet_container.testing import Sandbox
from tests.support.rig import Rig, until

PLUGIN = """
    seen = []

    @tasklet(retries=2, backoff="10ms")
    def flaky(monitor):
        if monitor.attempt < 3:
            raise OSError("down")
        return monitor.attempt

    @tasklet
    def remember(value):
        seen.append(value)
        return seen

    @tasklet
    def nap(monitor):
        monitor.sleep("1h")

    @hung_after("50ms")
    def stuck(monitor):
        monitor.sleep("1h")

    @hung_after("50ms", warn_only=True)
    def slow(monitor):
        while "still running" not in monitor.container.job(monitor.job_id).log():
            monitor.sleep("20ms")

    @run_on_trigger("double", sync=True)
    def double(n: int):
        return 2 * n

    @tasklet
    def parent(monitor):
        return monitor.container.tasklet("double").submit_many([(1,), (2,)]).results()

    @tasklet(lock="one")
    def waits_for_own_lock(monitor):
        monitor.container.tasklet("double").options(lock="one").call(1)

    @run_on_event("paid")
    def thank(event):
        return event.data
"""


@pytest.fixture(scope="module", params=["sandbox", "container"])
def container(request, tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("same")).without_built_ins()
    path = rig.plugin("demo", PLUGIN)
    if request.param == "sandbox":
        with Sandbox(path, pools={"on_demand": 1}) as sandbox:
            yield sandbox
    else:
        rig.profile("pools: {on_demand: 1}")
        yield rig.start()
        rig.close()


def test_retries(container):
    job = container.tasklet("flaky").submit()
    assert job.result(30) == 3
    assert [run.outcome for run in job.runs()] == ["failed", "failed", "succeeded"]


def test_a_limit_stops_one_run_and_only_warns_of_another(container):
    with pytest.raises(JobFailed, match="still running after 50ms"):
        container.tasklet("stuck").call()
    job = container.tasklet("slow").submit().wait(30)
    assert (job.state, job.warnings) == ("succeeded", ["still running after 50ms"])


def test_status_and_cancelling_with_a_follower(container):
    job = container.tasklet("nap").submit()
    follower = container.tasklet("double").options(after=job).submit(1)
    until(lambda: [run["job"] for run in container.status("default").profiles[0]["runs"]] == [job.id])
    assert "a thread of pool on_demand" in (queued := container.tasklet("double").submit(2)).waiting_for
    job.cancel()
    with pytest.raises(JobCancelled, match=f"job {job.id} was cancelled"):
        follower.result(30)
    assert queued.result(30) == 4


def test_waits_in_a_pool_of_one(container):
    assert container.tasklet("parent").call() == [2, 4]
    with pytest.raises(JobFailed, match="would wait for ever"):
        container.tasklet("waits_for_own_lock").call()


def test_events_and_triggers(container):
    assert [job.result(30) for job in container.emit("paid", 7)] == [7]
    answer = container.request("trigger", id="double", parameters={"N": "21"})
    assert (answer["return_code"], answer["job"]["result"]) == (0, 42)


def test_each_actor_has_memory_of_its_own_until_it_is_stopped(container):
    first, second = (container.actor(name, plugin="demo", create=True) for name in "ab")
    assert [actor.tasklet("remember").call(1) for actor in (first, second, first)] == [[1], [1], [1, 1]]
    first.stop()
    assert [actor.id for actor in container.actors()] == ["b"]
    assert container.actor("a", plugin="demo", create=True).tasklet("remember").call(2) == [2]


def test_an_outside_program_claims_from_a_queue(container):
    queue = container.queue("outside", create=True)
    job = queue.add({"n": 1})
    with queue.claim(timeout=30) as claim:
        assert claim.payload == {"n": 1} and job.refresh().state == "running"
    assert job.wait(30).state == "succeeded"
    with pytest.raises(TimeoutError):
        queue.claim(timeout=0.01)
