import random

import pytest

from tasklet_container.schedules.cursor import (
    MERELY_LATE,
    MOST_CAUGHT_UP,
    MOST_COUNTED,
    advance,
    after_clock_step,
    next_slot,
    resume_cursor,
    start_cursor,
)
from tests.schedules.support import NOW, at, build, slots

HOUR, DAY = 3600, 86400


def wake(schedule, now, cursor=None, busy=False, suspended=False):
    return advance(schedule, cursor or start_cursor(NOW), now, busy, suspended)


def summary(step):
    return [(passed.kind, passed.first - NOW, passed.last - NOW, passed.count) for passed in step.passed]


def run(schedule, body, until):
    """Wake at each slot. Gives the starts, counted from NOW, and what was passed over."""
    cursor, starts, passed, free_at = start_cursor(NOW), [], [], NOW
    while (slot := next_slot(schedule, cursor)) is not None and slot <= NOW + until:
        cursor, made, over = wake(schedule, slot + 0.01, cursor, busy=slot < free_at)
        starts += [start - NOW for start in made]
        passed += over
        free_at = slot + body if made else free_at
    return starts, passed


def test_the_61st_slot_is_exactly_an_hour_after_the_first():
    starts, _ = run(build("60s"), body=12, until=2 * HOUR)
    assert starts[60] - starts[0] == HOUR


def test_slots_during_a_long_run_are_skipped():
    starts, passed = run(build("10s"), body=25, until=70)
    assert starts == [10, 40, 70]
    assert [(over.kind, over.reason) for over in passed] == [
        ("skipped", "the previous run had not finished")
    ] * 4


@pytest.mark.parametrize("options", [{"overlap": "queue"}, {"overlap": "allow"}, {"missed": "all"}])
def test_other_policies_make_a_job_during_a_long_run(options):
    assert run(build("10s", **options), body=25, until=30) == ([10, 20, 30], [])


def test_times_counts_jobs_and_not_slots():
    assert run(build("10s", times=2), body=25, until=HOUR)[0] == [10, 40]
    assert wake(build("10s", times=2, missed="all"), NOW + 55).slots == [NOW + 10, NOW + 20]


def test_a_weekly_interval_survives_a_restart_each_day():
    cursor, made = start_cursor(NOW), []
    for day in range(1, 22):
        schedule, now = build("7d"), NOW + day * DAY + 1
        cursor, due, _ = wake(schedule, now, resume_cursor(schedule, cursor, now))
        made += due
    assert made == [NOW + 7 * DAY, NOW + 14 * DAY, NOW + 21 * DAY]


@pytest.mark.parametrize(
    ("missed", "nights", "passed"),
    [
        ("latest", [3], [("missed", DAY, 2 * DAY, 2)]),
        ("all", [1, 2, 3], []),
        ("skip", [], [("missed", DAY, 3 * DAY, 3)]),
    ],
)
def test_three_nights_of_downtime_follow_the_policy(missed, nights, passed):
    schedule = build("@daily", missed=missed)
    step = wake(schedule, NOW + 3 * DAY + HOUR)
    assert step.slots == [NOW + night * DAY for night in nights]
    assert summary(step) == passed
    assert next_slot(schedule, step.cursor) == NOW + 4 * DAY


@pytest.mark.parametrize("when", ["@daily", "1h", "2026-01-01 09:00"])
def test_a_new_schedule_catches_up_nothing(when):
    step = wake(build(when, missed="all", start="2020-01-01"), NOW + 1)
    assert (step.slots, step.passed) == ([], [])


def test_a_slot_that_is_merely_late_is_not_missed():
    schedule = build("@daily", missed="skip")
    assert wake(schedule, NOW + DAY + MERELY_LATE).slots == [NOW + DAY]
    assert wake(schedule, NOW + DAY + MERELY_LATE + 1).slots == []


def test_catching_up_is_capped_to_the_newest_slots():
    step = wake(build("* * * * *", missed="all"), NOW + 150 * 60)
    assert len(step.slots) == MOST_CAUGHT_UP
    assert step.slots == [NOW + minute * 60 for minute in range(51, 151)]
    assert summary(step) == [("missed", 60, 50 * 60, 50)]


