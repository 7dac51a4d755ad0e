"""The promises, checked against what was seen from outside the product."""

from collections import Counter, defaultdict
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

#: What the container may gain between the two samples. SQLite's page caches alone fill up to 24 MB.
#: Actors and remote clients move between nodes, and bring about 20 descriptors along.
MOST_MEMORY_GROWTH, MOST_DESCRIPTOR_GROWTH = 40 << 20, 30
HANGS = ("hang", "hang_awaiting", "hang_ignoring_cancel", "hang_blocking_loop", "hang_isolated")
#: The only reasons for which a healthy run may be cut off: the chaos killed its host or container.
KILLS = ("its host was killed by SIGKILL", "its container was killed")
#: A lease can also run out because the machine is busy, and so without any fault.
LOST_LEASES = ("its node ", "its client ")
FLOWS = ("order", "fan_out")
#: As in the workload: the most starts of `paced` in a period, and the milliseconds between two slots.
RATE, PERIOD, TICK = 4, 0.1, 200


class Usage(NamedTuple):
    memory: int
    descriptors: int


class Stored(NamedTuple):
    """What the product says of a job."""

    id: int
    state: str
    result: object
    outcome: str | None
    submitted_at: float = 0.0


@dataclass
class Evidence:
    #: The kind of each tag whose submit was acknowledged.
    acknowledged: dict[int, str] = field(default_factory=dict)
    refusals: int = 0
    #: The tags that were enqueued in a transaction which was then rolled back.
    rolled_back: set[int] = field(default_factory=set)
    #: For each tag that was submitted with `after=`, the tags that it must follow.
    causes: dict[int, list[int]] = field(default_factory=dict)
    #: The tags that were submitted and finished with no fault in between.
    undisturbed: set[int] = field(default_factory=set)
    #: The id of each job or batch that a client waits for, and the future of the answer.
    waits: list[tuple[int, Future]] = field(default_factory=list)
    #: The tags of the flows for which a signal was refused, and sent again.
    doubtful_signals: set[int] = field(default_factory=set)
    #: The lines that the runs themselves wrote, in order, split into words.
    ledger: list[list[str]] = field(default_factory=list)
    #: By tag, and by slot.
    jobs: dict[int, list[Stored]] = field(default_factory=lambda: defaultdict(list))
    slots: Counter[str] = field(default_factory=Counter)
    #: How many slots the schedule has on record as missed or skipped.
    passed_slots: int = 0
    #: The jobs that were unfinished long after the last fault.
    stalled: list[str] = field(default_factory=list)
    #: The rules that the store was seen to break, each with a case, and how often it was read.
    inconsistencies: dict[str, object] = field(default_factory=dict)
    audits: int = 0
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


def _is_done(kind, tag, job, runs, has_ended, has_lost_a_cause):
    match job.outcome:
        case "hung":  # On a busy machine, its limit can pass before it has written its first line.
            return kind in HANGS
        case "interrupted":
            return kind in ("once", "command")
        case "crashed":  # Three crashes of its own, or kills of a host that ran nothing else.
            return runs >= 3
        case "cancelled":
            return kind in ("endless", "maybe_cancelled") or has_lost_a_cause
        case "failed":
            return kind == "fails" and runs > 0
    return job.state == "succeeded" and has_ended and job.result == (None if kind == "command" else tag)


def _early_followers(seen):
    ended = set()
    for kind, tag, *_ in seen.ledger:
        if kind == "end":
            ended.add(int(tag))
        elif kind == "start" and not ended.issuperset(seen.causes.get(int(tag), ())):
            yield int(tag)


