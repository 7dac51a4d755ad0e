from datetime import date, datetime, timedelta, timezone
from pathlib import Path
from typing import get_args
from zoneinfo import ZoneInfo

import pytest

from tasklet_container.model.errors import InvalidInput
from tasklet_container.model.schedule_options import SCHEDULE_OPTIONS
from tasklet_container.model.specs import make_spec
from tasklet_container.model.tasklets import ScheduleOptions, ScheduleSpec


def test_python_values_become_plain():
    spec = make_spec(
        timedelta(minutes=10),
        tz=ZoneInfo("Asia/Tokyo"),
        working_day="3",
        start=date(2027, 3, 1),
        until=datetime(2027, 4, 1, 9),
        times=None,
        kwargs={"day": date(2027, 1, 1), "to": Path("out")},
    )
    assert spec == ScheduleSpec(
        "600s",
        tz="Asia/Tokyo",
        working_day=3,
        start="2027-03-01",
        until="2027-04-01 09:00:00",
        kwargs={"day": "2027-01-01", "to": "out"},
    )


def test_a_one_off_keeps_its_zone():
    spec = make_spec(datetime(2027, 3, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo")))
    assert spec == ScheduleSpec("2027-03-01 09:00:00+09:00", tz="Asia/Tokyo")


@pytest.mark.parametrize(
    ("when", "options", "reason"),
    [
        (None, {}, "a schedule is an interval"),
        (True, {}, "a schedule is an interval"),
        (-1, {}, "between zero and 100 years"),
        (1, {"untill": "2028-01-01"}, "did you mean 'until'"),
        (1, {"missed": "never"}, "missed must be one of 'latest'"),
        (1, {"times": 0}, "1 or more"),
        (1, {"times": 1.5}, "whole number"),
        (1, {"working_day": 0}, "1 to 31"),
        (1, {"working_day": True}, "'any' or a number"),
        (1, {"tz": timezone(timedelta(hours=2))}, "zone's name"),
        (1, {"kwargs": [1]}, "a mapping"),
        (1, {"kwargs": {"a": object()}}, "cannot be stored as JSON"),
    ],
)
def test_a_bad_option_is_named(when, options, reason):
    with pytest.raises(InvalidInput, match=reason):
        make_spec(when, **options)


def test_the_table_of_options_and_their_types_agree():
    assert list(SCHEDULE_OPTIONS) == list(ScheduleOptions.__annotations__)
    assert ("when", *SCHEDULE_OPTIONS) == ScheduleSpec.__struct_fields__
    for name, option in SCHEDULE_OPTIONS.items():
        if option.choices:
            assert get_args(ScheduleSpec.__annotations__[name]) == option.choices
            assert get_args(ScheduleOptions.__annotations__[name]) == option.choices
