"""A schedule's options, for everything that reads them: Python, YAML, the command line and the web form.

Each is also a field of `ScheduleSpec` and of `ScheduleOptions`. `tell` imports this file, so it stays light.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    #: Python and YAML each have one reader for each kind.
    Kind = Literal["text", "zone", "moment", "count", "working_day", "arguments", "choice"]


class ScheduleOption:
    """`placeholder` stands for the value in a command's help. `expected` is for the error about a bad one."""

    def __init__(
        self, kind: Kind, placeholder: str, help: str, expected: str = "", choices: tuple[str, ...] = ()
    ) -> None:
        self.kind, self.placeholder, self.help, self.choices = kind, placeholder, help, choices
        self.expected = expected or "one of " + ", ".join(map(repr, choices))


_A_MOMENT = "a date, a datetime or text such as '2027-03-01 09:00'"
#: These decide when the slots are.
SLOT_OPTIONS = {
    "tz": ScheduleOption(
        "zone",
        "ZONE",
        "such as Europe/Berlin; by default the home's",
        "a ZoneInfo or a zone's name such as 'Europe/Berlin'",
    ),
    "between": ScheduleOption(
        "text",
        "HH:MM-HH:MM",
        "only in this daily window, which may cross midnight",
        "text such as '08:00-18:00'",
    ),
    "working_day": ScheduleOption(
        "working_day",
        "N",
        "only on working days: any, 3 for the month's third, -1 for its last",
        "'any' or a number such as 3 or -1",
    ),
    "calendar": ScheduleOption(
        "text",
        "NAME",
        "the calendar in tasklets.yaml that says which days are working days",
        "the name of a calendar in tasklets.yaml",
    ),
    "start": ScheduleOption("moment", "TIME", "no slot before this", _A_MOMENT),
    "until": ScheduleOption("moment", "TIME", "no slot after this", _A_MOMENT),
    "times": ScheduleOption("count", "N", "end after this many runs", "a whole number"),
}
SCHEDULE_OPTIONS = SLOT_OPTIONS | {
    "kwargs": ScheduleOption(
        "arguments",
        "JSON",
        "each run's arguments, as a JSON object",
        "a mapping of parameter names to values",
    ),
    "missed": ScheduleOption(
        "choice", "WHICH", "what to catch up after downtime", choices=("latest", "all", "skip")
    ),
    "overlap": ScheduleOption(
        "choice", "HOW", "if the last run is still going", choices=("skip", "queue", "allow")
    ),
}
