"""The hours in which a schedule may fire: its daily window, on its working days."""

import re
from typing import NamedTuple

from ..model.errors import InvalidInput
from .calendars import Calendar, WorkingDay
from .zones import DAY, date_of, midnight_of

_TIME = r"\s*([01]?[0-9]|2[0-4]):([0-5][0-9])(?::([0-5][0-9]))?\s*"

# Spans of the day in seconds, in order. Each includes its start and not its end.
Window = tuple[tuple[int, int], ...]
ALL_DAY: Window = ((0, DAY),)


def read_window(text: str) -> Window:
    if match := re.fullmatch(f"{_TIME}-{_TIME}", text):
        parts = [int(part or 0) for part in match.groups()]
        opens, closes = (parts[i] * 3600 + parts[i + 1] * 60 + parts[i + 2] for i in (0, 3))
        if opens == closes:
            raise InvalidInput(f"between={text!r} is ambiguous: it could be no time or all day")
        if opens < DAY and closes <= DAY:
            return ((opens, closes),) if opens < closes else ((0, closes), (opens, DAY))
    raise InvalidInput(f"between must be two times of day such as '08:00-18:00', got {text[:100]!r}")


class Hours(NamedTuple):
    window: Window
    working_day: WorkingDay | None
    calendar: Calendar

    def next_wall(self, wall: int) -> int | None:
        """The first reading within these hours, at or after `wall`."""
        while True:
            if self.working_day is not None:
                day = self.calendar.next_working_day(date_of(wall), self.working_day)
                if day is None:
                    return None
                wall = max(wall, midnight_of(day))
            time = wall % DAY
            for opens, closes in self.window:
                if max(opens, time) < closes:
                    return wall + max(opens - time, 0)
            wall += DAY - time
