"""`tasklets next`."""

import os
import time
from datetime import datetime
from typing import Any

from ...config.container import ContainerSettings, load_container_settings
from ...core.agenda import calendars_of
from ...model.errors import Unavailable
from ...model.specs import make_spec
from ...schedules.schedule import Schedule
from ...schedules.when import read_moment
from ...schedules.zones import find_zone, to_instant
from ..context import Context
from ..output import BOLD, styled, table
from ..views import words


def _settings(context: Context) -> ContainerSettings:
    try:
        home = context.home
    except Unavailable:
        if context.given_home or os.environ.get("TASKLETS_HOME"):
            raise
        return ContainerSettings()
    return load_container_settings(home)


def next_slots(context: Context, schedule: str, from_: str | None, count: int, **options: Any) -> None:
    settings, spec = _settings(context), make_spec(schedule, **options)
    zone = find_zone(spec.tz or settings.timezone)
    since = int(time.time()) if from_ is None else to_instant(zone, read_moment(from_, "--from"))
    found = Schedule(spec, settings.timezone, calendars_of(settings), since)
    slots = [datetime.fromtimestamp(slot, zone) for slot in found.first_slots(since, count)]
    rows = [
        (f"{each:%a %Y-%m-%d %H:%M:%S %Z}", words.hint("" if from_ else words.relative(each.timestamp())))
        for each in slots
    ]
    lines = [
        styled(f"Runs {found.words}", BOLD),
        *(table((), rows, "  ") if rows else ["  It has no slot left"]),
    ]
    context.show([each.isoformat().replace("+00:00", "Z") for each in slots], lines)
