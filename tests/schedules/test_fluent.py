import subprocess
import sys
from datetime import datetime

import pytest
from schedule import Scheduler, every

from tasklet_container.model.errors import InvalidInput
from tasklet_container.schedules.fluent import read_fluent
from tasklet_container.schedules.schedule import Schedule
from tests.schedules.support import NOW, assert_slots


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (every(10).seconds, "2027-01-05 12:10:10, 2027-01-05 12:10:20"),
        (every(1.5).hours, "2027-01-05 13:40"),
        (every(2).weeks.tag("reports"), "2027-01-19 12:10"),
        (every().minute.at(":17"), "2027-01-05 12:10:17, 2027-01-05 12:11:17"),
        (every(7).minutes.at(":17"), "2027-01-05 12:17:17, 2027-01-05 12:24:17"),
        (every().hour.at(":30"), "2027-01-05 12:30, 2027-01-05 13:30"),
        (every().hour.at("05:30"), "2027-01-05 13:05:30"),
        (every(5).hours.at(":30"), "2027-01-05 17:30, 2027-01-05 22:30, 2027-01-06 03:30"),
        (every(2).hours.at("05:30"), "2027-01-05 14:05:30"),
        (every().day.at("10:30:42"), "2027-01-06 10:30:42"),
        (every().day.at("10:00", "America/New_York"), "2027-01-05 15:00"),
        (every(2).days.at("13:00"), "2027-01-07 13:00, 2027-01-09 13:00"),
        (every().monday, "2027-01-11 12:10, 2027-01-18 12:10"),
        (every().tuesday, "2027-01-12 12:10"),
        (every().sunday.at("09:00"), "2027-01-10 09:00"),
        (every().sunday.at("09:00:05"), "2027-01-10 09:00:05"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fluent_line_fires_when_the_library_would(job, expected):
    assert_slots(Schedule(read_fluent(job), "UTC", {}, NOW), "2027-01-05 12:10", expected)


def test_until_is_on_the_machines_clock_even_where_at_names_a_zone():
    end = datetime(2900, 1, 1, 18, 30)
    assert read_fluent(every().hour.until(end)).until == "2900-01-01 18:30:00"
    zoned = read_fluent(every().day.at("10:00", "Asia/Tokyo").until(end))
    assert datetime.fromisoformat(zoned.until) == end.astimezone()


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (every(5).to(10).seconds, "random"),
        (every(5), "needs a unit"),
        (every(0).seconds, "positive"),
        (every("5").seconds, "positive"),
        (every().monday.days, "weekly"),
        (every(1.5).days.at("10:00"), "whole number"),
        (Scheduler().every().hour.do(print), r"leave out \.do"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused(job, reason):
    with pytest.raises(InvalidInput, match=reason):
        read_fluent(job)


def test_a_host_reads_schedules_without_the_heavy_libraries():
    code = "import sys, tasklet_container.schedules.fluent; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"cronsim", "holidays", "tzlocal", "schedule", "pytz"} & set(loaded.split())
