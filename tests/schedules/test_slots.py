from datetime import date

import pytest

from tasklet_container.model.errors import InvalidInput
from tasklet_container.model.tasklets import ScheduleSpec
from tasklet_container.schedules.calendars import Calendar
from tasklet_container.schedules.schedule import Schedule
from tests.schedules.support import NOW, assert_slots, build, slots

BERLIN = "Europe/Berlin"

# fmt: off
CLOCK_CHANGES = {
    "a skipped time runs as the gap ends":
        ("30 2 * * *", BERLIN, "2027-03-26 12:00", "2027-03-27 01:30, 2027-03-28 01:00, 2027-03-29 00:30"),
    "so it does in Quartz form":
        ("0 30 2 * * ?", BERLIN, "2027-03-26 12:00", "2027-03-27 01:30, 2027-03-28 01:00, 2027-03-29 00:30"),
    "a repeated time runs once":
        ("30 2 * * *", BERLIN, "2027-10-29 12:00", "2027-10-30 00:30, 2027-10-31 00:30, 2027-11-01 01:30"),
    "even when asked inside the repeated hour":
        ("30 2 * * *", BERLIN, "2027-10-31 01:10", "2027-11-01 01:30"),
    "an hourly line runs in both repeated hours":
        ("30 * * * *", "Europe/Helsinki", "2027-10-30 23:00",
         "2027-10-30 23:30, 2027-10-31 00:30, 2027-10-31 01:30, 2027-10-31 02:30"),
    "midnight follows a 23-hour day":
        ("0 0 * * *", "America/Los_Angeles", "2027-03-13 12:00",
         "2027-03-14 08:00, 2027-03-15 07:00, 2027-03-16 07:00"),
    "a nickname is in the zone":
        ("@daily", BERLIN, "2027-01-04", "2027-01-04 23:00, 2027-01-05 23:00"),
    "a one-off in the gap runs as it ends":
        ("2027-03-28 02:30", BERLIN, "2027-01-04", "2027-03-28 01:00"),
    "a stride keeps its time of day":
        ("2d at 10:00", BERLIN, "2027-03-25 12:00", "2027-03-27 09:00, 2027-03-29 08:00"),
    "an interval keeps its length":
        ("1d", BERLIN, "2027-03-26 12:00", "2027-03-27 12:00, 2027-03-28 12:00"),
}
LINES = [
    ("0 0 * * 0", "2027-01-04", "2027-01-10, 2027-01-17"),
    ("0 0 * * 7", "2027-01-04", "2027-01-10, 2027-01-17"),
    ("0 0 * * sat-sun", "2027-01-04", "2027-01-09, 2027-01-10, 2027-01-16"),
    ("0 0 13 * 5", "2027-01-04", "2027-01-08, 2027-01-13, 2027-01-15, 2027-01-22"),
    ("0 0 */2 * 5", "2027-01-04", "2027-01-15, 2027-01-29"),
    ("0 0 29 feb *", "2096-03-01", "2104-02-29"),
    ("0 0 12 ? * 2#3", "2027-01-04", "2027-01-18 12:00, 2027-02-15 12:00"),
    ("0 0 0 ? * 1", "2027-01-04", "2027-01-10"),
    ("0 0 0 ? * L", "2027-01-04", "2027-01-09"),
    ("0 0 0 ? * 2/2", "2027-01-04", "2027-01-06, 2027-01-08, 2027-01-11"),
    ("0 0 0 ? * 6L", "2027-01-04", "2027-01-29, 2027-02-26"),
    ("0 0 0 * * FRI#2", "2027-01-04", "2027-01-08, 2027-02-12"),
    ("0 0 0 ? * SAT-MON", "2027-01-04", "2027-01-09, 2027-01-10, 2027-01-11, 2027-01-16"),
    ("0 0 9 15W * ?", "2027-04-20", "2027-05-14 09:00, 2027-06-15 09:00, 2027-07-15 09:00, 2027-08-16 09:00"),
    ("0 0 0 1W * ?", "2027-04-20", "2027-05-03"),
    ("0 0 0 31W * ?", "2027-01-04", "2027-01-29, 2027-03-31, 2027-05-31"),
    ("0 0 9 L-3 * ?", "2027-01-04", "2027-01-28 09:00, 2027-02-25 09:00, 2027-03-28 09:00"),
    ("0 0 0 L-1W * ?", "2027-01-04", "2027-01-29, 2027-02-26, 2027-03-30"),
    ("0 0 0 L * ?", "2027-01-04", "2027-01-31, 2027-02-28"),
    ("0 0 0 LW * ?", "2027-01-04", "2027-01-29, 2027-02-26"),
    ("10/25 * * * * ?", "2027-01-04", "2027-01-04 00:00:10, 2027-01-04 00:00:35, 2027-01-04 00:01:10"),
    ("1 hour 30 minutes 5 seconds", "2027-01-04", "2027-01-04 01:30:05"),
]
OPTIONS = [
    ("0 18 * * *", {"tz": "Europe/London", "working_day": "-1"},
     "2027-01-29 18:00, 2027-02-26 18:00, 2027-03-31 17:00, 2027-04-30 17:00"),
    ("1s", {"working_day": 3, "between": "08:00-08:00:02"},
     "2027-01-05 08:00, 2027-01-05 08:00:01, 2027-02-03 08:00"),
    ("0 */3 * * *", {"between": "21:00-06:00"}, "2027-01-04 03:00, 2027-01-04 21:00, 2027-01-05"),
    ("1h", {"between": "23:00-24:00"}, "2027-01-04 23:00, 2027-01-05 23:00"),
    ("1h", {"start": "2030-01-01 00:10"}, "2030-01-01 00:10, 2030-01-01 01:10"),
    ("1h", {"start": "2020-01-01 00:10"}, "2027-01-04 00:10"),
    ("@daily", {"start": date(2030, 1, 1)}, "2030-01-01, 2030-01-02"),
    ("3d at 10:00", {"start": "2027-02-01 11:00"}, "2027-02-02 10:00, 2027-02-05 10:00"),
]
ENDING = [
    ("0 0 0 1 1 ? 2028,2150", {}, "2028-01-01, 2150-01-01"),
    ("0 0 0 1 1 ? 2020", {"working_day": "any"}, ""),
    ("2027-03-01T09:00+02:00", {"tz": BERLIN}, "2027-03-01 07:00"),
    ("2020-03-01 09:00", {}, ""),
    ("0 12 * * *", {"until": "2027-01-05"}, "2027-01-04 12:00, 2027-01-05 12:00"),
    ("1h", {"until": "2027-01-04 02:00"}, "2027-01-04 01:00, 2027-01-04 02:00"),
    ("@daily", {"until": "2020-01-01", "working_day": 1}, ""),
]
REFUSED = [
    ("0 0 30 2 *", {}, "never fires"),
    ("0 0 0 29 2 ? 2027", {}, "never fires"),
    ("0 0 0 L-30 2 ?", {}, "never fires"),
    ("*/90 * * * *", {}, "beyond the minute field.*'90m'"),
    ("0 0 12 * * 2", {}, "Monday in Quartz and Tuesday in crontab"),
    ("0 0 12 1 * MON", {}, "ambiguous"),
    ("0 0 12 ? * 0", {}, "weekday must be 1 to 7"),
    ("0 12 * * ? *", {}, "starts with the seconds"),
    ("0 18 ? * MON-FRI *", {}, "starts with the seconds"),
    ("0 18 * * MON-FRI *", {}, "starts with the seconds"),
    ("0 18 1 * * 2028", {}, "starts with the seconds"),
    ("cron(0 18 ? * MON-FRI *)", {}, "only what is inside cron"),
    ("CRON_TZ=Asia/Tokyo 0 6 * * *", {}, "give it as the option tz"),
    ("TZ=Asia/Tokyo @daily", {}, "give it as the option tz"),
    ("30 2 * * * /bin/x", {}, "'/bin/x' is not a weekday; if it begins a command"),
    ("30 2 * * 1 root 7z a b.7z *", {}, "'root' .* a command"),
    ("30 2 * * * # nightly", {}, "'#' .* a comment"),
    ("@daily /bin/x", {}, "no command"),
    ("0 0 9 ? * MONDAY", {}, "weekday must be 1 to 7 or SUN to SAT"),
    ("0 15 10 2W,16 * ?", {}, "'2W' cannot be part of a list"),
    ("0 15 10 1,L-3 * ?", {}, "'L-3' cannot be part of a list"),
    ("0 22-2 * * *", {}, "runs backwards"),
    ("0 24 * * *", {}, "hour must be 0 to 23"),
    ("* * * *", {}, "4 fields"),
    ("0s", {}, "not a positive interval"),
    ("soon", {}, "write an interval"),
    ("@reboot", {}, "run_on_start"),
    ("@dayly", {}, "did you mean '@daily'"),
    ("2027-02-30 09:00", {}, "needs an instant"),
    ("2027-03-01+02:00", {}, "needs an instant"),
    ("1h", {"tz": "Europe/Berln"}, "did you mean 'Europe/Berlin'"),
    ("1h", {"between": "8-18"}, "two times of day"),
    ("1h", {"between": "08:00-08:00"}, "ambiguous"),
    ("1h", {"calendar": "defalt"}, "did you mean 'default'"),
    ("1h", {"working_day": 25}, "never fires"),
    ("1h", {"start": "2028-01-01", "until": "2027-06-01"}, "until is before start"),
    ("0 3 * * *", {"between": "08:00-18:00"}, "never fires"),
    ("2d at 03:00", {"between": "08:00-18:00"}, "never fires"),
    ("0 9 * * sat", {"working_day": "any"}, "never fires"),
    ("@yearly", {"start": "2027-02-01", "until": "2027-06-01"}, "never fires"),
    ("2027-01-09 09:00", {"working_day": "any"}, "never fires"),
    ("1d", {"between": "08:00-18:00"}, "depend on when it is first loaded"),
    ("1w", {"working_day": "any"}, "depend on when it is first loaded"),
]
WORDS = [
    ("86405.5s", {}, "every 1d5.5s"),
    ("30 2 * * *", {"tz": BERLIN, "missed": "skip"}, "at 02:30 every day (Europe/Berlin), never catching up"),
    ("0 0 9 15W * ? 2030", {}, "at 09:00 on the weekday nearest the 15th day of every month in 2030 (UTC)"),
    ("0 0 12 ? * 2#3", {}, "at 12:00 on the third Monday of the month (UTC)"),
    ("0 18 * * *", {"working_day": -1}, "at 18:00 every day (UTC), on the month's last working day"),
    ("0 18 * * *", {"working_day": 3}, "at 18:00 every day (UTC), on the month's third working day"),
    ("2027-03-01T09:00", {}, "once at 2027-03-01 09:00 (UTC)"),
    ("5m", {"between": "08:00-18:00", "working_day": -2, "times": 3, "kwargs": {"token": "hush"}},
     "every 5m (UTC), between 08:00 and 18:00, on the month's second to last working day, 3 times, "
     "passing token"),
]
# fmt: on


