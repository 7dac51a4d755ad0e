"""Checks a crontab or Quartz line, and rewrites it in one dialect."""

import re
from typing import NamedTuple

from ..model.errors import InvalidInput, did_you_mean

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_VALUE = "[0-9]{1,4}|[A-Z]{3}"
_TERM = re.compile(rf"(?:\*|({_VALUE})(?:-({_VALUE}))?)(?:/([0-9]{{1,9}}))?")
_NTH_WEEKDAY = re.compile(f"({_VALUE})(L|#[1-5])")
_MOVING_DAY = re.compile("(?:L-([0-9]{1,2})|([0-9]{1,2})(?=W))(W?)")
_STARTS_LIKE_A_WEEKDAY = re.compile(
    "([0-9]+|[*?L]|(SUN|MON|TUE|WED|THU|FRI|SAT)([A-Z]*DAY)?)L?($|[-,/#])", re.IGNORECASE
)


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()
    unit: str = ""


_SECOND = _Field("second", 0, 59, unit="s")
_MINUTE = _Field("minute", 0, 59, unit="m")
_HOUR = _Field("hour", 0, 23, unit="h")
_DAY = _Field("day of the month", 1, 31, unit="d")
_MONTH = _Field(
    "month", 1, 12, ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
)  # fmt: skip
_WEEKDAY = _Field("weekday", 0, 7, ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"))
_QUARTZ_WEEKDAY = _WEEKDAY._replace(low=1)
_YEAR = _Field("year", 1970, 2199)


class MovingDay(NamedTuple):
    """A day of the month such as `15W`, `L-3` or `L-3W`. `L` and `LW` are 0 days from the end."""

    number: int
    from_end: bool
    nearest_weekday: bool


class Fields(NamedTuple):
    #: Six fields, seconds first, and Sunday is 0. With a `moving_day`, the day field is `L`.
    line: str
    moving_day: MovingDay | None
    years: tuple[int, ...] | None


class Matches(NamedTuple):
    """All that a line's fields stand for."""

    seconds: list[int]
    minutes: list[int]
    hours: list[int]
    days: list[int]
    moving_days: list[MovingDay]
    months: list[int]
    #: Each weekday, where Sunday is 0, with which of the month's it is: "" for all, "L", or "#1" to "#5".
    weekdays: set[tuple[int, str]]
    #: As in Debian's cron, a day and a weekday must both match only if one of them starts with a star.
    needs_both: bool


def read_fields(text: str) -> Fields:
    _refuse_more_than_a_schedule(text.split())
    parts = (_nickname(text) if text.startswith("@") else text).upper().split()
    if not 5 <= len(parts) <= 7:
        raise InvalidInput(
            f"it has {len(parts)} fields; crontab has five (minute hour day month weekday, with no command), "
            "and Quartz six or seven (seconds first, year last)"
        )
    quartz = len(parts) > 5
    second, minute, hour, day, month, weekday, year = [*parts, "*"][:7] if quartz else ["0", *parts, "*"]
    if quartz:
        _refuse_missing_seconds(hour, month, weekday)
        _refuse_ambiguity(day, weekday)
    day, weekday = ("*" if part == "?" else part for part in (day, weekday))
    moving_day = _moving_day(day)
    line = (
        _rewrite(second, _SECOND, quartz),
        _rewrite(minute, _MINUTE, quartz),
        _rewrite(hour, _HOUR, quartz),
        "L" if moving_day else _rewrite(day, _DAY, quartz),
        _rewrite(month, _MONTH, quartz),
        _rewrite(weekday, _QUARTZ_WEEKDAY if quartz else _WEEKDAY, quartz),
    )
    return Fields(" ".join(line), moving_day, None if year == "*" else _years(year))


def matches_of(fields: Fields) -> Matches:
    second, minute, hour, day, month, weekday = fields.line.split()
    days = day.split(",")
    from_end = [MovingDay(0, True, term == "LW") for term in days if term.startswith("L")]
    weekdays = set()
    for term in weekday.split(","):
        nth = _NTH_WEEKDAY.fullmatch(term)
        numbers, which = (nth[1], nth[2]) if nth else (term, "")
        weekdays |= {(number % 7, which) for number in _listed([numbers], _WEEKDAY)}
    return Matches(
        _listed(second.split(","), _SECOND),
        _listed(minute.split(","), _MINUTE),
        _listed(hour.split(","), _HOUR),
        _listed([term for term in days if not term.startswith("L")], _DAY),
        [fields.moving_day] if fields.moving_day else from_end,
        _listed(month.split(","), _MONTH),
        weekdays,
        day.startswith("*") or weekday.startswith("*"),
    )


def _refuse_more_than_a_schedule(words: list[str]) -> None:
    """People paste whole lines from a crontab, and from other schedulers."""
    if re.match("(cron_)?tz=", words[0]):
        raise InvalidInput("a time zone is not part of a cron line here; give it as the option tz")
    if words[0].startswith("cron("):
        raise InvalidInput("write only what is inside cron(...), with '0 ' in front for the seconds")
    if words[0].startswith("@") and words[1:]:
        raise InvalidInput(f"leave out what follows {words[0][:40]}: a schedule has no command or comment")
    if words[5:] and not _STARTS_LIKE_A_WEEKDAY.match(words[5]):
        raise InvalidInput(
            f"{words[5][:40]!r} is not a weekday; if it begins a command or a comment, leave that out"
        )


def _nickname(text: str) -> str:
    name = text.lower()
    if name == "@reboot":
        raise InvalidInput("use @run_on_start to run a tasklet at start-up")
    if name not in _NICKNAMES:
        hint = did_you_mean(name, _NICKNAMES) or f"; there are {', '.join(_NICKNAMES)}"
        raise InvalidInput(f"unknown nickname{hint}")
    return _NICKNAMES[name]


def _refuse_missing_seconds(hour: str, month: str, weekday: str) -> None:
    """Amazon's six fields are crontab's five and a year, so each is met here one place early."""
    if "?" in (hour, month) or month[:3] in _WEEKDAY.names or re.match("[0-9]{4}", weekday):
        raise InvalidInput("six fields are Quartz, which starts with the seconds: put '0 ' in front")


def _refuse_ambiguity(day: str, weekday: str) -> None:
    if day == weekday == "?":
        raise InvalidInput("only one of the day of the month and the weekday may be '?'")
    if day != "?" and re.search("(?<!#)[0-9]", weekday):
        raise InvalidInput(
            "a weekday number is ambiguous here: 2 is Monday in Quartz and Tuesday in crontab. "
            "Write a name such as MON, or put '?' as the day of the month for Quartz's numbers"
        )
    if not {day, weekday} & {"*", "?"}:
        raise InvalidInput(
            "it is ambiguous whether the day of the month and the weekday must both match: make one '?'"
        )


def _moving_day(text: str) -> MovingDay | None:
    match = _MOVING_DAY.fullmatch(text)
    if not match:
        return None
    field = _Field("number of days before the last", 1, 30) if match[1] else _DAY
    return MovingDay(_number(match[1] or match[2], field), bool(match[1]), bool(match[3]))


def _years(text: str) -> tuple[int, ...]:
    return tuple(_listed(text.split(","), _YEAR))


def _listed(terms: list[str], field: _Field) -> list[int]:
    return sorted({value for term in terms for value in _values(term, field, wraps=False)})


def _rewrite(text: str, field: _Field, quartz: bool) -> str:
    return ",".join(_rewrite_term(term, field, quartz) for term in text.split(","))


def _rewrite_term(term: str, field: _Field, quartz: bool) -> str:
    shift = 1 if field is _QUARTZ_WEEKDAY else 0
    if field is _DAY and term in ("L", "LW"):
        return term
    if field is _DAY and _MOVING_DAY.fullmatch(term):
        raise InvalidInput(f"{term!r} cannot be part of a list; give it a schedule of its own")
    if field is _QUARTZ_WEEKDAY and term == "L":
        return "6"
    if field.name == "weekday" and (nth := _NTH_WEEKDAY.fullmatch(term)):
        return f"{_number(nth[1], field) - shift}{nth[2]}"
    values = [value - shift for value in _values(term, field, wraps=quartz)]
    # A leading star is kept, because it decides how days combine and what happens when the clocks change.
    if term.startswith("*"):
        return term
    if term.startswith("0/") and field in (_SECOND, _MINUTE, _HOUR):
        return "*" + term[1:]
    if len(values) < 3 or values != sorted(values):
        return ",".join(map(str, values))
    step = values[1] - values[0]
    return f"{values[0]}-{values[-1]}" + (f"/{step}" if step > 1 else "")


def _values(term: str, field: _Field, wraps: bool) -> list[int]:
    match = _TERM.fullmatch(term)
    if not match:
        raise _not_a_value(term, field)
    step = int(match[3] or 1)
    if not step:
        raise InvalidInput(f"the step in {term!r} must be 1 or more")
    if step > field.high - field.low + 1:
        hint = f"; for that interval, write '{step}{field.unit}'" if field.unit else ""
        raise InvalidInput(f"the step in {term!r} goes beyond the {field.name} field{hint}")
    first = _number(match[1], field) if match[1] else field.low
    last = _number(match[2], field) if match[2] else first if match[1] and not match[3] else field.high
    if field is _WEEKDAY and last == 0 < first:
        last = 7
    if first <= last:
        return list(range(first, last + 1, step))
    if not wraps:
        raise InvalidInput(f"the range {term!r} runs backwards; write it as two, with a comma between")
    return [*range(first, field.high + 1), *range(field.low, last + 1)][::step]


def _number(text: str, field: _Field) -> int:
    if text in field.names:
        return field.names.index(text) + field.low
    if text.isdigit() and field.low <= int(text) <= field.high:
        return int(text)
    raise _not_a_value(text, field)


def _not_a_value(text: str, field: _Field) -> InvalidInput:
    names = f" or {field.names[0]} to {field.names[-1]}" if field.names else ""
    return InvalidInput(f"the {field.name} must be {field.low} to {field.high}{names}, got {text[:40]!r}")
