"""The schedules' timeline, and the form that changes a schedule."""

from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
from starlette.datastructures import FormData
from starlette.requests import Request

from tasklet_container import InvalidInput

from ...model.checks import apply_at, make_check
from ...model.schedule_options import SCHEDULE_OPTIONS
from ...model.specs import make_spec
from ...model.tasklets import Shape
from .forms import noting

DAYS = {"24h": 1, "7d": 7}
#: In the order of drawing, so that what needs attention is on top.
FATES = ("coming", "ran", "skipped", "cancelled", "running", "waiting", "late", "missed", "failed")


def days_of(request: Request) -> int:
    if (days := DAYS.get(request.query_params.get("span", "24h"))) is None:
        raise InvalidInput(f"span must be one of {', '.join(DAYS)}")
    return days


def stretches(tasklet: dict[str, Any]) -> list[dict[str, Any]]:
    """A tasklet's past slots for a list, newest first. Neighbours that fared alike share a line."""
    lines = []
    past = (slots for slots in tasklet["slots"] if slots["fate"] != "coming")
    for _, group in groupby(past, itemgetter("fate", "reason")):
        alike = list(group)
        whole = {
            "first": alike[0]["first"],
            "count": sum(each["count"] for each in alike),
            "tasklet": tasklet,
        }
        lines.append(alike[-1] | whole)
    return lines[::-1]


def read_schedule_form(form: FormData) -> tuple[dict[str, Any], dict[str, str]]:
    """The parameters for `schedule.change`, and what is wrong with each field."""
    typed = {name: text for name in ("when", *SCHEDULE_OPTIONS) if (text := str(form.get(name, "")).strip())}
    schedule: dict[str, Any] = {"when": typed.pop("when", "")}
    errors = {} if schedule["when"] else {"when": "Give an interval, a cron line or an instant"}
    for name, text in typed.items():
        with noting(errors, name):
            value = apply_at(name, make_check(Shape("dict")), text, None) if name == "kwargs" else text
            schedule |= msgspec.to_builtins(make_spec(schedule["when"], **{name: value}))
    return {"schedule": schedule, "keep_kwargs": "kwargs" not in typed}, errors
