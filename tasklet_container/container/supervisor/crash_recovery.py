"""What became of each job in a host that has died."""

from ...core.assignments import Run
from ...core.reports import LastWords
from ...model import messages as m
from ...model.jobs import Ending, Error, Outcome
from ...model.policy import FULL_SUSPICION
from ...model.secrets import mask_text
from ...model.stack_dumps import thread_in_dump
from .host_handle import HostHandle


def unreported(host: HostHandle) -> m.News:
    """The runs that have ended, by the host's journal, although it has not said so."""
    news = m.News([], [])
    for page in host.process.journal.pages():
        for ending, logs in page.endings():
            if ending.job in host.runs and host.runs[ending.job].claimed.claim == ending.claim:
                news.endings.append(ending)
                news.logs += logs
    return news


def endings_after_death(host: HostHandle) -> tuple[list[Ending], list[LastWords]]:
    """An ending for each run that is left after the unreported ones, and their logs' last words."""
    journal, secrets = host.process.journal, host.version.setup.secrets
    threads = {run: entry.thread for run, entry in host.started_runs()}
    last_lines = {page.entry().job: page.unsent_log() for page in journal.pages()}
    endings, last_words = [], []
    for job, run in host.runs.items():
        claim = run.claimed.claim
        if run not in threads:
            endings.append(Ending(job, claim, Outcome.UNSTARTED))
            continue
        suspicion = _suspicion(run, journal.on_loop[0])
        stack = thread_in_dump(host.process.output, threads[run]) if suspicion == FULL_SUSPICION else None
        if run.stop:
            error = Error(run.stop.outcome, None, run.stop.reason, run.stop.stack or stack)
        elif host.killed_for:
            error = Error(Outcome.INTERRUPTED, None, host.killed_for)
        else:
            error = Error(Outcome.CRASHED, None, f"its host {host.process.cause_of_death}", stack)
        is_alone = len(threads) == 1 or run.assignment.is_suspect
        at_fault = error.outcome is Outcome.CRASHED and is_alone and run.assignment.way != "process"
        if at_fault:
            suspicion = FULL_SUSPICION
        endings.append(
            Ending(job, claim, error.outcome, error=error, own_fault=at_fault, suspicion=suspicion)
        )
        where = f", at:\n{stack}" if stack and error.traceback is stack else "\n"
        lines = mask_text(last_lines.get(job, ""), secrets)
        last_words.append(
            LastWords(job, claim, f"{lines}The run ended with its host: {error.message}{where}")
        )
    return endings, last_words


def _suspicion(run: Run, on_loop: int) -> int:
    """A coroutine that was only waiting is an unlikely cause, and none at all if another was running."""
    if run.assignment.way == "thread" or run.job == on_loop:
        return FULL_SUSPICION
    return 1 if run.assignment.way == "coroutine" and not on_loop else 0
