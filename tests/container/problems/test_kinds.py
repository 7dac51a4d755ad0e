"""Each kind of problem opens and closes when it should, on the real node with a fake clock."""

import pytest

from tasklet_container import JobFailed
from tasklet_container.model.errors import LoadError
from tests.support.sandboxes import sandbox_of  # noqa: F401

LISTENER = """
heard = []

@run_on_event("problem.opened")
@run_on_event("problem.closed")
def listen(event):
    heard.append((event.name, event.data["kind"], event.data["subject"]))
"""
BACKUP = """
@run_cron("0 2 * * *")
@tasklet(expect_success="26h")
def backup(monitor):
    if monitor.values.get("broken"):
        raise OSError("no tape")
"""
WORK = """
@tasklet
def work(fail: bool = False):
    assert not fail, "bad input"
"""


@pytest.fixture
def make(sandbox_of):  # noqa: F811
    return sandbox_of


def kinds(sandbox):
    return [(each["kind"], each["subject"]) for each in sandbox.request("problems")]


def test_three_failed_nights_are_one_problem_that_survives_a_restart(make):
    sandbox = make(BACKUP + LISTENER)
    sandbox.advance("3h")
    sandbox.values["broken"] = True
    sandbox.advance("3d")
    assert sandbox.module.heard == [
        ("problem.opened", kind, "demo.backup") for kind in ("failing", "overdue")
    ]
    failing, overdue = sandbox.request("problems")
    assert (failing["since"], overdue["since"]) == ("2027-01-05T02:00:00.000Z", "2027-01-05T04:00:00.000Z")
    assert failing["message"] == f"Job {sandbox.ran('backup')[-1].id} failed: OSError: no tape"

    sandbox.restart()
    sandbox.advance("5m")
    assert sandbox.request("problems") == [failing, overdue] and not sandbox.module.heard
    del sandbox.values["broken"]
    sandbox.call("backup")
    sandbox.advance("5s")
    assert sorted(sandbox.module.heard) == [
        ("problem.closed", kind, "demo.backup") for kind in ("failing", "overdue")
    ]
    assert kinds(sandbox) == []


def test_a_tasklet_that_never_ran_is_overdue_however_often_the_container_restarts(make):
    sandbox = make(WORK, overrides={"work": {"expect_success": "1h"}})
    for _ in range(3):
        assert kinds(sandbox) == []
        sandbox.advance("25m")
        sandbox.restart()
    assert kinds(sandbox) == [("overdue", "demo.work")]


def test_a_failure_counts_after_its_retries_and_can_be_dismissed(make):
    sandbox = make(WORK, overrides={"work": {"retries": 1}})
    job = sandbox.submit("work", True)
    assert kinds(sandbox) == []
    with pytest.raises(JobFailed):
        job.result()
    assert kinds(sandbox) == [("failing", "demo.work")]
    assert sandbox.request("problems.dismiss", tasklet="other") == [] != kinds(sandbox)
    sandbox.request("problems.dismiss", tasklet="work")
    assert kinds(sandbox) == []
    job.retry()
    sandbox.advance("1m")
    assert kinds(sandbox) == [("failing", "demo.work")]


def test_a_failure_counts_again_when_its_tasklet_comes_back(make, tmp_path):
    sandbox, source = make(WORK), tmp_path / "demo.py"
    sandbox.submit("work", True)
    for old, new, expected in [("work", "work", 1), ("work", "other", 0), ("other", "work", 1)]:
        source.write_text(source.read_text().replace(f"def {old}", f"def {new}"))
        sandbox.restart()
        assert kinds(sandbox) == [("failing", "demo.work")] * expected


def test_a_busy_tasklet_that_fails_now_and_then_is_one_problem(make):
    sandbox = make(WORK + LISTENER)
    for _ in range(10):
        sandbox.submit("work", True), sandbox.submit("work")
        sandbox.advance("5m")
    assert kinds(sandbox) == [("failing", "demo.work")]
    sandbox.advance("11m")
    assert [name for name, *_ in sandbox.module.heard] == ["problem.opened", "problem.closed"]


def test_slow_scheduled_jobs_starve_the_others(make):
    slow = "".join(f"@run_cron('1 0 * * *')\ndef slow{n}(monitor): monitor.sleep(600)\n" for n in range(4))
    sandbox = make(slow + "@run_cron('2 * * * *')\ndef quick(): pass\n" + LISTENER)
    sandbox.advance_to("2027-01-04 00:02:50")
    assert kinds(sandbox) == []
    sandbox.advance("20s")
    assert sandbox.module.heard == [("problem.opened", "starved", "demo.quick")]
    assert "pool scheduled, which is busy with demo.slow0, " in sandbox.request("problems")[0]["message"]
    sandbox.advance("10m")
    assert kinds(sandbox) == []


def test_only_a_missed_slot_that_is_not_caught_up_is_a_problem(make):
    code = "@run_cron('0 2 * * *', missed='{0}')\ndef {0}(): pass\n"
    sandbox = make(code.format("skip") + code.format("latest"))
    sandbox.restart(downtime="3d")
    assert kinds(sandbox) == [("missed", "demo.skip")]
    sandbox.advance("3h")
    assert kinds(sandbox) == []


def test_a_service_flaps_until_it_has_stayed_up(make):
    code = """
@service
def serve(monitor):
    assert monitor.values.get("mended"), "port in use"
    monitor.sleep(1e6)
"""
    sandbox = make(code + LISTENER, services=True)
    sandbox.advance("10m")
    assert sandbox.module.heard == [("problem.opened", "flapping", "demo.serve")]
    assert "port in use" in sandbox.request("problems")[0]["message"]
    sandbox.restart()
    sandbox.advance("2m")
    sandbox.values["mended"] = True
    assert kinds(sandbox) == [("flapping", "demo.serve")] and not sandbox.module.heard
    sandbox.advance("5m")
    assert sandbox.module.heard == [("problem.closed", "flapping", "demo.serve")]


def test_jobs_of_a_tasklet_that_is_gone_are_stranded(make, tmp_path):
    sandbox = make(WORK)
    job = sandbox.tasklet("work").options(delay="1h").submit()
    source = tmp_path / "demo.py"
    source.write_text(source.read_text().replace("def work", "def other"))
    sandbox.restart()
    sandbox.advance("15s")
    assert kinds(sandbox) == [("stranded", "demo.work")]
    job.cancel()
    assert kinds(sandbox) == []


@pytest.mark.parametrize("decorators", ["@tasklet(expect_success=0)", "@service\n@tasklet(expect_success=5)"])
def test_an_expectation_that_cannot_be_met_is_refused(make, decorators):
    with pytest.raises(LoadError, match="expect_success"):
        make(f"{decorators}\ndef f(): pass")
