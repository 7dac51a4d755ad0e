"""Exceptions that steer a run."""

from .durations import Duration, one_duration


class Cancelled(BaseException):
    """Raised inside a run that was asked to stop. `except Exception` does not swallow it."""


class Waiting(BaseException):
    """Unwinds a flow that must wait. The flow starts again from its top once the wait is over."""


class Abort(Exception):
    """Fail the job now, with no retry."""

    def __init__(self, why: str, result: object = None) -> None:
        super().__init__(why)
        self.result = result


class CommandFailed(Exception):
    """A shell command has failed. The message says how, and a traceback would add nothing."""


class Defer(Exception):
    """Run the job again after a delay, without spending a retry."""

    def __init__(self, delay: Duration | None = None, **units: float) -> None:
        self.seconds = one_duration(delay, units)
        super().__init__(self.seconds)
