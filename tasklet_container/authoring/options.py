"""The decorators' options, and the checks that they pass at decoration."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict

from ..model.durations import Duration, to_bytes, to_rate, to_seconds
from ..model.errors import InvalidInput, did_you_mean
from ..model.policy import full_name
from ..model.tasklets import PRIORITIES, ScheduleOptions


class TaskletOptions(TypedDict, total=False):
    name: str | None
    pool: str | None
    priority: int
    retries: int
    backoff: Duration
    retry_on: type[BaseException] | Sequence[type[BaseException]] | None
    concurrency: int | None
    rate: str | None
    rate_group: str | None
    lock: str | None
    at_most_once: bool
    expect_success: Duration | None
    isolated: bool
    max_memory: int | str | None


class ServiceOptions(TypedDict, total=False):
    everywhere: bool


class QueueOptions(TypedDict, total=False):
    topic: str | None


class TriggerOptions(TypedDict, total=False):
    sync: bool


class DurationKeywords(TypedDict, total=False):
    milliseconds: float
    seconds: float
    minutes: float
    hours: float
    days: float
    weeks: float


class HangOptions(DurationKeywords, total=False):
    grace: Duration
    without_progress: bool
    warn_only: bool


class IntervalOptions(ScheduleOptions, DurationKeywords, total=False):
    pass


def read_options(decorator: str, given: Mapping[str, Any], allowed: type) -> dict[str, Any]:
    """The options in the form that descriptions hold. None stands for the default."""
    options = {}
    for key, value in given.items():
        if key not in allowed.__annotations__:
            hint = (
                did_you_mean(key, allowed.__annotations__)
                or f"; it takes {', '.join(allowed.__annotations__)}"
            )
            raise InvalidInput(f"@{decorator} has no option {key!r}{hint}")
        if value is not None:
            options[key] = read_option(decorator, key, value) if key in _READERS else value
    return options


def read_option(decorator: str, key: str, value: object) -> Any:
    if callable(value) and key != "retry_on":
        raise InvalidInput(f"@{decorator} needs its {key}: write @{decorator}(...)")
    try:
        return _READERS[key](value)
    except InvalidInput as error:
        raise InvalidInput(f"@{decorator}: bad {key}: {error}") from None


def take_duration(decorator: str, duration: object, options: dict[str, Any]) -> float:
    """The seconds given by position or as keywords, which are taken out of `options`."""
    units = {unit: options.pop(unit) for unit in DurationKeywords.__annotations__ if unit in options}
    if bool(units) == (duration is not None):
        raise InvalidInput(f"@{decorator} takes one duration, such as @{decorator}('90s') or (minutes=5)")
    if units:
        duration = sum(count * timedelta(**{unit: 1}).total_seconds() for unit, count in units.items())
    seconds: float = read_option(decorator, "duration", duration)
    if seconds < 0.001:
        raise InvalidInput(f"@{decorator} needs a duration of 1ms or more")
    return seconds


def _reader(expected: str, accepts: Callable[[Any], object]) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if not accepts(value):
            raise InvalidInput(f"expected {expected}, got {value!r}")
        return value

    return read


def _whole(span: range) -> Callable[[Any], Any]:
    return _reader(f"a whole number from {span[0]} to {span[-1]}", lambda n: type(n) is int and n in span)


def _text(expected: str, pattern: str) -> Callable[[Any], Any]:
    return _reader(expected, lambda t: isinstance(t, str) and t.isprintable() and re.fullmatch(pattern, t))


def _exception_names(value: Any) -> tuple[str, ...]:
    classes = value if isinstance(value, tuple | list) else [value]
    if not classes or not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
        raise InvalidInput(f"expected exception classes, such as (OSError, KeyError), got {value!r}")
    return tuple(map(full_name, classes))


_flag = _reader("True or False", lambda value: isinstance(value, bool))
_count = _reader("a number, zero or more", lambda n: type(n) in (int, float) and 0 <= n < 1e15)
_label = _text("text of 1 to 200 characters", r".{1,200}")
_word = _text("letters, digits, '_' and '-'", r"\w[\w-]{0,199}")

_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(
        ("at_most_once", "isolated", "everywhere", "sync", "without_progress", "warn_only"), _flag
    ),
    **dict.fromkeys(("duration", "backoff", "grace"), to_seconds),
    **dict.fromkeys(("lock", "queue", "topic"), _label),
    **dict.fromkeys(("name", "pool", "rate_group"), _word),
    **dict.fromkeys(DurationKeywords.__annotations__, _count),
    "expect_success": lambda value: _reader("a duration above zero", bool)(to_seconds(value)),
    "priority": _whole(PRIORITIES),
    "retries": _whole(range(1_000_001)),
    "concurrency": _whole(range(1, 1_000_001)),
    "retry_on": _exception_names,
    "rate": to_rate,
    "max_memory": to_bytes,
    "id": _text("letters, digits, '_', '.' and '-'", r"\w[\w.-]{0,199}"),
    "event": _text("one event's name, with no wildcard", r"[^*]{1,200}"),
    "pattern": _text("a file pattern such as 'inbox/*.pdf'", r".{0,4000}[^/]"),
    "schedule": _text("text", r".{1,1000}"),
}
