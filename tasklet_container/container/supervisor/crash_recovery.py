"""What became of each job in a host that has died."""

import re

from ...core.reports import LastWords
from ...model.jobs import Ending, Error, Outcome
from .host_handle import HostHandle


def endings_after_death(host: HostHandle) -> tuple[list[Ending], list[LastWords]]:
    """An ending for every job that it had not reported, and last words for the logs of those cut off."""
    finished = {
        ending.job: ending
        for ending in host.process.unsent_endings()
        if ending.job in host.runs and host.runs[ending.job].claimed.claim == ending.claim
    }
    threads = {run.job: entry.thread for run, entry in host.started_runs() if run.job not in finished}
    endings, last_words = list(finished.values()), []
    for job, run in host.runs.items():
        if job in finished:
            continue
        if job not in threads:
            endings.append(Ending(job, run.claimed.claim, Outcome.UNSTARTED))
            continue
        stack = thread_in_dump(host.process.output, threads[job])
        if run.stop:
            error = Error(run.stop.outcome, None, run.stop.reason, run.stop.stack or stack)
        elif host.killed_for:
            error = Error(Outcome.INTERRUPTED, None, host.killed_for)
        else:
            error = Error(Outcome.CRASHED, None, f"its host {host.process.cause_of_death}", stack)
        at_fault = error.outcome is Outcome.CRASHED and (len(threads) == 1 or run.assignment.is_suspect)
        endings.append(Ending(job, run.claimed.claim, error.outcome, error=error, own_fault=at_fault))
        where = f", at:\n{stack}" if stack and error.traceback is stack else "\n"
        last_words.append(
            LastWords(job, run.claimed.claim, f"The run ended with its host: {error.message}{where}")
        )
    return endings, last_words


def thread_in_dump(dump: str, thread: int | None) -> str | None:
    """One thread's part of what `faulthandler` wrote, with the source lines. None means the main thread."""
    address = r"\w+" if thread is None else f"0*{thread:x}"
    found = re.findall(rf"hread 0x{address}\b.*\n((?:  .*\n?)+)", dump)
    if not found:
        return None
    from traceback import StackSummary

    frames = re.findall(r'File "(.*)", line (\d+) in (.*)', found[-1])
    inside: list[tuple[str, int, str, str | None]] = []
    for file, line, function in frames:
        path = file.encode().decode("unicode_escape")
        if inside and "/tasklet_container/" in path:
            break
        if not path.startswith("<frozen"):
            inside.append((path, int(line), function, None))
    return "".join(StackSummary.from_list(inside[::-1]).format())
