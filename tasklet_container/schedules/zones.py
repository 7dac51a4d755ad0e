"""Between instants and what a zone's clocks show.

A *wall* time is a clock's reading, counted in seconds from 1970-01-01 00:00 as if every day had 24 hours.
"""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from math import floor, inf
from zoneinfo import ZoneInfo, available_timezones

from ..model.errors import InvalidInput, did_you_mean

DAY = 86400
_EPOCH = datetime(1970, 1, 1)
_EPOCH_DAY = _EPOCH.toordinal()

# Gives the first wanted wall time at or after the one passed.
WallSearch = Callable[[int], int | None]


@lru_cache(maxsize=1024)
def find_zone(name: str | None) -> ZoneInfo:
    """None is the machine's zone."""
    if name is None:
        return _machine_zone()
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError, TypeError, ImportError):
        hint = did_you_mean(name[:60], _zone_names()) or "; write one like 'Europe/Berlin' or 'UTC'"
        raise InvalidInput(f"unknown time zone {name[:60]!r}{hint}") from None


_zone_names = cache(available_timezones)


def _machine_zone() -> ZoneInfo:
    from tzlocal import get_localzone

    try:
        return get_localzone()
    except (LookupError, ValueError, OSError) as error:
        raise InvalidInput(
            f"cannot tell this machine's time zone ({error}); set 'timezone' in tasklets.yaml"
        ) from None


def date_of(wall: int) -> date:
    return date.fromordinal(wall // DAY + _EPOCH_DAY)


def midnight_of(day: date) -> int:
    return (day.toordinal() - _EPOCH_DAY) * DAY


def offset_at(zone: ZoneInfo, instant: float) -> int:
    return int((datetime.fromtimestamp(instant, zone).utcoffset() or timedelta()).total_seconds())


def wall_at(zone: ZoneInfo, instant: float) -> int:
    second = floor(instant)
    return second + offset_at(zone, second)


def instant_of(zone: ZoneInfo, wall: int) -> int:
    """A reading that comes twice counts the first time; one that the clocks jump over, as they land."""
    instant = int((_EPOCH + timedelta(seconds=wall)).replace(tzinfo=zone).timestamp())
    jump = wall_at(zone, instant) - wall
    return _change_between(zone, instant - jump, instant) if jump else instant


def to_instant(zone: ZoneInfo, moment: datetime) -> float:
    """A moment without an offset is read on the zone's clocks."""
    if moment.tzinfo:
        return moment.timestamp()
    wall = int(moment.replace(microsecond=0, tzinfo=UTC).timestamp())
    return instant_of(zone, wall) + moment.microsecond / 1e6


def first_once(zone: ZoneInfo, search: WallSearch, since: int) -> int | None:
    """The first instant from `since` on, where each wanted reading counts exactly once."""
    wall: int | None = wall_at(zone, since - 1)
    while wall is not None and (wall := search(wall + 1)) is not None:
        if (instant := instant_of(zone, wall)) >= since:
            return instant
    return None


def first_showing(zone: ZoneInfo, search: WallSearch, since: int) -> int | None:
    """The first instant from `since` on at which the clocks really show a wanted reading."""
    while True:
        offset = offset_at(zone, since)
        wall = search(since + offset)
        found = inf if wall is None else wall - offset
        # No zone changes twice in a day, or by more than a day, so only a change near either end matters.
        checked = int(min(found, since + DAY))
        if offset_at(zone, checked) != offset:
            since = _change_between(zone, since, checked)
        elif wall is None:
            return None
        elif checked == found:
            return checked
        else:
            since = max(checked, wall - offset - 2 * DAY)


def _change_between(zone: ZoneInfo, before: int, after: int) -> int:
    """The first second with the new offset."""
    old = offset_at(zone, before)
    while after - before > 1:
        middle = (before + after) // 2
        before, after = (middle, after) if offset_at(zone, middle) == old else (before, middle)
    return after
