"""Errors that users see. Each carries the return code of the command that meets it."""

from __future__ import annotations

TYPE_CHECKING = False  # `tell` imports this file, and cannot afford `typing`.
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


class ContainerError(Exception):
    """The base of every error that the container or its client raises."""

    code = 12


class Unavailable(ContainerError):
    """The request was sound, but the system could not take it: no container, or no store."""


class InvalidInput(ContainerError, ValueError):
    """The request was refused, and nothing was changed."""

    code = 16


class NotFound(InvalidInput, LookupError):
    """No profile, tasklet, job, queue or actor has that name."""


class ClaimLost(InvalidInput):
    """The job has since been given to another run."""


class NotAllowed(InvalidInput):
    """The token's role or profiles do not allow the request."""


class BadToken(NotAllowed):
    """The token is missing, unknown, revoked or expired."""


class LoadError(InvalidInput):
    """A plugin or a settings file cannot be used. Reads as `file:line: cause`."""

    def __init__(self, cause: str, file: str | None = None, line: int | None = None) -> None:
        place = "" if file is None else f"{file}: " if line is None else f"{file}:{line}: "
        super().__init__(place + cause)
        self.cause, self.file, self.line = cause, file, line


class JobError(ContainerError):
    """A job ended without a result. `job` is its handle."""

    code = 8

    def __init__(self, message: str, job: Any = None) -> None:
        super().__init__(message)
        self.job = job


class JobFailed(JobError):
    """The job's last attempt failed, hung or crashed."""


class JobCancelled(JobError):
    """The job was cancelled."""


class ResultUnavailable(JobError):
    """The job succeeded, but its value could not be stored. Running it again would repeat its work."""

    code = 4


def public_kind(error: BaseException) -> str:
    """The name of its nearest class that users know."""
    return next(each.__name__ for each in type(error).__mro__ if each.__module__.startswith(__package__))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A suffix for an error message, or nothing where no known name is close."""
    from difflib import get_close_matches

    close = get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""
