"""The clock readings that a cron line matches. Zones come in later, in one place for every kind of line."""

from bisect import bisect_left
from calendar import SATURDAY, SUNDAY, monthrange
from datetime import date, datetime, timedelta

from cronsim import CronSim

from ..model.errors import InvalidInput
from .calendars import SEARCH_YEARS
from .cron_fields import MovingDay, matches_of, read_fields
from .zones import DAY, date_of, midnight_of

_ORDINAL_WORDS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


class Cron:
    def __init__(self, text: str) -> None:
        fields = read_fields(text)
        self._line, self._moving_day, self._years = fields
        self._wanted = wanted = matches_of(fields)
        self._clock = wanted.hours, wanted.minutes, wanted.seconds
        self.identity = repr((fields.line, fields.moving_day and tuple(fields.moving_day), fields.years))
        # As in Debian's cron, a line that names its times runs them once a day, whatever the clocks do.
        _, minute, hour, *_ = fields.line.split()
        self.once_a_day = len(wanted.hours) < 24 and "*" not in (minute[0], hour[0])
        if self._next_day(date(1970, 1, 1)) is None:
            raise InvalidInput("it never fires, because no date matches it")

    @property
    def first_year(self) -> int | None:
        return self._years[0] if self._years else None

    def next_wall(self, wall: int) -> int | None:
        """The first matching reading at or after `wall`."""
        today = date_of(wall)
        time = self.next_time(wall % DAY)
        day = self._next_day(today + timedelta(days=time is None))
        if day is None:
            return None
        return midnight_of(day) + ((time if day == today else self.next_time(0)) or 0)

    def next_time(self, since: int) -> int | None:
        """The first matching second of the day, from `since` on."""
        hours, minutes, seconds = self._clock
        for hour in hours[bisect_left(hours, since // 3600) :]:
            for minute in minutes[bisect_left(minutes, since // 60 - hour * 60) :]:
                start = hour * 3600 + minute * 60
                if (index := bisect_left(seconds, since - start)) < len(seconds):
                    return start + seconds[index]
        return None

    def _next_day(self, since: date) -> date | None:
        for year in self._years or range(since.year, since.year + SEARCH_YEARS):
            for month in self._wanted.months:
                if (year, month) >= (since.year, since.month):
                    first = since.day if (year, month) == (since.year, since.month) else 1
                    for number in range(first, monthrange(year, month)[1] + 1):
                        if self._matches(day := date(year, month, number)):
                            return day
        return None

    def _matches(self, day: date) -> bool:
        wanted = self._wanted
        by_day = day.day in wanted.days or any(day.day == _falls_on(each, day) for each in wanted.moving_days)
        if by_day != wanted.needs_both:  # Then the weekday cannot change the answer.
            return by_day
        weekday = day.isoweekday() % 7
        return (
            (weekday, "") in wanted.weekdays
            or (weekday, f"#{(day.day + 6) // 7}") in wanted.weekdays
            or ((weekday, "L") in wanted.weekdays and (day + timedelta(weeks=1)).month != day.month)
        )

    def words(self) -> str:
        words = CronSim(self._line, datetime.min).explain()
        if moving := self._moving_day:
            day = f"{ordinal(moving.number)} day" + (" before the last day" if moving.from_end else "")
            words = words.replace("last day", f"weekday nearest the {day}" if moving.nearest_weekday else day)
        if years := self._years:
            unbroken = len(years) == years[-1] - years[0] + 1 > 2
            words += f" in {years[0]} to {years[-1]}" if unbroken else f" in {', '.join(map(str, years))}"
        return words[0].lower() + words[1:]


def ordinal(number: int) -> str:
    if number <= len(_ORDINAL_WORDS):
        return _ORDINAL_WORDS[number - 1]
    return f"{number}{'th' if 10 < number < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def _falls_on(moving: MovingDay, month: date) -> int | None:
    """The nearest weekday is never in another month."""
    first_weekday, length = monthrange(month.year, month.month)
    number = length - moving.number if moving.from_end else moving.number
    if not 1 <= number <= length:
        return None
    weekday = (first_weekday + number - 1) % 7
    if moving.nearest_weekday and weekday == SATURDAY:
        return number - 1 if number > 1 else number + 2
    if moving.nearest_weekday and weekday == SUNDAY:
        return number + 1 if number < length else number - 2
    return number