def test_slots_while_suspended_are_never_caught_up():
    schedule = build("1h", missed="all")
    step = wake(schedule, NOW + 3 * HOUR, suspended=True)
    assert (step.slots, summary(step)) == ([], [("skipped", HOUR, 3 * HOUR, 3)])
    assert "suspended" in step.passed[0].reason
    assert wake(schedule, NOW + 4 * HOUR, step.cursor).slots == [NOW + 4 * HOUR]


@pytest.mark.parametrize(
    ("when", "options", "newest", "count"),
    [
        ("1s", {}, NOW, NOW - 1),
        ("* * * * * ?", {}, NOW, MOST_COUNTED),
        ("1s", {"between": "08:00-18:00", "working_day": "any"}, at("2027-01-01 17:59:59"), MOST_COUNTED),
    ],
)
def test_a_leap_from_1970_makes_one_job(when, options, newest, count):
    schedule = build(when, **options)
    step = wake(schedule, NOW + 0.5, start_cursor(0))
    assert (step.slots, step.passed[0].count) == ([newest], count)
    assert ("at least" in step.passed[0].reason) == (count == MOST_COUNTED)


def test_after_a_sleep_one_slot_is_caught_up_and_the_next_is_on_time():
    schedule = build("*/15 * * * *")
    step = wake(schedule, NOW + 50 * 60)
    assert (step.slots, next_slot(schedule, step.cursor)) == ([NOW + 45 * 60], NOW + HOUR)


@pytest.mark.parametrize(
    ("when", "options", "following"),
    [
        ("10s", {}, HOUR + 10 - 120),
        ("10s", {"start": "2027-01-01"}, HOUR + 10 - 120),
        ("1h", {"start": "2027-01-01"}, 2 * HOUR),
        ("* * * * *", {}, HOUR + 60),
    ],
)
def test_when_the_clock_steps_back_intervals_go_on_and_cron_does_not_repeat(when, options, following):
    schedule = build(when, **options)
    cursor = after_clock_step(schedule, wake(schedule, NOW + HOUR).cursor, -120)
    assert next_slot(schedule, cursor) == NOW + following


def test_rounding_in_a_clock_step_never_repeats_a_slot():
    rng = random.Random(1)
    for _ in range(500):
        schedule = build(rng.randint(100, 9999) / 1000)
        cursor = wake(schedule, NOW + HOUR, start_cursor(NOW + rng.random())).cursor
        step = -rng.uniform(1, 1e6)
        following = next_slot(schedule, after_clock_step(schedule, cursor, step))
        assert following == pytest.approx(next_slot(schedule, cursor) + step, abs=1e-4, rel=0)


@pytest.mark.parametrize(
    ("when", "now", "following"),
    [
        ("1h", NOW + HOUR - 0.25, NOW + 2 * HOUR),
        ("1h", NOW - 400 * DAY, NOW - 400 * DAY + HOUR),
        ("@hourly", NOW - 3 * HOUR, NOW + 2 * HOUR),
        ("@hourly", NOW - 400 * DAY, NOW - 400 * DAY + HOUR),
        ("@hourly", 60, NOW + 2 * HOUR),
        ("2027-01-04 01:00", NOW - 400 * DAY, None),
    ],
)
def test_a_restart_copes_with_a_clock_that_was_set_back(when, now, following):
    schedule = build(when)
    assert next_slot(schedule, resume_cursor(schedule, wake(schedule, NOW + HOUR).cursor, now)) == following


@pytest.mark.parametrize("seed", range(30))
def test_every_slot_becomes_one_job_or_is_on_record(seed):
    rng = random.Random(seed)
    schedule = build(
        rng.choice(["7m", "421.7s", "*/20 * * * *", "5,6,50 3,4,20 * * *", "2h at :30"]),
        between=rng.choice([None, "19:00-05:00"]),
        missed=rng.choice(["latest", "all", "skip"]),
    )
    waiting, cursor, now = slots(schedule, NOW, 4000), None, NOW
    for _ in range(15):
        now += rng.choice([1, 600, DAY]) * rng.random()
        cursor, made, passed = wake(schedule, now, cursor, rng.random() < 0.3, rng.random() < 0.2)
        for over in passed:
            assert (over.first, over.last) == (waiting[0], waiting[over.count - 1])
            del waiting[: over.count]
        assert made == [slot for slot in waiting if slot <= now]
        del waiting[: len(made)]
