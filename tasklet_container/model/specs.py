"""Turns Python values into a plain `ScheduleSpec`. Decorators and the client import this: keep it light."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any

from .durations import to_seconds
from .encoding import decode_exactly, encode
from .errors import InvalidInput, did_you_mean
from .schedule_options import SCHEDULE_OPTIONS
from .tasklets import ScheduleSpec


def make_spec(when: str | float | timedelta | datetime, **options: Any) -> ScheduleSpec:
    """An option that is None is left at its default. What the text means is checked by `Schedule`."""
    plain = {}
    for name, value in options.items():
        if name not in SCHEDULE_OPTIONS:
            hint = did_you_mean(name, SCHEDULE_OPTIONS) or f"; there are {', '.join(SCHEDULE_OPTIONS)}"
            raise InvalidInput(f"unknown schedule option {name!r}{hint}")
        if value is not None:
            plain[name] = _read(name, value)
    if isinstance(when, datetime) and (zone := _zone(when.tzinfo)):
        plain.setdefault("tz", zone)
    spec = ScheduleSpec(_when(when), **plain)
    check_numbers(spec)
    return spec


def check_numbers(spec: ScheduleSpec) -> None:
    if spec.times is not None and spec.times < 1:
        raise InvalidInput(f"times must be 1 or more, got {spec.times}")
    if isinstance(spec.working_day, int) and not 1 <= abs(spec.working_day) <= 31:
        raise InvalidInput(f"working_day must be 'any', 1 to 31, or -1 to -31, got {spec.working_day}")


def _when(when: object) -> str:
    if isinstance(when, int | float | timedelta) and not isinstance(when, bool):
        return f"{to_seconds(when):.6f}".rstrip("0").rstrip(".") + "s"
    text = _moment(when)
    if text is None:
        raise InvalidInput(f"a schedule is an interval, a cron line or an instant, got {when!r:.100}")
    return text


def _text(value: object) -> str | None:
    return value.strip() if isinstance(value, str) else None


def _moment(value: object) -> str | None:
    if isinstance(value, datetime):
        return value.isoformat(" ")
    return value.isoformat() if isinstance(value, date) else _text(value)


def _zone(value: object) -> str | None:
    if isinstance(value, tzinfo):  # zoneinfo calls the name `key`, and pytz calls it `zone`.
        return "UTC" if value is UTC else _text(getattr(value, "key", None) or getattr(value, "zone", None))
    return _text(value)


def _whole(value: object) -> int | None:
    if isinstance(value, str) and re.fullmatch("[-+]?[0-9]{1,15}", value.strip()):
        return int(value)
    return value if isinstance(value, int) and not isinstance(value, bool) else None


def _kwargs(value: object) -> Any:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        return None
    return decode_exactly(encode(value, "kwargs"))


_READERS: dict[str, Callable[[object], Any]] = {
    "text": _text,
    "zone": _zone,
    "moment": _moment,
    "count": _whole,
    "working_day": lambda value: value if value == "any" else _whole(value),
    "arguments": _kwargs,
}


def _read(name: str, value: object) -> Any:
    option = SCHEDULE_OPTIONS[name]
    plain = (value if value in option.choices else None) if option.choices else _READERS[option.kind](value)
    if plain is None:
        raise InvalidInput(f"{name} must be {option.expected}, got {value!r:.100}")
    return plain
