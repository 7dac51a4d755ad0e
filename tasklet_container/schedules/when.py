"""Reads the `when` of a schedule: an interval, a stride, a cron line or an instant."""

import re
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from ..model.durations import to_seconds
from ..model.errors import InvalidInput
from ..model.regions import WEEKDAYS
from .cron import Cron
from .zones import DAY, date_of

SHORTEST_INTERVAL = 0.001
_LONGEST_TEXT = 1000
_INSTANT = re.compile("[0-9]{4}-[0-9W]|[0-9]{8}T")
_DATE_THEN_TIME = re.compile("[-0-9W]{7,10}(?:[ Tt][-+:.,0-9Z ]+)?")
_STRIDE = re.compile("([1-9][0-9]{0,3}) ?(d|h|m)(?:ays?|ours?|in|inutes?)? at (.*)")
_STRIDE_TIMES = {
    "d": (DAY, "([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?", "10:00"),
    "h": (3600, "():([0-5][0-9])(?::([0-5][0-9]))?", ":30"),
    "m": (60, "()():([0-5][0-9])", ":30"),
}


class Stride(NamedTuple):
    """Steps along the wall clock, as `2d at 10:00` does. A cron line cannot count across months."""

    text: str
    period: int
    unit: int
    time: int = 0
    weekday: int | None = None

    @property
    def once_a_day(self) -> bool:
        return self.period % DAY == 0 and self.unit not in (60, 3600)

    def origin(self, wall: int, at_once: bool) -> int:
        """The first reading, for a schedule that begins at `wall`."""
        if self.weekday is not None:
            return wall + (self.weekday - date_of(wall).weekday()) % 7 * DAY
        aligned = wall - wall % self.unit + self.time
        return aligned + (self.period if not at_once else self.unit if aligned < wall else 0)


When = float | Stride | Cron | datetime


@lru_cache(maxsize=4096)
def read_when(text: str) -> When:
    if len(text) > _LONGEST_TEXT:
        raise InvalidInput(f"a schedule may have {_LONGEST_TEXT} characters, and this has {len(text)}")
    plain = " ".join(text.split())
    if looks_like_an_instant(plain):
        return read_moment(plain, "a one-off schedule")
    try:
        return _read_repeating(re.sub("^@?every ", "", plain.lower()))
    except InvalidInput as error:
        raise InvalidInput(f"schedule {plain[:100]!r}: {error}") from None


def looks_like_an_instant(text: str) -> bool:
    return bool(_INSTANT.match(text.lstrip()))


def _read_repeating(text: str) -> float | Stride | Cron:
    if match := _STRIDE.fullmatch(text):
        return _read_stride(int(match[1]), match[2], match[3])
    if text.startswith("1w on ") and text[6:] in WEEKDAYS:
        return Stride(text, 7 * DAY, DAY, weekday=WEEKDAYS.index(text[6:]))
    try:
        interval = to_seconds(text)
    except InvalidInput:
        if re.search("^@|[*?]|tz=", text) or text.count(" ") >= 4:
            return Cron(text)
        raise InvalidInput(
            "write an interval such as '5m' (up to 100 years), a cron line such as '30 2 * * *', "
            "or an instant such as '2027-03-01 09:00'"
        ) from None
    if interval < SHORTEST_INTERVAL:
        raise InvalidInput("it is not a positive interval; the shortest is 1ms")
    return round(interval, 6)


def _read_stride(count: int, letter: str, time: str) -> Stride:
    unit, pattern, example = _STRIDE_TIMES[letter]
    match = re.fullmatch(pattern, time)
    if not match:
        raise InvalidInput(f"write the time like this: '{count}{letter} at {example}'")
    hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return Stride(f"{count}{letter} at {time}", count * unit, unit, hours * 3600 + minutes * 60 + seconds)


def read_moment(text: str, what: str, end_of_day: bool = False) -> datetime:
    """Read ISO 8601. A date alone is that day's first moment, or with `end_of_day` its last."""
    text = text.strip()
    try:
        # `fromisoformat` takes any character as the separator, and would read 2027-03-01+02:00 as 02:00.
        moment = datetime.fromisoformat(text if _DATE_THEN_TIME.fullmatch(text) else "")
    except ValueError:
        raise InvalidInput(
            f"{what} needs an instant such as '2027-03-01 09:00', got {text[:100]!r}"
        ) from None
    if not 1970 <= moment.year < 3000:
        raise InvalidInput(f"{what} must be in the years 1970 to 2999, got {text[:100]!r}")
    date_alone = len(text) <= len("2027-03-01")
    return moment + timedelta(days=1, microseconds=-1) if end_of_day and date_alone else moment