@pytest.mark.parametrize(("when", "tz", "since", "expected"), CLOCK_CHANGES.values(), ids=CLOCK_CHANGES)
def test_slots_are_right_when_the_clocks_change(when, tz, since, expected):
    assert_slots(build(when, tz=tz), since, expected)


@pytest.mark.parametrize(("when", "since", "expected"), LINES)
def test_a_line_means_what_its_dialect_says(when, since, expected):
    assert_slots(build(when), since, expected)


@pytest.mark.parametrize(("when", "options", "expected"), OPTIONS)
def test_options_narrow_the_slots(when, options, expected):
    assert_slots(build(when, **options), "2027-01-04", expected)


@pytest.mark.parametrize(("when", "options", "expected"), ENDING)
def test_a_schedule_that_is_over_has_no_next_slot(when, options, expected):
    assert_slots(build(when, **options), "2027-01-04", expected, then_ends=True)


@pytest.mark.parametrize(("when", "options", "reason"), REFUSED)
def test_what_is_ambiguous_or_never_fires_is_refused_with_the_reason(when, options, reason):
    with pytest.raises(InvalidInput, match=reason):
        build(when, **options)


@pytest.mark.parametrize(("when", "options", "words"), WORDS)
def test_a_schedule_reads_in_words(when, options, words):
    assert build(when, **options).words == words


