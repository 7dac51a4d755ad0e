"""Reads a job written in the `schedule` library's fluent syntax. Its run loop is never used."""

from datetime import time
from typing import TYPE_CHECKING

from ..model.errors import InvalidInput
from ..model.specs import make_spec
from ..model.tasklets import ScheduleSpec

if TYPE_CHECKING:
    from schedule import Job

_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}


def read_fluent(job: "Job") -> ScheduleSpec:
    """Raises `InvalidInput` for what cannot be honoured exactly."""
    if job.job_func is not None:
        raise InvalidInput(
            "leave out .do(): the decorated function is what runs, and kwargs= gives its arguments"
        )
    if job.latest is not None:
        raise InvalidInput(".to() asks for random intervals, and slots are fixed: choose one interval")
    if job.unit not in _SECONDS:
        raise InvalidInput("every() needs a unit, as in every(10).minutes or every().monday")
    if isinstance(job.interval, bool) or not isinstance(job.interval, int | float) or not job.interval > 0:
        raise InvalidInput(f"every() needs a positive number, got {job.interval!r}")
    until = job.cancel_after
    if until and job.at_time_zone:
        until = until.astimezone()  # The library reads it on the machine's clock, whatever zone .at() names.
    if job.start_day:
        return make_spec(_on_weekday(job, job.start_day), tz=job.at_time_zone, until=until)
    when = job.interval * _SECONDS[job.unit] if job.at_time is None else _at_time(job, job.at_time)
    return make_spec(when, tz=job.at_time_zone, until=until)


def _on_weekday(job: "Job", weekday: str) -> str:
    if job.unit != "weeks" or job.interval != 1:
        raise InvalidInput(f".{weekday} is weekly, and cannot be combined with another unit or interval")
    if job.at_time is None:
        return f"1w on {weekday}"
    return _cron(job.at_time.second, job.at_time.minute, job.at_time.hour, weekday[:3])


def _at_time(job: "Job", at: time) -> str:
    if job.unit not in ("days", "hours", "minutes") or job.interval % 1:
        raise InvalidInput(".at() needs a weekday, or a whole number of days, hours or minutes")
    count, seconds = int(job.interval), f":{at:%S}" if at.second else ""
    if job.unit == "days":
        return _cron(at.second, at.minute, at.hour) if count == 1 else f"{count}d at {at:%H:%M}{seconds}"
    if job.unit == "hours":
        return _cron(at.second, at.minute) if count == 1 else f"{count}h at :{at:%M}{seconds}"
    return _cron(at.second) if count == 1 else f"{count}m at :{at:%S}"


def _cron(second: int, minute: int | str = "*", hour: int | str = "*", weekday: str = "*") -> str:
    return f"{second} {minute} {hour} ? * {weekday}" if second else f"{minute} {hour} * * {weekday}"
