"""A schedule that has been checked, and can say when its next slot is."""

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from hashlib import sha256
from math import inf

import msgspec

from ..model.errors import InvalidInput, did_you_mean
from ..model.specs import check_numbers
from ..model.tasklets import ScheduleSpec
from .calendars import Calendar
from .cron import Cron
from .hours import ALL_DAY, Hours, read_window
from .timetable import shared_timetable
from .when import Stride, read_moment, read_when
from .words import describe
from .zones import find_zone, to_instant

_MONDAY_TO_FRIDAY = Calendar()


class Schedule:
    """Raises `InvalidInput` for one that is ambiguous or never fires. One that is merely over is sound."""

    def __init__(
        self, spec: ScheduleSpec, default_zone: str | None, calendars: Mapping[str, Calendar], now: float
    ) -> None:
        check_numbers(spec)
        when = read_when(spec.when)
        hours = _hours(spec, calendars)
        start = None if spec.start is None else read_moment(spec.start, "start")
        until = None if spec.until is None else read_moment(spec.until, "until", end_of_day=True)
        self.spec = spec
        self.zone = zone = find_zone(default_zone if spec.tz is None else spec.tz)
        self.zone_name: str = zone.key or "local"
        self.interval = when if isinstance(when, float) else None
        self.one_off = isinstance(when, datetime)
        self.timetable = shared_timetable(
            when, zone, hours, start and to_instant(zone, start), to_instant(zone, until) if until else inf
        )
        try:
            self.timetable.refuse_if_never(now)
        except InvalidInput as error:
            raise InvalidInput(f"schedule {spec.when[:100]!r}: {error}") from None
        # The default zone and the calendar's days are left out, so new settings keep the cursor.
        identity = (
            when.identity if isinstance(when, Cron) else when.text if isinstance(when, Stride) else when,
            *(spec.tz, hours and hours[:2], spec.calendar, start, until, spec.kwargs),
        )
        self.key = sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()[:20]

    def next_after(self, t: float, anchor: float) -> float | None:
        """The first slot strictly after `t`, for a schedule first seen at `anchor`."""
        return self.timetable.next_after(t, anchor)

    def first_slots(self, since: float, count: int) -> list[float]:
        """Those that it would have, were it first seen at `since`."""
        slots = [since]
        while len(slots) <= min(count, self.spec.times or count) and (
            slot := self.next_after(slots[-1], since)
        ):
            slots.append(slot)
        return slots[1:]

    @cached_property
    def words(self) -> str:
        return describe(self.spec, read_when(self.spec.when), self.zone_name)


def _hours(spec: ScheduleSpec, calendars: Mapping[str, Calendar]) -> Hours | None:
    if spec.between is None and spec.working_day is None and spec.calendar is None:
        return None
    known = {"default": _MONDAY_TO_FRIDAY, **calendars}
    name = "default" if spec.calendar is None else spec.calendar
    if name not in known:
        hint = did_you_mean(name, known) or "; add it under 'calendars' in tasklets.yaml"
        raise InvalidInput(f"unknown calendar {name[:100]!r}{hint}")
    window = ALL_DAY if spec.between is None else read_window(spec.between)
    return Hours(window, spec.working_day or ("any" if spec.calendar else None), known[name])
