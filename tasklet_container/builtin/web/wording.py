"""Values as the pages show them. Everything here is plain text, which the templates escape."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from ...model.jobs import iso
from ...model.reporting import counted, duration
from ...model.secrets import mask
from ...model.text import format_duration, format_size

LONGEST_VALUE = 50_000


def link(path: str, /, **query: Any) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{path}?{given}" if given else path


def tasklet_link(profile: str, name: str) -> str:
    return f"/tasklets/{quote(profile, safe='')}/{quote(name, safe='')}"


def _seconds(instant: str) -> float:
    return datetime.fromisoformat(instant).timestamp()


def relative(instant: str, now: float) -> str:
    ahead = _seconds(instant) - now
    if (span := abs(ahead)) < 1:
        return "now"
    unit = 1 if span < 60 else 60 if span < 36000 else 3600 if span < 864000 else 86400
    words = format_duration(span // unit * unit)
    return f"in {words}" if ahead > 0 else f"{words} ago"


def share_of(instant: str, since: str, until: str) -> float:
    """Where an instant lies between two others, from 0 to 1,000."""
    start = _seconds(since)
    return round(max(1000 * (_seconds(instant) - start) / (_seconds(until) - start), 0), 1)


def steps_to(since: str, until: str, count: int) -> list[str | None]:
    """The starts of so many equal parts of a stretch of time."""
    start, end = _seconds(since), _seconds(until)
    return [iso(start + (end - start) * n / count) for n in range(count)]


def elapsed(run: dict[str, Any], now: float) -> str:
    """Of a job or a run; empty if it never started."""
    if not run["started_at"]:
        return ""
    end = _seconds(run["finished_at"]) if run["finished_at"] else now
    return duration(end - _seconds(run["started_at"]))


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def pretty(value: Any) -> str:
    text = json.dumps(masked := mask(value), ensure_ascii=False)
    if 80 < len(text) <= LONGEST_VALUE:
        text = json.dumps(masked, ensure_ascii=False, indent=2)
    return _shortened(text, LONGEST_VALUE)


def brief(value: Any) -> str:
    """Arguments or a payload in one line."""
    pairs = mask(value).items() if isinstance(value, dict) else [(None, mask(value))]
    words = (f"{f'{name}=' if name else ''}{json.dumps(item, ensure_ascii=False)}" for name, item in pairs)
    return "" if value is None else _shortened(" ".join(words), 160)


FILTERS: dict[str, Callable[..., object]] = {
    "brief": brief,
    "counted": counted,
    "duration": duration,
    "elapsed": elapsed,
    "is_within": lambda instant, seconds, now: now - _seconds(instant) < seconds,
    "number": lambda n: f"{n:,.0f}" if n == int(n) else f"{n:,.1f}",
    "pretty": pretty,
    "relative": relative,
    "share_of": share_of,
    "steps_to": steps_to,
    "size": format_size,
}
