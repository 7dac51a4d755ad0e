"""What the programs, the socket and the web admin report alike. `tell` imports this file: keep it light."""

from .errors import JobError
from .text import format_duration

WARNED = 4


def return_code(state: str, has_warnings: bool) -> int:
    """Of a job that has finished. One that never started has the code of its error."""
    return JobError.code if state != "succeeded" else WARNED if has_warnings else 0


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def duration(seconds: float | None) -> str:
    """A measured one, which may be unknown, or too short to show."""
    if seconds is None:
        return ""
    return format_duration(seconds) if seconds >= 0.001 else "<1ms"
