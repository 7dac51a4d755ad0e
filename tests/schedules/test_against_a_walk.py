"""Compares slots with a walk over every UTC minute, which shares no code with the product."""

import random
from bisect import bisect_right
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import pytest

from tasklet_container.model.errors import InvalidInput
from tests.schedules.support import at, build

MINUTE = timedelta(minutes=1)
CHANGES = [
    ("Europe/Berlin", "2027-03-28"),
    ("Europe/Berlin", "2027-10-31"),
    ("Europe/Dublin", "2027-10-31"),  # Its winter is the "saving" time.
    ("Australia/Lord_Howe", "2027-04-04"),  # By half an hour.
    ("Australia/Lord_Howe", "2027-10-03"),
    ("Pacific/Apia", "2011-12-30"),  # A whole day is missing.
    ("America/Sao_Paulo", "2017-10-15"),  # Midnight is missing.
    ("America/Sao_Paulo", "2018-02-18"),
    ("America/Havana", "2027-11-07"),  # Midnight comes twice.
    ("America/St_Johns", "2006-10-29"),  # From 00:01 back into the day before.
    ("Antarctica/Troll", "2027-03-28"),  # By two hours.
    ("Antarctica/Troll", "2027-10-31"),
    ("Asia/Kathmandu", "1986-01-01"),  # By a quarter of an hour.
    ("Pacific/Chatham", "2027-09-26"),
]
MINUTES = {"*": range(60), "*/20": [0, 20, 40], "0": [0], "30": [30], "10,45": [10, 45], "58-59": [58, 59]}
HOURS = {"*": range(24), "*/2": range(0, 24, 2), "0": [0], "2": [2], "1-3": [1, 2, 3], "0,23": [0, 23]}
WEEKDAYS = {"*": range(7), "sun": [6], "fri,sat": [4, 5]}
WINDOWS = {
    None: range(1440),
    "02:15-23:30": range(135, 1410),
    "23:30-02:20": {*range(1410, 1440), *range(140)},
}


@cache
def readings(zone, day):
    first = int(at(day)) - 4 * 86400
    instants = range(first, first + 7 * 86400, 60)
    return [(t, datetime.fromtimestamp(t, ZoneInfo(zone)).replace(tzinfo=None)) for t in instants]


def walk(clock, wanted, once):
    """With `once`, a minute fires for every reading that the clock has reached for the first time."""
    highest = clock[0][1]
    for instant, reading in clock[1:]:
        reached = [] if once else [reading]
        while once and highest < reading:
            highest += MINUTE
            reached.append(highest)
        if any(map(wanted, reached)):
            yield instant, reading


def random_schedule(rng, clock):
    if rng.random() < 0.2:
        step = rng.choice([7, 45, 100])
        return f"{step}m", clock[step::step]
    minute, hour, weekday = (rng.choice(list(field)) for field in (MINUTES, HOURS, WEEKDAYS))
    minutes, hours, weekdays = MINUTES[minute], HOURS[hour], WEEKDAYS[weekday]
    return rng.choice(["{} {} * * {}", "0 {} {} ? * {}"]).format(minute, hour, weekday), walk(
        clock,
        lambda reading: reading.minute in minutes and reading.hour in hours and reading.weekday() in weekdays,
        once="*" not in minute + hour,
    )


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_slots_equal_a_walk_over_every_minute(zone, day):
    rng, clock = random.Random(zone + day), readings(zone, day)
    (first, first_reading), (last, last_reading) = clock[0], clock[-1]
    assert (last_reading - first_reading).total_seconds() != last - first, "the clocks do not change"
    for _ in range(30):
        when, fired = random_schedule(rng, clock)
        between, working_day = rng.choice([None, *WINDOWS]), rng.choice([None, None, None, "any"])
        expected = [
            instant
            for instant, reading in fired
            if reading.hour * 60 + reading.minute in WINDOWS[between]
            and (not working_day or reading.weekday() < 5)
        ]
        try:
            schedule = build(when, tz=zone, between=between, working_day=working_day)
        except InvalidInput:
            # At most, a past gap once pushed its time into the window.
            assert len(expected) <= 1, (when, between, working_day)
            continue
        asked = [
            first,
            *expected[:: 1 + len(expected) // 200],
            *(rng.uniform(first, last) for _ in range(60)),
        ]
        for t in asked:
            slot, index = schedule.next_after(t, first), bisect_right(expected, t)
            if index < len(expected):
                assert slot == expected[index], (when, between, working_day, t)
            else:
                assert slot is None or slot > last, (when, between, working_day, t)
