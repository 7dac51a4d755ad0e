"""The promises, checked against what was seen from outside the product."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

#: What the container may gain between the two samples. SQLite's page caches alone fill up to 24 MB.
MOST_MEMORY_GROWTH, MOST_DESCRIPTOR_GROWTH = 40 << 20, 16
HANGS = ("hang", "hang_awaiting", "hang_ignoring_cancel", "hang_blocking_loop", "hang_isolated")
#: The only reasons for which a healthy run may be cut off: the chaos killed its host, container or database.
KILLS = ("its host was killed by SIGKILL", "its container was killed", "its node lost touch with the store")


class Usage(NamedTuple):
    memory: int
    descriptors: int


class Stored(NamedTuple):
    """What the product says of a job."""

    id: int
    state: str
    result: object
    outcome: str | None


@dataclass
class Evidence:
    #: The kind of each tag whose submit was acknowledged.
    acknowledged: dict[int, str] = field(default_factory=dict)
    refused: set[int] = field(default_factory=set)
    #: The flows for which a signal was refused, and sent again.
    doubtful_signals: set[int] = field(default_factory=set)
    #: The lines that the runs themselves wrote, in order, split into words.
    ledger: list[list[str]] = field(default_factory=list)
    #: By tag, and by slot.
    jobs: dict[int, list[Stored]] = field(default_factory=lambda: defaultdict(list))
    slots: Counter[str] = field(default_factory=Counter)
    #: The tag and the reason of each run that was recorded as hung, crashed or interrupted.
    cut_off: list[tuple[int, str]] = field(default_factory=list)
    orphans: list[int] = field(default_factory=list)
    #: What was left of hung runs once all jobs had ended.
    stuck: list[str] = field(default_factory=list)
    internal_errors: list[str] = field(default_factory=list)
    warm: Usage = Usage(0, 0)  # noqa: RUF009
    last: Usage = Usage(0, 0)  # noqa: RUF009

    def lines(self, kind):
        return [words[1:] for words in self.ledger if words[0] == kind]


def _is_done(kind, tag, job, runs, has_ended):
    match job.outcome:
        case "hung":  # On a busy machine, its limit can pass before it has written its first line.
            return kind in HANGS
        case "interrupted":
            return kind == "once"
        case "crashed":  # Three crashes of its own, or kills of a host that ran nothing else.
            return runs >= 3
    return job.state == "succeeded" and has_ended and job.result == tag


def _repeated_steps(ledger):
    """A flow gets past a step only once that is on record."""
    past = set()
    for kind, *step in ledger:
        if kind == "past":
            past.add(tuple(step))
        elif kind == "step" and tuple(step) in past:
            yield step


def broken_promises(seen):
    """Each promise, with the cases that break it."""
    starts = [(int(tag), int(job)) for tag, job in seen.lines("start")]
    ended = {int(tag) for tag, _ in seen.lines("end")}
    jobs_run = Counter(tag for tag, _ in set(starts))
    runs = Counter(tag for tag, _ in starts)
    slots_run = Counter(slot for slot, _ in set(map(tuple, seen.lines("slot"))))
    turns = [int(job) for [job] in seen.lines("turn")]
    children = Counter((parent, part) for parent, part, _ in set(map(tuple, seen.lines("child"))))
    doubtful = {tag for tag, job in starts if job in seen.doubtful_signals}
    memory, descriptors = (last - warm for warm, last in zip(seen.warm, seen.last, strict=True))
    return {
        "no acknowledged job is lost": [
            (tag, kind, seen.jobs.get(tag))
            for tag, kind in seen.acknowledged.items()
            if not any(_is_done(kind, tag, job, runs[tag], tag in ended) for job in seen.jobs.get(tag, ()))
        ],
        "a submit makes one job": [
            tag for tag in seen.jobs.keys() | jobs_run if max(len(seen.jobs.get(tag, ())), jobs_run[tag]) > 1
        ],
        "no runs of one job, lock or service overlap": seen.lines("overlap"),
        "a lock keeps its order": [pair for pair in pairwise(turns) if pair[0] > pair[1]],
        "at_most_once starts once": [
            tag for tag, kind in seen.acknowledged.items() if kind == "once" and runs[tag] > 1
        ],
        "no recorded step runs twice": list(_repeated_steps(seen.ledger)),
        "a flow makes each child once": [child for child, jobs in children.items() if jobs > 1],
        # A flow that never gets its signal does not end, and so counts as lost.
        "no signal is lost, doubled or out of order": [
            (tag, sent, got)
            for tag, sent, got in seen.lines("received")
            if sent != got and int(tag) not in doubtful
        ],
        "a slot makes one job": [
            slot for counts in (slots_run, seen.slots) for slot, n in counts.items() if n > 1
        ],
        # A flow's step waits for the store, and so may outlast `limits.retire` in an outage.
        "a healthy run is never failed by a neighbour's hang": [
            (tag, kind, reason)
            for tag, reason in seen.cut_off
            if (kind := seen.acknowledged.get(tag))
            not in (*HANGS, "crash_isolated", "order", "outside", None)
            and not reason.startswith(KILLS)
        ],
        "hung runs are gone": seen.stuck,
        "no process outlives the container": seen.orphans,
        "memory is flat": [memory] * (memory > MOST_MEMORY_GROWTH),
        "descriptors are flat": [descriptors] * (descriptors > MOST_DESCRIPTOR_GROWTH),
        "the container meets no error of its own": seen.internal_errors,
    }
