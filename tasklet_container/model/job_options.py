"""The options of one job, as Python callers give them and as they travel."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Protocol, TypedDict

from msgspec import Meta, Struct, structs

from .durations import Duration, to_seconds
from .errors import InvalidInput, did_you_mean
from .tasklets import PRIORITIES

Priority = Annotated[int, Meta(ge=PRIORITIES[0], le=PRIORITIES[-1])]
Id = Annotated[int, Meta(ge=0, le=1 << 62)]


class JobOrBatch(Protocol):
    id: int


Causes = JobOrBatch | int | Iterable[JobOrBatch | int]


class JobOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """A duration is seconds or text such as `5m`. An instant is ISO 8601, by default in the home's zone."""

    priority: Priority | None = None
    delay: float | str | None = None
    at: str | None = None
    #: An instant, or a duration from when the job is due.
    expires: float | str | None = None
    unique: str | None = None
    unique_for: float | str | None = None
    lock: str | None = None
    after: tuple[Id, ...] | None = None
    after_finished: tuple[Id, ...] | None = None
    #: The job runs there if the profile has that pool and the tasklet names none. It is kept as its topic.
    prefer_pool: str | None = None

    def over(self, base: JobOptions) -> JobOptions:
        return structs.replace(base, **{k: v for k, v in structs.asdict(self).items() if v is not None})


class JobKeywords(TypedDict, total=False):
    """The same options in Python's types."""

    priority: int | None
    delay: Duration | None
    at: datetime | str | None
    expires: Duration | datetime | None
    unique: str | None
    unique_for: Duration | None
    lock: str | None
    after: Causes | None
    after_finished: Causes | None
    prefer_pool: str | None


def to_request(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """`JobKeywords` as the JSON of `JobOptions`. None leaves an option unset."""
    names = JobOptions.__struct_fields__
    for unknown in keywords.keys() - names:
        raise TypeError(f"There is no job option {unknown!r}{did_you_mean(unknown, names)}")
    return {
        name: _CONVERTERS[name](value) if name in _CONVERTERS else value
        for name, value in keywords.items()
        if value is not None
    }


def _instant(value: object) -> str:
    """As everywhere in Python, a datetime without a zone is in this machine's."""
    if isinstance(value, datetime):
        return value.astimezone(value.tzinfo).isoformat()
    if not isinstance(value, str):
        raise InvalidInput(f"at needs a datetime or text such as '2027-03-01 09:00', got {value!r:.100}")
    return value


def _instant_or_duration(value: Any) -> str | float:
    return _instant(value) if isinstance(value, datetime | str) else to_seconds(value)


def _ids(causes: Any) -> list[int]:
    listed = [causes] if isinstance(causes, int) or hasattr(causes, "id") else causes
    return [getattr(cause, "id", cause) for cause in listed]


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "delay": to_seconds,
    "at": _instant,
    "expires": _instant_or_duration,
    "unique_for": to_seconds,
    "after": _ids,
    "after_finished": _ids,
}
