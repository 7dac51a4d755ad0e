"""A schedule in words."""

from datetime import datetime

from ..model.tasklets import ScheduleSpec
from .cron import Cron, ordinal
from .when import Stride, When

_UNITS = (("d", 86_400_000_000), ("h", 3_600_000_000), ("m", 60_000_000))
_MISSED = {"all": "catching up every missed slot", "skip": "never catching up"}
_OVERLAP = {"queue": "queueing behind an unfinished run", "allow": "allowing runs to overlap"}


def describe(spec: ScheduleSpec, when: When, zone_name: str) -> str:
    """Values in `kwargs` are left out, since one may be a secret."""
    days = _working_days(spec)
    zoned = not isinstance(when, float) or spec.between or days or spec.start or spec.until
    parts = (
        _when(when) + (f" ({zone_name})" if zoned and not getattr(when, "tzinfo", None) else ""),
        spec.between and "between " + " and ".join(time.strip() for time in spec.between.split("-")),
        days,
        spec.start and f"from {spec.start.strip()}",
        spec.until and f"until {spec.until.strip()}",
        spec.times and ("once" if spec.times == 1 else f"{spec.times} times"),
        spec.kwargs and f"passing {' and '.join(spec.kwargs)}",
        _MISSED.get(spec.missed),
        _OVERLAP.get(spec.overlap),
    )
    return ", ".join(part for part in parts if part)


def _when(when: When) -> str:
    if isinstance(when, Cron):
        return when.words()
    if isinstance(when, Stride):
        return f"every {when.text}"
    if isinstance(when, datetime):
        return f"once at {when.isoformat(' ', 'auto' if when.second or when.microsecond else 'minutes')}"
    return f"every {_exactly(when)}"


def _exactly(interval: float) -> str:
    """Unlike `format_duration`, this drops nothing."""
    if interval < 1:
        return f"{interval * 1000:g}ms"
    rest, text = round(interval * 1e6), ""
    for unit, micros in _UNITS:
        count, rest = divmod(rest, micros)
        text += f"{count}{unit}" if count else ""
    return text + (f"{rest / 1e6:.6f}".rstrip("0").rstrip(".") + "s" if rest else "")


def _working_days(spec: ScheduleSpec) -> str | None:
    calendar = f" (calendar {spec.calendar})" if spec.calendar else ""
    if not isinstance(spec.working_day, int):
        return f"on working days{calendar}" if spec.working_day or calendar else None
    if spec.working_day > 0:
        which = ordinal(spec.working_day)
    else:
        which = "last" if spec.working_day == -1 else f"{ordinal(-spec.working_day)} to last"
    return f"on the month's {which} working day{calendar}"
