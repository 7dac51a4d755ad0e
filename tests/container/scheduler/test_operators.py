"""Schedules on real containers."""

import os
import time
from datetime import datetime

import pytest

from tasklet_container import InvalidInput
from tests.support.rig import until

REPORT = """
    @run_cron("0 3 1 1 *", tz="Asia/Tokyo", kwargs={"n": 1})
    def report(n: int):
        return "%s", n
"""


@pytest.fixture
def rig(rig):
    return rig.without_built_ins()


def in_force(tasklet):
    info = tasklet.info()
    return info.schedule_source, sorted(each["when"] for each in info.schedules)


def finished(container, tasklet, n):
    """The oldest first, once there are at least n."""
    until(lambda: len(container.jobs(tasklet=tasklet, states="succeeded", limit=n)) == n)
    return container.jobs(tasklet=tasklet, states="succeeded", limit=None)[::-1]


def instant(text):
    return datetime.fromisoformat(text).timestamp()


def test_operators_changes_outrank_the_code_and_outlive_edits_reloads_and_restarts(rig):
    rig.plugin("demo", REPORT % "old")
    container = rig.start()
    report = container.tasklet("report")
    until(lambda: in_force(report) == ("code", ["0 3 1 1 *"]))
    rig.profile("tasklets: {demo.report: {schedule: 30d, missed: all}}")
    until(lambda: in_force(report) == ("profile.yaml", ["30d"]))
    [kept] = report.info().schedules
    assert (kept["zone"], kept["kwargs"], kept["missed_policy"]) == ("Asia/Tokyo", {"n": 1}, "all")

    with pytest.raises(InvalidInput, match="n is missing"):
        report.schedule("1h")
    assert report.schedule("100ms", kwargs={"n": 2}, add=True).schedule_count == 2
    assert finished(container, "report", 1)[0].result() == ["old", 2]
    assert report.suspend().suspended
    rig.plugin("demo", REPORT % "new")
    until(lambda: report.call(0) == ["new", 0])
    container.request("reload", profile="default")
    rig.stop()
    rig.start()
    until(lambda: in_force(report) == ("command", ["100ms", "30d"]))
    newest = container.jobs(tasklet="report")[0]
    skipped = report.info().schedules[0]["skipped"]
    until(lambda: report.info().schedules[0]["skipped"] > skipped + 1)
    fast, slow = report.info().schedules
    assert (fast["passed"][0]["reason"], fast["next_run"]) == ("the tasklet was suspended", None)
    assert container.jobs(tasklet="report")[0] == newest

    assert report.resume().schedules[1]["next_run"] == kept["next_run"] and slow["fired"] == 0
    assert until(lambda: (job := container.jobs(tasklet="report")[0]) != newest and job).result(30) == [
        "new",
        2,
    ]
    assert report.unschedule().schedule_source == "profile.yaml"
    assert report.unschedule().schedules == []
    rig.kill()
    rig.start()
    assert report.call(1) and in_force(report) == ("command", [])
    assert report.unschedule(reset=True).schedule_source == "profile.yaml"


def test_overlap_policies_and_runs_by_hand(rig):
    rig.profile("pools: {scheduled: 8}")
    rig.plugin(
        "demo",
        """
        def hold(monitor):
            while not Path("go").exists():
                monitor.sleep(0.02)

        @run_every("100ms", times=3)
        def skips(monitor, wait: bool = True):
            wait and hold(monitor)

        @run_every("100ms", times=3, overlap="queue")
        def queues(monitor): hold(monitor)

        @run_every("100ms", times=3, overlap="allow")
        def allows(monitor, wait: bool = True):
            wait and hold(monitor)

        @run_on_start
        @run_every("30d")
        def early(monitor): hold(monitor)
        """,
    )
    container = rig.start()

    def states(name):
        return sorted(job.state for job in container.jobs(tasklet=name))

    until(lambda: states("allows") == ["running"] * 3 and states("queues") == ["queued", "queued", "running"])
    [passed] = until(
        lambda: [
            p for p in container.tasklet("skips").info().schedules[0]["passed"] if p["kind"] == "skipped"
        ]
    )
    assert passed["reason"] == "the previous run had not finished"
    assert states("skips") == states("early") == ["running"]
    by_hand = container.tasklet("skips").submit(False)
    container.tasklet("allows").call(False)
    assert by_hand.refresh().waiting_for == "the scheduled run to end"
    rig.write("go", "")
    by_hand.result(30)
    one, two, three = finished(container, "queues", 3)
    assert one.finished_at <= two.started_at <= two.finished_at <= three.started_at


def test_a_slot_makes_one_job_through_kills_and_what_is_missed_is_announced(rig):
    rig.plugin(
        "demo",
        """
        @run_every("100ms", missed="all", start="2020-01-01")
        def every_slot(): ...

        @run_every("50ms", missed="skip")
        def lossy(): ...

        @run_on_event("schedule.missed")
        def notice(event): return event.data
        """,
    )
    container = rig.start()
    for _ in range(2):
        finished(container, "every_slot", len(container.jobs(tasklet="every_slot", limit=None)) + 2)
        rig.kill()
        rig.start()
    finished(container, "every_slot", len(container.jobs(tasklet="every_slot", limit=None)) + 2)
    [schedule] = container.tasklet("every_slot").suspend().schedules
    slots = [
        round(instant(job.scheduled_for) * 10) for job in container.jobs(tasklet="every_slot", limit=None)
    ]
    assert len(set(slots)) == len(slots) == schedule["fired"]
    assert max(slots) - min(slots) + 1 == len(slots) + schedule["missed"]
    notices = [job.result() for job in finished(container, "notice", 2)]
    assert any(each["tasklet"] == "demo.lossy" and each["count"] > 0 for each in notices)


