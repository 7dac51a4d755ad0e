"""Durations, rates and sizes as people write them."""

import re
from datetime import timedelta

from .errors import InvalidInput

Duration = float | str | timedelta

LONGEST = 100 * 366 * 86400
_UNITS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms msec millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    )
    for name in names.split()
}
_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{1,15})?|\.[0-9]{1,15})"


def to_seconds(duration: Duration) -> float:
    """Read a number of seconds, a `timedelta`, or text such as `90s`, `1h30m` or `5 minutes`."""
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str):
        seconds = _read(duration)
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = duration
    else:
        raise InvalidInput(f"a duration is a number of seconds or text such as '90s', got {duration!r}")
    if not 0 <= seconds <= LONGEST:
        raise InvalidInput(f"a duration must be between zero and 100 years, got {min(seconds, 1e99):g}s")
    return float(seconds)


def one_duration(duration: Duration | None, units: dict[str, float]) -> float:
    """Seconds, from a duration or from keywords such as `minutes=5`."""
    if bool(units) == (duration is not None):
        raise TypeError("give one duration, such as '90s' or minutes=5")
    return to_seconds(timedelta(**units) if duration is None else duration)


def _read(text: str) -> float:
    plain = " ".join(text.lower().split())
    if re.fullmatch(_NUMBER, plain):
        return float(plain)
    part = rf"({_NUMBER}) ?([a-z]+)(?:,? )?"
    if len(plain) < 100 and re.fullmatch(f"(?:{part})+", plain):
        parts = re.findall(part, plain)
        if all(unit in _UNITS for _, unit in parts):
            return float(sum(float(number) * _UNITS[unit] for number, unit in parts))
    raise InvalidInput(
        f"{text[:100]!r} is not a duration; write one like '500ms', '90s', '1h30m' or '2 days'"
    )


def to_rate(text: str) -> tuple[int, float]:
    """Read `60/m` or `5/10s` as (starts, seconds)."""
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*(\S.*)", text) if isinstance(text, str) else None
    if match:
        period = _UNITS.get(match[2].strip().lower()) or to_seconds(match[2])
        if int(match[1]) and period:
            return int(match[1]), float(period)
    raise InvalidInput(f"{text!r:.100} is not a rate; write one like '60/m' or '5/10s'")


def to_bytes(size: int | str) -> int:
    """Read a number of bytes, or text such as `500MB`. Units are powers of 1024."""
    match = re.fullmatch(rf"({_NUMBER}) ?(?:([kmgt])i?)?b?", str(size).strip().lower())
    if not match:
        raise InvalidInput(f"{size!r:.100} is not a size; write one like '500MB' or '2GB'")
    return int(float(match[1]) * _BYTES[match[2] or ""])
