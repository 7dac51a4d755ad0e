"""What becomes of a job when one of its runs ends."""

from typing import NamedTuple

from msgspec import Struct

from .jobs import Ending, JobState, Outcome

SPENDS_RETRY = {Outcome.FAILED, Outcome.HUNG}
CUT_OFF = {Outcome.CRASHED, Outcome.INTERRUPTED}
MOST_CRASHES = 3
#: A job with this much suspicion of crashing its host runs apart from others, until one run ends cleanly.
FULL_SUSPICION = 2
#: The fork server fills this, so that its hosts need not touch, and so copy, the attributes of those classes.
_first_names: dict[type, str] = {}
LONGEST_BACKOFF = 3600.0


class Policy(Struct, frozen=True, array_like=True):
    """Stored with each claim, so that any node can settle the run."""

    retries: int = 0
    backoff: float = 10.0
    at_most_once: bool = False
    #: A start-up, stop or service job belongs to one host, and is never replayed.
    pinned: bool = False
    retry_on: tuple[str, ...] = ()


class Verdict(NamedTuple):
    state: JobState
    failures: int
    crashes: int
    delay: float = 0.0


def judge(
    ending: Ending, policy: Policy, failures: int, crashes: int, cancel_requested: bool, jitter: float
) -> Verdict:
    """`failures` and `crashes` count earlier runs; `jitter` lies between 0 and 1."""
    outcome = ending.outcome
    # A run that saw a cancel request reports CANCELLED. One that reports success has done all of its work.
    if outcome is Outcome.SUCCEEDED:
        return Verdict("succeeded", failures, crashes)
    if cancel_requested or outcome is Outcome.CANCELLED:
        return Verdict("cancelled", failures, crashes)
    if policy.pinned and outcome is Outcome.UNSTARTED:
        return Verdict("cancelled", failures, crashes)
    if policy.pinned or (policy.at_most_once and outcome in CUT_OFF):
        return Verdict("failed", failures, crashes)
    if outcome in SPENDS_RETRY:
        if ending.own_fault or failures >= policy.retries or not _is_retried(ending.raised, policy.retry_on):
            return Verdict("failed", failures + 1, crashes)
        return Verdict("queued", failures + 1, crashes, backoff(policy.backoff, failures, jitter))
    if outcome is Outcome.CRASHED and ending.own_fault:
        return Verdict("failed" if crashes + 1 >= MOST_CRASHES else "queued", failures, crashes + 1)
    return Verdict("queued", failures, crashes, ending.delay)


def full_name(exception_class: type) -> str:
    return f"{exception_class.__module__}.{exception_class.__name__}"


def known_exceptions() -> list[str]:
    """The full names of all exception classes that this process has."""
    found, fresh = set[type](), {BaseException}
    while fresh:
        found |= fresh
        fresh = {child for parent in fresh for child in type.__subclasses__(parent)} - found
    if not _first_names:
        _first_names.update(zip(found, map(full_name, found), strict=True))
    return [_first_names.get(each) or full_name(each) for each in found]


def _is_retried(raised: tuple[str, ...], retry_on: tuple[str, ...]) -> bool:
    """A run that raised nothing, such as a hung one, is retried whatever `retry_on` names."""
    return not (raised and retry_on) or any(stands_for(given, name) for given in retry_on for name in raised)


def stands_for(given: str, name: str) -> bool:
    """`Timeout` and `requests.Timeout` both stand for `requests.exceptions.Timeout`."""
    package, _, given_class = given.rpartition(".")
    return name.endswith(f".{given_class}") and (not package or name.startswith(f"{package}."))


def backoff(first: float, failures: int, jitter: float = 0.0, longest: float = LONGEST_BACKOFF) -> float:
    """Doubles with each failure, plus up to a quarter, until it reaches `longest`."""
    return min(first * 2.0 ** min(failures, 40) * (1 + jitter / 4), max(longest, first))