def test_no_run_starts_before_its_slot_though_short_ones_are_fired_ahead(bare_rig):
    bare_rig.plugin(
        "demo",
        """
        def early(monitor, n: int):
            return monitor.scheduled_for.timestamp() - time.time()

        for n in range(200):
            run_every("500ms", start=f"2020-01-01 00:00:00.{n * 2:03}", kwargs={"n": n})(early)
        """,
    )
    container = bare_rig.start()
    until(lambda: any(job.submitted_at < job.scheduled_for for job in container.jobs(tasklet="early")))
    container.tasklet("early").suspend()
    until(lambda: not container.jobs(states=["queued", "running"]))
    assert max(job.result() for job in container.jobs(tasklet="early", limit=None)) <= 1e-6


def test_a_file_makes_one_job_for_each_version_even_if_it_came_while_stopped(rig):
    rig.plugin("demo", '@run_on_file("inbox/*.txt")\ndef take(path: Path): return path.read_text()')
    rig.write("inbox/a.txt", "a")
    rig.write("inbox/a.pdf", "not this")
    container = rig.start()
    rig.write("inbox/b.txt", "b")
    finished(container, "take", 2)
    rig.stop()
    rig.write("inbox/b.txt", "b again")
    rig.write("inbox/c.txt", "c")
    rig.start()
    finished(container, "take", 4)
    assert sorted(job.result() for job in container.jobs(tasklet="take")) == ["a", "b", "b again", "c"]


def test_a_file_runs_whatever_its_name_and_date_and_again_when_it_is_moved_back(rig):
    rig.plugin(
        "demo",
        """
        @run_on_file("inbox/*")
        def take(path: Path):
            print("taking", path)
            return path.rename(Path("done", path.name))

        @run_on_file("inbox-of-text/*")
        def refuse(path: str): raise ValueError(f"{path} holds {Path(path).read_text()}")
        """,
    )
    (rig.home / "done").mkdir()
    latin = os.fsdecode("café".encode("latin-1"))
    os.utime(rig.write("inbox/late", ""), (in_2300 := datetime(2300, 1, 1).timestamp(), in_2300))
    rig.write(f"inbox/{latin}", "")
    rig.write(f"inbox-of-text/{latin}", "nonsense")
    container = rig.start()
    finished(container, "take", 2)
    (rig.home / "done/late").rename(rig.home / "inbox/late")
    finished(container, "take", 3)
    results = sorted(job.result() for job in container.jobs(tasklet="take"))
    assert results == [f"done/{latin}", "done/late", "done/late"]
    [failed] = until(lambda: container.jobs(tasklet="refuse", states="failed"))
    assert "holds nonsense" in rig.tell("job", failed.id).stdout


def test_nodes_whose_code_differs_do_not_silence_each_others_schedules(make_rig, postgres):
    url, clients = postgres.new_database(), []
    for interval in ("200ms", "250ms"):
        node = make_rig(url)
        node.plugin("demo", f"@run_every({interval!r})\ndef tick(): ...")
        clients.append(node.start())
        until(lambda: clients[-1].tasklet("tick").info().schedules)
    for client in clients[::-1]:
        before = client.tasklet("tick").info().schedules[0].get("fired", 0)
        until(lambda c=client, n=before: c.tasklet("tick").info().schedules[0].get("fired", 0) > n + 2)


STEPPED_CLOCK = """
    import os, time
    real = time.time
    time.time = lambda: real() + float(open(os.environ["CLOCK_OFFSET_FILE"]).read())
"""


def test_a_real_container_rides_out_a_sleep_and_a_step_back(bare_rig):
    rig = bare_rig

    def set_clock(text):
        rig.write("offset", str(instant(f"2030-01-01T{text}Z") - time.time()))

    set_clock("00:01:00")
    path = str(rig.write("clock/sitecustomize.py", STEPPED_CLOCK).parent)
    rig.env |= {"PYTHONPATH": path, "CLOCK_OFFSET_FILE": str(rig.home / "offset")}
    rig.plugin(
        "demo",
        """
        @run_cron("*/10 * * * *", tz="UTC")
        def cron(): ...

        @run_every("200ms")
        def interval(): ...

        @hung_after("5m")
        def patient(monitor):
            while not Path("go").exists():
                monitor.sleep(0.02)
        """,
    )
    container = rig.start()
    rig.started(job := container.tasklet("patient").submit())
    finished(container, "interval", 1)
    set_clock("00:51:00")
    finished(container, "cron", 1)
    set_clock("00:49:59.9")
    until(lambda: "00:50:00.5" < container.jobs(tasklet="interval")[0].scheduled_for[11:] < "00:51")
    set_clock("00:59:59.5")
    assert [job.scheduled_for[11:19] for job in finished(container, "cron", 2)] == ["00:50:00", "01:00:00"]
    rig.write("go", "")
    assert job.wait(30).state == "succeeded" and job.attempts == 1
