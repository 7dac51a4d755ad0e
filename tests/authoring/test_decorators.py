import itertools
import subprocess
import sys
from datetime import datetime, timedelta
from types import ModuleType

import pytest
import schedule

from tasklet_container import (
    InvalidInput,
    hung_after,
    run_at,
    run_cron,
    run_every,
    run_on_event,
    run_on_file,
    run_on_queue,
    run_on_start,
    run_on_trigger,
    service,
    tasklet,
)
from tasklet_container.model.durations import to_seconds
from tasklet_container.model.tasklets import HangLimit, QueueBinding, ScheduleSpec, Trigger


def described(shop, *decorators):
    def work(first=None): ...

    for decorator in decorators:
        assert decorator(work) is work
    shop.load_target(work)
    return shop.describe("work")


def test_decorators_stack_in_any_order(shop):
    stack = [
        tasklet(retries=2, backoff="1m", rate="60/m", pool="slow", priority=5),
        hung_after(minutes=1, seconds=30, grace="2s"),
        run_on_start,
        run_cron("30 2 * * *", tz="Europe/Berlin"),
    ]
    for order in itertools.permutations(stack):
        got = described(shop, *order)
        assert (got.retries, got.backoff, got.rate, got.pool, got.priority) == (2, 60, (60, 60), "slow", 5)
        assert got.hung_after == HangLimit(90, 2)
        assert got.on_start
        assert got.schedules == (ScheduleSpec("30 2 * * *", tz="Europe/Berlin"),)


def test_starters_can_be_repeated(shop):
    got = described(shop, run_on_queue("b"), run_on_queue("a", topic="t"), run_on_trigger("GO", sync=True))
    assert got.queues == (QueueBinding("a", "t"), QueueBinding("b"))
    assert got.triggers == (Trigger("GO", True),)


@pytest.mark.parametrize(
    "every", [run_every(90), run_every("1m30s"), run_every(timedelta(seconds=90)), run_every(minutes=1.5)]
)
def test_an_interval_is_any_kind_of_duration(shop, every):
    assert to_seconds(described(shop, every).schedules[0].when) == 90


def test_a_fluent_schedule_keeps_its_zone_and_takes_options(shop):
    every = run_every(schedule.every().monday.at("09:00", "Europe/Berlin"), missed="skip")
    assert described(shop, every).schedules == (ScheduleSpec("0 9 * * mon", "Europe/Berlin", missed="skip"),)


def test_run_at_keeps_the_zone_of_a_datetime(shop):
    from zoneinfo import ZoneInfo

    (spec,) = described(shop, run_at(datetime(2027, 3, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo")))).schedules
    assert (spec.when[:16], spec.tz) == ("2027-03-01 09:00", "Asia/Tokyo")


@pytest.mark.parametrize(
    ("decorate", "message"),
    [
        (lambda: tasklet(retires=3), "no option 'retires'; did you mean 'retries'"),
        (lambda: tasklet(retries=-1), "bad retries"),
        (lambda: tasklet(retries=True), "bad retries"),
        (lambda: tasklet(concurrency=0), "bad concurrency"),
        (lambda: tasklet(rate="fast"), "not a rate"),
        (lambda: tasklet(name="a.b"), "bad name"),
        (lambda: tasklet("export"), r"@tasklet\(name='export'\)"),
        (lambda: tasklet(ModuleType), "only a function or method"),
        (lambda: service(everywhere="yes"), "True or False"),
        (lambda: hung_after(), "takes one duration"),
        (lambda: hung_after(5, minutes=1), "takes one duration"),
        (lambda: hung_after(seconds=float("nan")), "bad seconds"),
        (lambda: hung_after(1)(hung_after(2)(lambda: 0)), "hung_after is given twice"),
        (lambda: run_every(0), "1ms or more"),
        (lambda: run_every(lambda: 0), r"write @run_every\(...\)"),
        (lambda: run_every("*/5 * * * *"), "write @run_cron"),
        (lambda: run_every("@daily"), "write @run_cron"),
        (lambda: run_every("often"), "not a duration"),
        (lambda: run_every("2027-03-01 09:00"), "write @run_at"),
        (lambda: run_every("1h", missed="never"), "missed must be"),
        (lambda: run_cron("5m"), "write @run_every"),
        (lambda: run_at("0 9 * * *"), "write @run_cron"),
        (lambda: run_on_queue(lambda: 0), "needs its queue"),
        (lambda: run_on_trigger("a/b"), "bad id"),
        (lambda: run_on_event("job.*"), "no wildcard"),
        (lambda: run_on_file("inbox/"), "bad pattern"),
    ],
)
def test_bad_options_are_refused_at_decoration(decorate, message):
    with pytest.raises(InvalidInput, match=message):
        decorate()


def test_a_plain_plugin_loads_without_heavy_libraries():
    script = (
        "import sys\n"
        "from tasklet_container import Monitor, run_every\n"
        "from tasklet_container.authoring.loading import load_plugin\n"
        "@run_every('1m')\n"
        "def poll(monitor: Monitor, days: int = 3): ...\n"
        "assert load_plugin('demo', sys.modules['__main__'], {}, {}).tasklets\n"
        "print([m for m in ('asyncio', 'schedule', 'cronsim', 'importlib.metadata') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
