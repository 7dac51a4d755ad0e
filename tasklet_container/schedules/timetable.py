"""Where slots fall. Schedules that differ only in what they do with a slot share one timetable."""

from datetime import datetime
from functools import lru_cache
from math import floor, gcd, inf, nextafter
from zoneinfo import ZoneInfo

from ..model.errors import InvalidInput
from .calendars import SEARCH_YEARS
from .cron import Cron
from .hours import Hours
from .when import Stride, When
from .zones import DAY, WallSearch, first_once, first_showing, to_instant, wall_at

_YEAR = 366 * DAY
_END_OF_TIME = 7000 * _YEAR  # Searches from here stay within the years that `datetime` has.
_MOST_LEAPS = 3000


class Timetable:
    def __init__(
        self, when: When, zone: ZoneInfo, hours: Hours | None, start: float | None, until: float
    ) -> None:
        self.when, self.zone, self.hours, self.start, self.until = when, zone, hours, start, until
        self.anchored = isinstance(when, float | Stride) and start is None
        self._plain_interval = when if isinstance(when, float) and hours is None else None

    def next_after(self, t: float, anchor: float) -> float | None:
        if self._plain_interval:
            slot: float | None = self._on_grid(t, anchor, self._plain_interval)
        else:
            if self.start is not None and t < self.start:
                t = nextafter(self.start, -inf)
            if isinstance(self.when, Cron):
                t = floor(t)
            slot = _remembered(self, t, anchor if self.anchored else 0.0) if t < self.until else None
        return slot if slot is not None and slot <= self.until else None

    def count(self, first: float, last: float) -> int | None:
        """How many slots lie from one to another, both included, where that needs no walk."""
        return round((last - first) / self._plain_interval) + 1 if self._plain_interval else None

    def refuse_if_never(self, now: float) -> None:
        """A timetable that is merely over is sound: it was loaded before, and will be again."""
        if self.start is not None and self.start > self.until:
            raise InvalidInput("it never fires, because until is before start")
        if self.anchored:
            self._refuse_if_left_to_chance()
        elif isinstance(self.when, datetime) or self.start is not None:
            if self.next_after(-DAY, now) is None:
                raise InvalidInput("it never fires, because its options rule out every slot")
        elif isinstance(self.when, Cron) and self.hours:
            year = self.when.first_year
            since = (year - 1970) * 365 * DAY - DAY if year else now - now % DAY
            if _remembered(self, since, 0.0) is None:
                raise InvalidInput("it never fires, because no slot is within its window and working days")

    def _refuse_if_left_to_chance(self) -> None:
        """The verdict must not depend on the anchor, or a schedule could load one day and fail the next."""
        if self.hours is None:
            return
        if self.hours.next_wall(0) is None:
            raise InvalidInput("it never fires, because no month has that many working days")
        when, window = self.when, self.hours.window
        if isinstance(when, Stride) and when.once_a_day and when.weekday is None:
            if not any(opens <= when.time < closes for opens, closes in window):
                raise InvalidInput("it never fires, because its time is outside its window")
            window = ((0, DAY),)
        period = when.period if isinstance(when, Stride) else when
        assert isinstance(period, int | float)
        millis = round(period * 1000)
        misses_window = gcd(millis, DAY * 1000) > 1000 * sum(closes - opens for opens, closes in window)
        same_weekday = millis % (7 * DAY * 1000) == 0 and self.hours.working_day is not None
        if misses_window or same_weekday:
            raise InvalidInput(
                f"whether it ever fires {'within its window' if misses_window else 'on a working day'} "
                "would depend on when it is first loaded; give it a start, or write a cron line"
            )

    def search(self, t: float, anchor: float) -> float | None:
        """Leaps from a slot to the next open hour and on to the next slot, until they agree."""
        give_up = _END_OF_TIME
        for _ in range(_MOST_LEAPS):
            slot = self._candidate(t, anchor) if t < give_up else None
            if slot is None or self.hours is None:
                return slot
            opening = first_showing(self.zone, self.hours.next_wall, floor(slot))
            if opening is None:
                return None
            if opening <= slot:
                return slot
            t, give_up = nextafter(opening, -inf), min(give_up, floor(slot) + SEARCH_YEARS * _YEAR)
        return None

    def _candidate(self, t: float, anchor: float) -> float | None:
        when = self.when
        if isinstance(when, Cron | Stride):
            walls = when.next_wall if isinstance(when, Cron) else self._strides(when, anchor)
            second = (first_once if when.once_a_day else first_showing)(self.zone, walls, floor(t) + 1)
            return None if second is None else float(second)
        if isinstance(when, datetime):
            instant = to_instant(self.zone, when)
            return instant if instant > t else None
        return self._on_grid(t, anchor, when)

    def _strides(self, stride: Stride, anchor: float) -> WallSearch:
        begins = anchor if self.start is None else self.start
        origin = stride.origin(wall_at(self.zone, begins), at_once=self.start is not None)
        return lambda wall: max(origin, wall + (origin - wall) % stride.period)

    def _on_grid(self, t: float, anchor: float, interval: float) -> float:
        """Each slot is one product from the origin, so rounding never adds up."""
        origin, lowest = (anchor, 1) if self.start is None else (self.start, 0)
        steps = max((t - origin) // interval, lowest)
        while (slot := origin + steps * interval) <= t:
            steps += 1
        return slot


shared_timetable = lru_cache(maxsize=4096)(Timetable)
_remembered = lru_cache(maxsize=2048)(Timetable.search)
