"""What time does to schedules, on the fake clock."""

from datetime import timedelta

import pytest

from tests.support.sandboxes import times


def plugin(decorator, body="0"):
    return f"{decorator}\ndef work(monitor, n: int = 0):\n    monitor.sleep({body!r})\n    return n"


def days(jobs):
    return [job.scheduled_for[:10] for job in jobs]


def test_a_slow_body_does_not_make_an_interval_drift(sandbox_of):
    box = sandbox_of(plugin("@run_every(60)", "12s"))
    box.advance("61m")
    starts = times(box.ran())
    assert (len(starts), starts[0], starts[60]) == (61, "00:01:00", "01:01:00")


@pytest.mark.parametrize(
    ("overlap", "starts", "skipped"),
    [("skip", [10, 40, 70], 4), ("queue", [10, 35, 60], 0), ("allow", [10, 20, 30, 40, 50, 60, 70], 0)],
)
def test_slots_that_come_during_a_run_follow_the_overlap_policy(sandbox_of, overlap, starts, skipped):
    box = sandbox_of(plugin(f"@run_every(10, overlap={overlap!r})", "25s"))
    box.advance(70)
    assert times(box.ran()) == [f"00:{at // 60:02}:{at % 60:02}" for at in starts]
    assert sum(each.count for each in box.passed("work") if each.kind == "skipped") == skipped
    assert box.jobs(states="failed") == []


def test_a_weekly_interval_outlives_daily_restarts(sandbox_of):
    box = sandbox_of(plugin("@run_every(days=7)"))
    for _ in range(22):
        box.advance("23h")
        box.restart(downtime="1h")
    assert days(box.ran()) == ["2027-01-11", "2027-01-18", "2027-01-25"]


@pytest.mark.parametrize(("missed", "nights"), [("latest", [6]), ("all", [4, 5, 6]), ("skip", [])])
def test_three_missed_nights_follow_the_missed_policy(sandbox_of, missed, nights, tmp_path):
    listener = "\n@run_on_event('schedule.missed')\ndef notice(event): return event.data['count']"
    box = sandbox_of(plugin(f"@run_cron('30 2 * * *', missed={missed!r})", "1m") + listener)
    with open(tmp_path / "demo.py", "a") as file:
        file.write(f"\n@run_cron('30 2 * * *', missed={missed!r})\ndef newcomer(): ...")
    box.restart(downtime="3d")
    box.advance("5m")
    assert days(box.ran("work")) == [f"2027-01-0{night}" for night in nights]
    assert times(box.ran("work")) == ["00:00:00", "00:01:00", "00:02:00"][: len(nights)]
    lost = [3 - len(nights)] if missed != "all" else []
    assert [each.count for each in box.passed("work") if each.kind == "missed"] == lost
    assert [job.result() for job in box.ran("notice")] == lost
    assert box.ran("newcomer") == box.passed("newcomer") == []


def test_after_a_step_back_intervals_go_on_and_no_cron_slot_repeats(sandbox_of):
    box = sandbox_of(plugin("@run_every(30)") + "\n@run_cron('* * * * *')\ndef cron(): ...")
    box.advance("3m10s")
    box.set_clock(box.now - timedelta(minutes=2))
    box.advance("3m")
    assert times(box.ran("work"))[5:8] == ["00:03:00", "00:01:30", "00:02:00"]
    assert times(box.ran("cron")) == ["00:01:00", "00:02:00", "00:03:00", "00:04:00"]


def test_a_leap_from_1970_catches_up_once(sandbox_of):
    box = sandbox_of(
        plugin("@run_cron('0 * * * *')\n@run_every('7s', until='2027-01-04 09:20')"), start="1970-01-02"
    )
    box.set_clock("2027-01-04 09:20")
    assert times(box.ran()) == ["09:20:00"] * 2
    box.advance("2h")
    assert times(box.ran())[2:] == ["10:00:00", "11:00:00"]


def test_a_sleeping_machine_catches_up_once_and_calls_no_run_hung(sandbox_of):
    box = sandbox_of(plugin("@hung_after('1m')", "30s") + "\n@run_cron('*/10 * * * *')\ndef cron(): ...")
    job = box.submit("work", 7)
    box.set_clock(box.now + timedelta(minutes=52))
    box.advance("10m")
    assert job.result() == 7
    assert times(box.ran("cron")) == ["00:52:00", "01:00:00"]


def test_a_month_of_nights_has_one_run_each_across_both_clock_changes(sandbox_of):
    for start in ("2027-03-10", "2027-10-10"):
        box = sandbox_of(plugin("@run_cron('30 2 * * *')"), tz="Europe/Berlin", start=start)
        box.advance(days=30)
        assert len(set(days(box.ran()))) == len(box.ran()) == 30


def test_suspended_slots_are_skipped_and_never_caught_up(sandbox_of):
    box = sandbox_of(plugin("@run_every('1h', missed='all')"))
    box.tasklet("work").suspend()
    box.advance("2h")
    box.restart(downtime="150m")
    assert box.call("work", 1) == 1
    box.tasklet("work").resume()
    box.advance("1h")
    assert times(box.ran()) == ["04:30:00", "05:00:00"]
    assert [(each.reason, each.count) for each in box.passed("work")] == [("the tasklet was suspended", 4)]


@pytest.mark.parametrize(
    ("overlap", "starts"),
    [("skip", ["00:00:50", "00:01:20", "00:01:50"]), ("allow", ["00:00:50", "00:01:00", "00:01:25"])],
)
def test_runs_by_hand_and_scheduled_runs_take_turns(sandbox_of, overlap, starts):
    box = sandbox_of(plugin(f"@run_every(60, overlap={overlap!r})", "30s"))
    box.advance(50)
    box.submit("work")
    box.advance(35)
    box.submit("work")
    box.advance(30)
    assert times(box.ran()) == starts


def test_on_start_is_an_early_run_that_neither_moves_the_grid_nor_doubles_a_catch_up(sandbox_of):
    box = sandbox_of(plugin("@run_on_start\n@run_every('1h')"))
    box.restart(downtime="20m")
    box.advance("1h")
    box.restart(downtime="1h")
    assert times(box.ran()) == ["00:00:00", "00:20:00", "01:00:00", "02:20:00"]


def test_each_of_several_schedules_keeps_its_own_arguments_and_count(sandbox_of):
    box = sandbox_of(
        plugin(
            "@run_every('1h', times=2, kwargs={'n': 1})\n@run_at('2027-01-05 09:00', kwargs={'n': 2})\n"
            "@run_cron('0 18 * * *', working_day=-1, kwargs={'n': 3})"
        ),
        calendars={"default": {"holidays": ["2027-01-29"]}},
    )
    box.advance("90m")
    box.restart()
    box.advance_to("2027-02-01")
    assert [job.result() for job in box.ran()] == [1, 1, 2, 3]
    assert days(box.ran())[-1] == "2027-01-28"