def test_a_fractional_interval_does_not_drift():
    assert slots(build("100ms"), NOW, 36000)[-1] == NOW + 3600


def test_working_days_leave_out_the_weekend_and_both_kinds_of_holiday():
    bavaria = Calendar("de", "by", holidays=[date(2027, 1, 7)])
    schedule = build("@daily", {"default": bavaria}, working_day="any")
    assert_slots(schedule, "2027-01-04", "2027-01-05, 2027-01-08, 2027-01-11")
    schedule = build("@daily", {"gulf": Calendar(weekend=["Friday", "sat"])}, calendar="gulf")
    assert_slots(schedule, "2027-01-06", "2027-01-07, 2027-01-10")


@pytest.mark.parametrize(
    ("settings", "since", "expected"),
    [
        ({"country": "MAR"}, "2027-01-08", "2027-01-12"),  # The 11th is a holiday in Morocco.
        ({"country": "SA"}, "2027-01-06", "2027-01-07, 2027-01-10"),
        ({"country": "SA", "weekend": ["sat", "sun"]}, "2027-01-06", "2027-01-07, 2027-01-08, 2027-01-11"),
    ],
)
def test_a_country_brings_its_holidays_and_unless_one_is_given_its_weekend(settings, since, expected):
    assert_slots(build("@daily", {"default": Calendar(**settings)}, working_day="any"), since, expected)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"country": "XX"}, "no public holidays are known"),
        ({"country": "utils"}, "no public holidays are known"),
        ({"country": "DEC"}, "no public holidays are known"),
        ({"country": "DE", "subdivision": "QQ"}, "no subdivision 'QQ'"),
        ({"subdivision": "BY"}, "needs a country"),
        ({"weekend": ["caturday"]}, "not a day of the week"),
        ({"weekend": ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]}, "no working day"),
        ({"holidays": ["Christmas"]}, "is a date"),
    ],
)
def test_a_bad_calendar_is_refused(settings, reason):
    with pytest.raises(InvalidInput, match=reason):
        Calendar(**settings)


def test_the_key_follows_the_slots_and_arguments_but_not_the_policies():
    assert build("60s").key == build("1m", missed="all", overlap="allow", times=3).key
    assert build("@daily").key == build("0  0 * * *").key
    assert build("1m", kwargs={"a": 1, "b": 2}).key == build("1m", kwargs={"b": 2, "a": 1}).key
    options = {
        "tz": BERLIN,
        "between": "08:00-18:00",
        "working_day": "any",
        "calendar": "default",
        "start": "2028-01-01",
        "until": "2028-01-01",
        "kwargs": {"a": 1},
    }
    schedules = [build("1m"), build("2m"), *(build("1m", **{name: options[name]}) for name in options)]
    assert len({schedule.key for schedule in schedules}) == len(schedules)


def test_the_zone_is_the_schedules_then_the_containers_then_the_machines():
    from tzlocal import get_localzone

    assert Schedule(ScheduleSpec("1m", tz="Asia/Tokyo"), BERLIN, {}, NOW).zone_name == "Asia/Tokyo"
    assert Schedule(ScheduleSpec("1m"), BERLIN, {}, NOW).zone_name == BERLIN
    assert Schedule(ScheduleSpec("1m"), None, {}, NOW).zone is get_localzone()
