"""What became of each job in a host that has died."""

import re

from ...model.jobs import Ending, Error, Outcome
from .host import Host


def endings_after_death(host: Host) -> tuple[list[Ending], dict[int, str]]:
    """An ending for every job that it had not reported, and last words for the logs of those cut off."""
    finished = {
        ending.job: ending
        for page in host.journal.pages()
        for ending in page.endings()
        if ending.job in host.runs and host.runs[ending.job][0].claim == ending.claim
    }
    threads = {entry.job: entry.thread for entry in host.running() if entry.job not in finished}
    endings, notes = list(finished.values()), {}
    for job, (ticket, _, turn) in host.runs.items():
        if job in finished:
            continue
        if job not in threads:
            endings.append(Ending(job, ticket.claim, Outcome.UNSTARTED))
            continue
        halt, stack = host.halts.get(job), thread_in_dump(host.stderr, threads[job])
        if halt:
            error = Error(halt.outcome, None, halt.reason, halt.stack or stack)
        elif host.killed_for:
            error = Error(Outcome.INTERRUPTED, None, host.killed_for)
        else:
            error = Error(Outcome.CRASHED, None, f"its host {host.cause_of_death}", stack)
        at_fault = error.outcome is Outcome.CRASHED and (len(threads) == 1 or turn.alone)
        endings.append(Ending(job, ticket.claim, error.outcome, error=error, own_fault=at_fault))
        unseen = stack if stack and error.traceback is stack else None
        notes[job] = f"The run ended with its host: {error.message}" + (
            f", at:\n{unseen}" if unseen else "\n"
        )
    return endings, notes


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
