"""The clock readings that a cron line matches. Zones come in later, in one place for every kind of line."""

from bisect import bisect_left
from calendar import SATURDAY, SUNDAY, monthrange
from datetime import date, datetime, timedelta

from cronsim import CronSim, CronSimError
from cronsim.explain import ordinal

from ..model.errors import InvalidInput
from .calendars import SEARCH_YEARS
from .cron_fields import MovingDay, read_fields
from .zones import DAY, date_of, midnight_of

_NEVER = "it never fires, because no date matches it"


class Cron:
    def __init__(self, text: str) -> None:
        fields = read_fields(text)
        self._moving_day, self._years = fields.moving_day, fields.years
        try:
            self._sim = sim = CronSim(fields.line, datetime.min)
        except CronSimError:  # Each field is sound by now, so this is a day that its months lack.
            raise InvalidInput(_NEVER) from None
        self._clock = sorted(sim.hours), sorted(sim.minutes), sorted(sim.seconds)
        self.identity = repr((fields.line, fields.moving_day and tuple(fields.moving_day), fields.years))
        # As in Debian's cron, a line that names its times runs them once a day, whatever the clocks do.
        self.once_a_day = len(sim.hours) < 24 and "*" not in (sim.parts[1][0], sim.parts[2][0])
        if self._next_day(date(1970, 1, 1)) is None:
            raise InvalidInput(_NEVER)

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
            for month in sorted(self._sim.months):
                if (year, month) >= (since.year, since.month):
                    first = since.day if (year, month) == (since.year, since.month) else 1
                    for number in range(first, monthrange(year, month)[1] + 1):
                        if self._matches(day := date(year, month, number)):
                            return day
        return None

    def _matches(self, day: date) -> bool:
        if self._moving_day is None:
            return self._sim.match_day(day)
        combine = all if self._sim.day_and else any
        return combine((day.day == _falls_on(self._moving_day, day), self._sim.match_dow(day)))

    def words(self) -> str:
        words = self._sim.explain()
        if moving := self._moving_day:
            day = f"{ordinal(moving.number)} day" + (" before the last day" if moving.from_end else "")
            words = words.replace("last day", f"weekday nearest the {day}" if moving.nearest_weekday else day)
        if years := self._years:
            unbroken = len(years) == years[-1] - years[0] + 1 > 2
            words += f" in {years[0]} to {years[-1]}" if unbroken else f" in {', '.join(map(str, years))}"
        return words[0].lower() + words[1:]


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
