"""The options that say when a job may start, and whether it is tried again."""

from datetime import UTC, datetime, timedelta

import pytest

from tasklet_container import InvalidInput, JobCancelled
from tasklet_container.model.errors import LoadError
from tests.support.sandboxes import times

RAISES = """
    import json

    ERRORS = {"os": ConnectionResetError(), "value": ValueError(), "json": json.JSONDecodeError("", "", 0)}

    @hung_after("1m")
    @tasklet(retries=1, retry_on=(OSError, KeyError))
    def fetch(error: str, monitor):
        if error == "hang":
            monitor.sleep("1h")
        raise ERRORS[error]
"""


@pytest.mark.parametrize(
    ("override", "retried"),
    [
        ({}, {"os", "hang"}),
        ({"retry_on": "ValueError"}, {"value", "json", "hang"}),
        ({"retry_on": ["json.JSONDecodeError"]}, {"json", "hang"}),
        ({"retry_on": "off"}, {"os", "value", "json", "hang"}),
    ],
)
def test_retry_on_fails_any_other_exception_at_once(sandbox_of, override, retried):
    box = sandbox_of(RAISES, overrides={"fetch": override})
    jobs = {error: box.submit("fetch", error) for error in ("os", "value", "json", "hang")}
    box.advance("1h")
    assert {job.refresh().state for job in jobs.values()} == {"failed"}
    assert {error for error, job in jobs.items() if job.attempts == 2} == retried


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("ValueErorr", "did you mean 'ValueError'"),
        ("jsno.JSONDecodeError", "did you mean 'json.decoder.JSONDecodeError'"),
        ("Zzyzx", "import its module at the top"),
    ],
)
def test_a_retry_on_name_that_could_never_match_is_refused(sandbox_of, name, advice):
    with pytest.raises(LoadError, match=f"retry_on names '{name}'.*{advice}"):
        sandbox_of(RAISES, overrides={"fetch": {"retry_on": ["OSError", name]}})


def test_a_rate_group_shares_its_starts_in_the_order_of_the_jobs(sandbox_of):
    box = sandbox_of(
        """
        @tasklet(rate="3/m", rate_group="shop")
        def orders(): ...

        @tasklet(rate="3/m", rate_group="shop", concurrency=1)
        def prices(): ...

        @tasklet(rate="3/m", pool="other")
        def stock(): ...

        @tasklet(rate="3/m")
        def alone(): ...

        @tasklet(rate="8/h", rate_group="shop")
        def hourly(): ...
        """,
        overrides={"stock": {"rate_group": "shop"}},
        pools={"other": 4},
    )

    def submit(*names):
        return [box.tasklet(name).options(delay=1).submit() for name in names]

    shared, alone = submit("orders", "prices", "orders", "orders", "prices"), submit("alone")
    box.advance(2)
    shared += submit("stock", "stock", "stock")
    box.advance("5m")
    late = submit("hourly")
    box.advance("2h")
    starts = times(job.refresh() for job in shared + alone + late)
    assert starts[:3] == ["00:00:01"] * 3 and sorted(starts[3:8]) == ["00:01:01"] * 3 + ["00:02:01"] * 2
    assert starts[8:] == ["00:00:01", "01:00:01"]


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ("rate_group='shop'", "rate_group needs a rate"),
        ("retry_on=OSError('down')", "bad retry_on: expected exception classes"),
        ("retry_on=()", "bad retry_on: expected exception classes"),
    ],
)
def test_options_that_cannot_work_are_refused_at_load(sandbox_of, options, refusal):
    with pytest.raises(LoadError, match=refusal):
        sandbox_of(f"@tasklet({options})\ndef work(): ...")


WORK = """
    @tasklet(concurrency=1, retries=1, backoff="1h")
    def work(monitor, minutes=0, fail_once=False):
        monitor.sleep(minutes=minutes)
        assert not (fail_once and monitor.attempt == 1)
"""


def test_at_takes_an_instant_in_its_own_zone_or_the_homes(sandbox_of):
    box = sandbox_of(WORK, tz="Europe/Berlin", start="2027-01-04 01:00")
    work = box.tasklet("work")
    instants = [
        datetime(2027, 1, 4, 9, tzinfo=UTC),
        "2027-01-04 09:00",
        "2027-01-04T09:00+02:00",
        "2001-01-01",
    ]
    jobs = [work.options(at=at).submit() for at in instants]
    jobs.append(work.options(at=datetime.fromtimestamp(box.now.timestamp() + 60)).submit())
    box.restart(downtime="10s")
    box.advance("1d")
    assert times(job.refresh() for job in jobs) == [
        "09:00:00",
        "08:00:00",
        "07:00:00",
        "00:00:00",
        "00:01:00",
    ]
    for options, refusal in (
        ({"at": "soon"}, "at needs an instant"),
        ({"at": 5}, "at needs a datetime"),
        ({"at": "2027-03-01", "delay": 5}, "not both"),
        ({"at": "2027-03-01", "expires": "2027-02-01"}, "could never start"),
        ({"expires": 0}, "could never start"),
        ({"expires": "soon"}, "soon"),
    ):
        with pytest.raises(InvalidInput, match=refusal):
            work.options(**options).submit()
    with pytest.raises(TypeError, match="did you mean 'expires'"):
        work.options(expire="1m")


def test_a_job_that_has_not_started_in_time_is_cancelled_with_that_cause(sandbox_of):
    box = sandbox_of(WORK, queues=["mail"])
    work, ten_minutes = box.tasklet("work"), timedelta(minutes=10)
    started = work.options(expires="1m").submit(minutes=30, fail_once=True)
    late = work.options(expires=ten_minutes).submit()
    follower = work.options(after=late, expires="20m").submit()
    past = work.options(expires=box.now - ten_minutes).submit()
    due_later = work.options(at=box.now + 6 * ten_minutes, expires="10m").submit()
    batch = box.queue("mail").add_many([1, 2], delay="1m", expires="1m")
    assert (late.expires_at, past.state) == ("2027-01-04T00:10:00.000Z", "cancelled")
    box.advance("3h")

    with pytest.raises(JobCancelled, match="was cancelled: Expired: it had not started by 2027-01-04T00:10"):
        late.result()
    assert times([late, *batch], "finished_at") == ["00:10:00", "00:02:00", "00:02:00"]
    assert follower.error.message == f"job {late.id} was cancelled"
    assert (started.state, started.attempts, due_later.state) == ("succeeded", 2, "succeeded")
    assert late.retry(followers=True).wait().state == "succeeded"
    assert follower.wait().error.type == "Expired"


def test_a_flow_that_has_started_does_not_expire_while_it_waits(sandbox_of):
    box = sandbox_of("@tasklet\ndef order(flow: Flow):\n    flow.sleep('1h')\n    return 'done'")
    assert box.tasklet("order").options(expires="1m").call() == "done"
