import asyncio

import pytest

from tasklet_container import InvalidInput, JobCancelled, JobFailed
from tests.support.rig import until

PLUGIN = """
    import asyncio

    @run_on_start
    def begin(monitor):
        monitor.values["starts"] = monitor.values.get("starts", 0) + 1

    @run_on_stop
    def end():
        Path("ended").write_text("yes")

    @tasklet
    def add(a: int, b: int = 1):
        print("adding")
        return a + b

    @tasklet
    async def starts(monitor):
        await asyncio.sleep(0)
        return monitor.values["starts"]

    @tasklet(retries=1, backoff="10ms")
    def fail():
        raise ValueError("no")

    @service
    def serve(monitor):
        monitor.begin("Serving")
        monitor.sleep("1h")

    @run_every("200ms")
    def tick(monitor):
        return monitor.scheduled_for

    @run_on_queue("mail")
    def send(payload):
        return payload

    @run_on_event("job.failed")
    def alert(event):
        return event.data["error"]["message"]
"""


def test_every_kind_of_work_takes_the_one_path(rig):
    rig.plugin("demo", PLUGIN)
    container = rig.start()
    add = container.tasklet("add")
    assert add.call(2, b=3) == 5
    assert (job := add.submit("4")).result(30) == 5
    assert job.log() == "adding\n"
    assert asyncio.run(container.tasklet("starts").acall()) == 1
    with pytest.raises(InvalidInput, match="a must be a whole number"):
        add.submit("seven")

    batch = add.options(lock="one").submit_many([{"a": n} for n in range(50)])
    last = add.options(after=batch, unique="last").submit(0)
    assert add.submit_many([(n,) for n in range(3000)]).results(60) == list(range(1, 3001))
    assert batch.results(30) == list(range(1, 51))
    assert last.result(30) == 1

    failing = container.tasklet("fail").submit()
    with pytest.raises(JobFailed, match="ValueError: no"):
        failing.result(30)
    assert [run.outcome for run in failing.runs()] == ["failed", "failed"]
    assert container.jobs(tasklet="alert")[0].result(30) == "no"

    later = add.options(delay="1h").submit(1)
    assert later.waiting_for.startswith("its delay")
    later.cancel()
    with pytest.raises(JobCancelled):
        later.result(30)
    assert later.retry().result(30) == 2

    assert container.queue("mail").add({"to": "a"}).result(30) == {"to": "a"}
    outside = container.queue("outside", create=True)
    outside.add(7, topic="t")
    with outside.claim(timeout=30) as claimed:
        assert claimed.payload == 7
    assert claimed.state == "succeeded"

    actor = container.actor("one", plugin="demo", create=True, values={"starts": 10})
    assert actor.tasklet("starts").call() == 11
    assert actor.stop() and not actor.alive

    until(lambda: len(container.jobs(tasklet="tick", states=["succeeded"])) >= 3)
    assert container.tasklet("tick").suspend().suspended
    until(lambda: container.tasklet("tick").info().schedules[0]["skipped"])
    until(lambda: [run["progress"] for run in rig.status()["runs"] if run["service"] and run["progress"]])
    assert container.tasklet("housekeeping.prune", "system").call() == {"pruned": 0}
    assert container.request("metrics")["tasklets"] and container.request("history")[-2:] != []
    assert container.jobs(text="adding") and container.jobs(text="ValueError")

    (rig.home / "ended").unlink()
    rig.stop()
    assert rig.read("ended") == "yes"
    assert rig.start().tasklet("starts").call() == 2
