import pytest
from msgspec.structs import replace

from tasklet_container.config.overrides import apply_override
from tasklet_container.model.errors import LoadError
from tasklet_container.model.tasklets import HangLimit, QueueBinding, ScheduleSpec, Tasklet, Trigger

HOURLY = ScheduleSpec("1h", tz="Asia/Tokyo", kwargs={"days": 7})
DECLARED = Tasklet(
    "p.t",
    "p",
    retries=2,
    lock="db",
    hung_after=HangLimit(60, grace=9),
    schedules=(HOURLY,),
    triggers=(Trigger("T"),),
    queues=(QueueBinding("q"),),
)


@pytest.fixture
def override(read_profile):
    return lambda written: read_profile(f"tasklets:\n  p.t: {{{written}}}").tasklets["p.t"]


@pytest.mark.parametrize(
    ("written", "changes"),
    [
        ("", {}),
        ("pool: slow, priority: -5, retries: 0", {"pool": "slow", "priority": -5, "retries": 0}),
        ("backoff: 1m, concurrency: 2, rate: 5/10s", {"backoff": 60, "concurrency": 2, "rate": (5, 10)}),
        ("lock: off, at_most_once: yes", {"lock": None, "at_most_once": True}),
        ("hung_after: 2m", {"hung_after": HangLimit(120, grace=9)}),
        ("hung_after: off", {"hung_after": None}),
        ("hung_after: {warn_only: true}, grace: 1", {"hung_after": HangLimit(60, 1, warn_only=True)}),
        ("schedule: off", {"schedules": ()}),
        ("schedule: 5m", {"schedules": (replace(HOURLY, when="5m"),)}),
        ("tz: off, missed: all", {"schedules": (replace(HOURLY, tz=None, missed="all"),)}),
        (
            "tz: UTC, kwargs: {}, schedule: [5m, {cron: '0 6 * * *', tz: Etc/GMT, working_day: -1}]",
            {"schedules": (ScheduleSpec("5m", "UTC"), ScheduleSpec("0 6 * * *", "Etc/GMT", working_day=-1))},
        ),
        ("sync: true, topic: a", {"triggers": (Trigger("T", True),), "queues": (QueueBinding("q", "a"),)}),
    ],
)
def test_an_override_changes_only_what_it_names(override, written, changes):
    assert apply_override(DECLARED, override(written)) == replace(DECLARED, **changes)
    assert override(written).changes_schedule == ("schedules" in changes)


def test_a_new_schedule_keeps_what_the_declared_ones_agree_on(override):
    tasklet = replace(DECLARED, schedules=(HOURLY, replace(HOURLY, when="1d", kwargs={"days": 30})))
    assert apply_override(tasklet, override("schedule: 5m")).schedules == (
        ScheduleSpec("5m", tz="Asia/Tokyo"),
    )


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("grace: 1", "no time limit"),
        ("tz: UTC", "no schedule for tz"),
        ("schedule: 5m", "is a service"),
        ("sync: true", "no trigger"),
        ("schedule: {tz: UTC}", "exactly one of"),
        ("schedule: null", "write off"),
        ("retires: 3", "did you mean 'retries'"),
        ("working_day: 0", "the month's third"),
        ("overlap: never", "skip, queue or allow"),
    ],
)
def test_an_override_that_cannot_apply_is_refused(override, written, cause):
    with pytest.raises(LoadError, match=f"profile.yaml:2: .*{cause}"):
        apply_override(Tasklet("p.t", "p", service=True), override(written))