def _early_starts(seen):
    """A run can start long after its claim, so its time is compared with the submits, not with other runs.

    Of the jobs that were submitted from some instant on, only `RATE` can start in each period after it.
    """
    runs = sorted(
        (job.submitted_at, float(at)) for tag, at in seen.lines("paced") for job in seen.jobs[int(tag)]
    )
    for first, (submitted_at, _) in enumerate(runs):
        starts = sorted(started for _, started in runs[first : first + 10 * RATE])
        if any(started < submitted_at + n // RATE * PERIOD - 0.002 for n, started in enumerate(starts)):
            yield submitted_at


def _is_answered(answer):
    if not answer.done() or answer.exception():
        return False
    found = answer.result()
    return found["done"] == found["total"] if "total" in found else bool(found["finished_at"])


def _missing_slots(seen):
    fired = {int(slot) for slot, _ in seen.lines("slot")}
    missing = [slot for a, b in pairwise(sorted(fired)) for slot in range(a + TICK, b - TICK // 2, TICK)]
    return missing if len(missing) > seen.passed_slots else []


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
    kind_of = seen.acknowledged.get
    starts = [(int(tag), int(job), int(attempt)) for tag, job, attempt, _ in seen.lines("start")]
    ended = {int(tag) for tag, _ in seen.lines("end")}
    jobs_run = Counter(tag for tag, _ in {start[:2] for start in starts})
    runs = Counter(tag for tag, *_ in starts)
    slots_run = Counter(slot for slot, _ in set(map(tuple, seen.lines("slot"))))
    turns = sorted(((line, int(job)) for line, job in seen.lines("turn")), key=lambda turn: turn[0])
    children = Counter((parent, part) for parent, part, _ in set(map(tuple, seen.lines("child"))))
    handlers = Counter(int(job) for job, _ in set(map(tuple, seen.lines("failure"))))
    unsuccessful = {tag for tag, jobs in seen.jobs.items() if any(job.state != "succeeded" for job in jobs)}
    memory, descriptors = (last - warm for warm, last in zip(seen.warm, seen.last, strict=True))

    def is_done(tag, job):
        has_lost_a_cause = not unsuccessful.isdisjoint(seen.causes.get(tag, ()))
        return _is_done(kind_of(tag), tag, job, runs[tag], tag in ended, has_lost_a_cause)

    return {
        "every job comes to an end": seen.stalled,
        "no acknowledged job is lost": [
            (tag, kind, seen.jobs.get(tag))
            for tag, kind in seen.acknowledged.items()
            if not any(is_done(tag, job) for job in seen.jobs.get(tag, ()))
        ],
        "a submit makes one job": [
            tag for tag in seen.jobs.keys() | jobs_run if max(len(seen.jobs.get(tag, ())), jobs_run[tag]) > 1
        ],
        "a rollback leaves no job": sorted(seen.rolled_back & (seen.jobs.keys() | runs)),
        # A flow's attempt starts again after each of its waits.
        "an attempt starts once": [
            start for start, n in Counter(starts).items() if n > 1 and kind_of(start[0]) not in (*FLOWS, None)
        ],
        "no run is cut off without a fault": [
            (tag, reason)
            for tag, reason in seen.cut_off
            if tag in seen.undisturbed and not reason.startswith(LOST_LEASES)
        ],
        "the store agrees with itself": list(seen.inconsistencies.items()),
        "no runs overlap past a job, lock, key, actor, service or concurrency": seen.lines("overlap"),
        "locks and actors keep their order": [(a, b) for a, b in pairwise(turns) if a[0] == b[0] and a > b],
        "a follower starts after its causes": list(_early_followers(seen)),
        "a rate is kept": list(_early_starts(seen)),
        "every waiter is answered, once its job or batch has ended": [
            (id, answer.done() and (answer.exception() or answer.result()))
            for id, answer in seen.waits
            if not _is_answered(answer)
        ],
        "a failure makes one event": [
            job.id
            for jobs in seen.jobs.values()
            for job in jobs
            if handlers[job.id] != (job.state == "failed")
        ],
        "at_most_once starts once": [
            tag for tag, kind in seen.acknowledged.items() if kind in ("once", "command") and runs[tag] > 1
        ],
        "no recorded step runs twice": list(_repeated_steps(seen.ledger)),
        "a flow makes each child once": [child for child, jobs in children.items() if jobs > 1],
        # A flow that never gets its signal does not end, and so counts as lost.
        "no signal is lost, doubled or out of order": [
            (tag, sent, got)
            for tag, sent, got in seen.lines("received")
            if sent != got and int(tag) not in seen.doubtful_signals
        ],
        "a slot makes one job": [
            slot for counts in (slots_run, seen.slots) for slot, n in counts.items() if n > 1
        ],
        "no slot is lost": _missing_slots(seen),
        # A flow's step waits for the store, and so may outlast `limits.retire` in an outage.
        "a healthy run is never failed by a neighbour's hang": [
            (tag, kind, reason)
            for tag, reason in seen.cut_off
            if (kind := kind_of(tag)) not in (*HANGS, *FLOWS, "crash_isolated", "outside", None)
            and not reason.startswith(KILLS + LOST_LEASES)
        ],
        "hung runs are gone": seen.stuck,
        "no process outlives the container": seen.orphans,
        "memory is flat": [memory] * (memory > MOST_MEMORY_GROWTH),
        "descriptors are flat": [descriptors] * (descriptors > MOST_DESCRIPTOR_GROWTH),
        "the container meets no error of its own": seen.internal_errors,
    }
