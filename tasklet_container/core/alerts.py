"""What one receiver has yet to hear about problems, and when it may be told.

There is no queue of messages. Each message is the difference between the problems and what the receiver was
last told, so any backlog makes one summary, and a restart repeats nothing.
"""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from msgspec import Struct

from ..model.policy import backoff
from ..model.problems import Problem
from ..model.reporting import counted

#: A receiver gets this many messages at once, and after them one in so many seconds.
BURST, THEN_EVERY = 5, 300.0
#: A problem that opens this often, with pauses shorter than `_SPELL`, is unsteady. It is reported as open
#: until it has not opened for `SETTLES`.
UNSTEADY, _SPELL, SETTLES = 3, 12 * 3600.0, 3 * 3600.0
#: How long other nodes leave a message to the node that is sending it.
_SENDING_TAKES = 60.0
_FIRST_RETRY, _LONGEST_RETRY = 1.0, 300.0
#: A summary names this many problems, and gives the logs of this many.
_NAMED, WITH_LOGS = 20, 3


class Told(Struct, frozen=True, array_like=True):
    is_open: bool = False
    since: float = 0.0
    openings: int = 0
    #: How often it has opened in its present spell.
    repeats: int = 0


class News(NamedTuple):
    problem: Problem
    told: Told
    #: It has both opened and closed since the last message.
    was_brief: bool


class Ledger(Struct):
    """One receiver's state."""

    #: Problems that were over before this time are no news.
    began: float
    told: dict[str, Told] = {}
    #: Set while a message is on its way, and after one has failed.
    not_before: float = 0.0
    failures: int = 0
    #: Each message moves this on by `THEN_EVERY`.
    paid_until: float = 0.0

    def take_news(self, problems: Iterable[Problem], now: float) -> tuple[list[News], float]:
        """What to send now, open problems first, and when to ask again even if no problem changes."""
        news, again_at = [], inf
        for problem in problems:
            known = self.told.get(_name(problem), Told())
            if not (problem.is_open or known.openings or (problem.openings and problem.since >= self.began)):
                continue
            fresh = problem.openings - known.openings if known.openings else 1
            goes_on = known.is_open or problem.since < known.since + _SPELL
            repeats = fresh + (known.repeats if goes_on else 0)
            is_settling = not problem.is_open and repeats >= UNSTEADY and now < problem.since + SETTLES
            if is_settling:
                again_at = min(again_at, problem.since + SETTLES)
            is_open = bool(problem.is_open or is_settling)
            if is_open != known.is_open or (fresh and not is_open):
                told = Told(is_open, problem.since, problem.openings, repeats)
                news.append(News(problem, told, was_brief=not (is_open or known.is_open)))
        if news and now < (allowed_at := max(self.not_before, self.paid_until - (BURST - 1) * THEN_EVERY)):
            return [], allowed_at
        if news:
            self.not_before = now + _SENDING_TAKES
        return sorted(news, key=lambda each: (not each.told.is_open, each.problem.since)), again_at

    def record(self, news: list[News], has_arrived: bool, now: float) -> None:
        if has_arrived:
            self.told |= {_name(each.problem): each.told for each in news}
            self.not_before, self.failures, self.paid_until = 0.0, 0, max(self.paid_until, now) + THEN_EVERY
        else:
            self.not_before = now + backoff(_FIRST_RETRY, self.failures, longest=_LONGEST_RETRY)
            self.failures += 1


def _name(problem: Problem) -> str:
    return " ".join(problem.key)


def compose(news: list[News], logs: dict[int, str]) -> tuple[str, str]:
    """A title and a body. `logs` has the end of some jobs' logs."""
    lines = []
    for each in news[:_NAMED]:
        problem = each.problem
        was = "" if each.told.is_open else "It was: "
        lines += [_headline(each), f"{was}{problem.message}"]
        if each.told.is_open and each.told.repeats >= UNSTEADY:
            lines.append("It comes and goes, so the next message about it will say that it has stayed away.")
        if log := logs.get(problem.job or 0):
            lines += [f"The end of the log of job {problem.job}:", log]
        lines.append("")
    if len(news) > _NAMED:
        lines.append(f"And {len(news) - _NAMED:,} more. See: tasklets problems")
    opened = sum(each.told.is_open for each in news)
    counts = (opened, "opened"), (len(news) - opened, "resolved")
    summary = ", ".join(f"{counted(n, 'problem')} {what}" for n, what in counts if n)
    return _headline(news[0]) if len(news) == 1 else summary, "\n".join(lines).strip()


def _headline(news: News) -> str:
    problem = news.problem
    state = (
        "Problem" if news.told.is_open else "Brief problem, now resolved" if news.was_brief else "Resolved"
    )
    return f"{state} ({problem.kind}): {'/'.join(filter(None, (problem.profile, problem.subject)))}"
