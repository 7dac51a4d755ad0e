import pytest

from tasklet_container import InvalidInput
from tests.support.rig import until

JOBS = """
    @run_on_start
    def begin(): ...

    @tasklet
    def fine(token: str = ""):
        return 7

    @tasklet(retries=1, backoff="1ms")
    def broken():
        raise ValueError("no")

    @hung_after("100ms")
    def stuck(monitor):
        monitor.sleep("1h")
"""


def events(container, name):
    handled = container.jobs(tasklet="alerts.*", limit=None)
    seen = [job.arguments["event"] for job in reversed(handled) if "event" in (job.arguments or ())]
    return [each["data"] for each in seen if each["name"] == name and each["data"]["profile"] == "default"]


def settle(container):
    """A handler's job is added as its cause ends, so once nothing is unfinished, nothing more can come."""
    until(lambda: not [job for job in container.jobs(states=["queued", "running"]) if job.origin != "pinned"])


def test_every_handler_gets_an_emitted_event_as_it_was_sent(container):
    jobs = container.emit("invoice.paid", {"token": "abcdef"})
    results = {job.tasklet: job.result(30) for job in jobs}
    assert results == {"work.thank": ["invoice.paid", {"token": "abcdef"}], "work.book": "booked"}
    assert container.emit("nobody.listens") == []
    with pytest.raises(InvalidInput, match="reserved"):
        container.emit("job.failed")


def test_the_built_in_events_tell_what_happened(rig):
    rig.plugin("jobs", JOBS)
    rig.plugin(
        "alerts",
        """
        @run_on_event("job.succeeded")
        @run_on_event("job.failed")
        @run_on_event("job.hung")
        @run_on_event("plugin.failed")
        def alert(event):
            return event.data.get("arguments")
        """,
    )
    container = rig.start()
    fine = container.tasklet("fine").submit("hunter2").wait(30)
    broken, stuck = (container.tasklet(name).submit().wait(30) for name in ("broken", "stuck"))
    rig.plugin("bad", "import nothing_like_it")
    [failed] = until(lambda: events(container, "plugin.failed"))
    assert failed["plugin"] == "bad" and "bad.py:4" in failed["error"]
    settle(container)
    [succeeded] = [each for each in events(container, "job.succeeded") if each["tasklet"] != "alerts.alert"]
    assert (succeeded["id"], succeeded["result"]) == (fine.id, 7)
    assert {"token": "********"} in [job.result() for job in container.jobs(tasklet="alert")]
    assert [
        (each["id"], each["attempts"], each["error"]["outcome"]) for each in events(container, "job.failed")
    ] == [
        (broken.id, 2, "failed"),
        (stuck.id, 1, "hung"),
    ]
    assert [each["id"] for each in events(container, "job.hung")] == [stuck.id]


def test_no_handler_of_a_failure_can_cause_a_loop(bare_rig):
    bare_rig.plugin("jobs", JOBS)
    bare_rig.plugin(
        "alerts",
        """
        @run_on_event("job.failed")
        def meddle(event, monitor):
            monitor.container.job(event.data["id"]).retry()
            monitor.container.tasklet("broken").submit()
            monitor.container.queue("relay").add({})
            monitor.container.emit("relayed")
            raise OSError("the pager is down")

        @run_on_queue("relay")
        @run_on_event("relayed")
        def relay(message: dict):
            raise OSError("so is the relay")
        """,
    )
    container = bare_rig.start()
    assert not bare_rig.plugin_status("alerts")["error"]
    job = container.tasklet("broken").submit()
    until(lambda: container.jobs(tasklet="meddle"))
    settle(container)
    assert len(events(container, "job.failed")) == 1 and job.refresh().attempts == 4
    assert len(container.jobs(states="failed")) == 5
    job.retry()
    settle(container)
    assert len(events(container, "job.failed")) == 2


def test_a_handler_that_crashes_its_host_is_not_called_for_the_restart(bare_rig):
    bare_rig.plugin(
        "alerts",
        """
        @run_on_start
        def begin(): ...

        @service
        def serve(monitor):
            monitor.sleep("1h")

        @tasklet
        def fine(): ...

        @run_on_event("job.succeeded")
        @run_on_event("job.failed")
        def alert(event):
            if event.data["profile"] == "default":
                os._exit(1)
        """,
    )
    container = bare_rig.start()
    until(lambda: [run for run in bare_rig.status()["runs"] if run["service"]])
    container.tasklet("fine").call()
    settle(container)
    assert len(events(container, "job.succeeded")) == 1 and events(container, "job.failed") == []
