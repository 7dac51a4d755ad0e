"""Which days are working days."""

from calendar import monthrange
from collections.abc import Sequence
from datetime import date
from typing import Literal

from ..model.errors import InvalidInput
from ..model.regions import WEEKDAYS, public_calendar

# Any date falls on each weekday within 40 years, even across a century that skips its leap day.
SEARCH_YEARS = 41

WorkingDay = int | Literal["any"]


class Calendar:
    """Every day but the weekend, a country's public holidays and the extra `holidays`.

    Unless one is given, the weekend is the country's, or else Saturday and Sunday.
    """

    def __init__(
        self,
        country: str | None = None,
        subdivision: str | None = None,
        weekend: Sequence[str] | None = None,
        holidays: Sequence[date] = (),
    ) -> None:
        self._has_own_weekend = weekend is not None
        self._weekend = {_weekday(name) for name in (("sat", "sun") if weekend is None else weekend)}
        if len(self._weekend) == len(WEEKDAYS):
            raise InvalidInput("a weekend of all seven days leaves no working day")
        for day in holidays:
            if type(day) is not date:
                raise InvalidInput(f"a holiday is a date such as 2027-12-24, got {day!r}")
        if subdivision and not country:
            raise InvalidInput(f"subdivision {subdivision!r} needs a country")
        self._extra = frozenset(holidays)
        self._public = public_calendar(country, subdivision) if country else None
        self._months: dict[tuple[int, int], list[date]] = {}

    def next_working_day(self, since: date, which: WorkingDay) -> date | None:
        """The first from `since` on. A number picks one of each month's, from the end if it is negative."""
        first = since.year * 12 + since.month - 1
        for months in range(first, first + SEARCH_YEARS * 12):
            days = self._working_days(months // 12, months % 12 + 1)
            if which != "any":
                days = [days[which - 1 if which > 0 else which]] if abs(which) <= len(days) else []
            for day in days:
                if day >= since:
                    return day
        return None

    def _working_days(self, year: int, month: int) -> list[date]:
        if (year, month) not in self._months:
            days = (date(year, month, day + 1) for day in range(monthrange(year, month)[1]))
            self._months[year, month] = list(filter(self._is_working_day, days))
        return self._months[year, month]

    def _is_working_day(self, day: date) -> bool:
        if day in self._extra:
            return False
        if self._public is None:
            return day.weekday() not in self._weekend
        if self._has_own_weekend:
            return day.weekday() not in self._weekend and day not in self._public
        return self._public.is_working_day(day)


def _weekday(name: str) -> int:
    for number, weekday in enumerate(WEEKDAYS):
        if str(name).lower() in (weekday, weekday[:3]):
            return number
    raise InvalidInput(f"{name!r} is not a day of the week; write one like 'sat' or 'sunday'")
