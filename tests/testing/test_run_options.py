"""The options that say when a job may start, and whether it is tried again."""

import pytest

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
        ({"retry_on": ["json.JSONDecodeError", "other.OSError"]}, {"json", "hang"}),
        ({"retry_on": "off"}, {"os", "value", "json", "hang"}),
    ],
)
def test_retry_on_fails_any_other_exception_at_once(sandbox_of, override, retried):
    box = sandbox_of(RAISES, overrides={"fetch": override})
    jobs = {error: box.submit("fetch", error) for error in ("os", "value", "json", "hang")}
    box.advance("1h")
    assert {job.refresh().state for job in jobs.values()} == {"failed"}
    assert {error for error, job in jobs.items() if job.attempts == 2} == retried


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
