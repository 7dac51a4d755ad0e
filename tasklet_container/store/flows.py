"""What flows wait for: time, signals and child jobs. Asking for a wait again has no further effect."""

from collections.abc import Sequence

from msgspec import json
from msgspec.structs import replace

from ..model.errors import (
    ClaimLost,
    InvalidInput,
    JobCancelled,
    JobFailed,
    NotFound,
    ResultUnavailable,
    did_you_mean,
)
from ..model.flows import MOST_BYTES, Step, StepReport, StepWrite, failure_of
from ..model.jobs import STATES, Report
from ..model.policy import Policy
from ..model.text import format_size
from . import blocking, causes, endings, events, intake, job_control, steps, views
from .catalog import Lane
from .schema import BY_FLOW, CANCELLED, FAILED, SUCCEEDED
from .transaction import TALLY, Transaction

#: How many signals a flow may have that it has not received.
MOST_SIGNALS = 10_000
_read_report, _read_policy = json.Decoder(Report).decode, json.Decoder(Policy).decode


def wait(tx: Transaction, job: int, claim: int, asked: Step, seconds: float | None = None) -> Step:
    """Begin a wait, or look at it again. `seconds` is the length of a sleep, or the timeout for a signal.

    A wait that has gone wrong stays on record as waiting, until its flow tells what it did about the error.
    """
    step = steps.at_position(tx.db, job, asked.position) or asked
    if step.state == "succeeded":
        return step
    if step.state == "failed" and step.child:
        _retry_children(tx, step.child)
    if step.state != "waiting":
        due_at = None if seconds is None else tx.now + seconds
        step = replace(
            asked, state="waiting", started_at=tx.now, finished_at=None, due_at=due_at, report=None
        )
    if step.child:
        answer = _with_children(tx, job, step, step.child)
    elif step.kind == "receive":
        answer = _with_signal(tx, job, step)
    else:
        answer = _succeeded(tx, step) if (step.due_at or 0) <= tx.now else step
    if not steps.save_if_claimed(tx, [StepWrite(job, claim, [step if answer.state == "failed" else answer])]):
        raise ClaimLost(f"Job {job} has been given to another run")
    return answer


def _succeeded(tx: Transaction, step: Step, result: bytes | None = None, secrets: Sequence[str] = ()) -> Step:
    report = json.encode(StepReport(secrets=tuple(secrets))) if secrets else None
    return replace(step, state="succeeded", finished_at=tx.now, result=result, report=report)


def _failed(tx: Transaction, step: Step, kind: type[Exception], message: str, **fields: int) -> Step:
    report = StepReport(failure_of(kind, message, None, **fields))
    return replace(step, state="failed", finished_at=tx.now, report=json.encode(report))


# Signals


def signal(tx: Transaction, job: int, name: str, data: bytes) -> None:
    db = tx.db
    if (state := db.value("SELECT state FROM jobs WHERE id = ?", job)) is None:
        raise views.no_such_job(job)
    if state >= SUCCEEDED:
        raise InvalidInput(f"Job {job} has ended ({STATES[TALLY[state]]}), so it can receive no signal")
    [(kept, last)] = db.run("SELECT count(*), max(serial) FROM signals WHERE job = ?", job)
    if kept >= MOST_SIGNALS:
        raise InvalidInput(f"Job {job} has yet to receive {MOST_SIGNALS:,} signals, and can hold no more")
    db.run("INSERT INTO signals VALUES (?, ?, ?, ?, ?)", job, name, (last or 0) + 1, tx.now, data)
    tx.memory.bytes_added += len(data)
    if db.run("SELECT 1 FROM steps WHERE job = ? AND name = ? AND state = 'waiting' LIMIT 1", job, name):
        steps.wake(tx, [job])


def _with_signal(tx: Transaction, job: int, step: Step) -> Step:
    """A signal counts if it was sent before the timeout, however late the flow looks."""
    oldest = "SELECT serial, at, data FROM signals WHERE job = ? AND name = ? ORDER BY serial LIMIT 1"
    for serial, sent_at, data in tx.db.run(oldest, job, step.name):
        if step.due_at is None or sent_at <= step.due_at:
            tx.db.run("DELETE FROM signals WHERE job = ? AND name = ? AND serial = ?", job, step.name, serial)
            return _succeeded(tx, step, data)
    if step.due_at is not None and step.due_at <= tx.now:
        return _failed(tx, step, TimeoutError, f"the signal {step.name} did not come in time")
    return step


# Children


def start_children(
    tx: Transaction, job: int, claim: int, asked: Step, lane: Lane, children: Sequence[intake.NewJob]
) -> Step:
    """The commit that adds the children also records the step, so they are made exactly once."""
    known = steps.at_position(tx.db, job, asked.position)
    if not (known and known.child):
        _refuse_shared_lock(tx, job, children)
        asked_by, quiet = f"job {job}", events.is_quiet(tx, job)
        if asked.kind == "map":
            child, added = intake.add_batch(tx, lane, children, asked_by, quiet)
        else:
            [child] = (added := intake.add(tx, children, asked_by, quiet)).ids
        endings.cancel_queued(tx, added.doomed)
        # The end of an awaited job is followed up, and that is where a cancel reaches its children.
        tx.db.run("UPDATE jobs SET awaited = 1 WHERE id = ?", job)
        asked = replace(asked, child=child)
    return wait(tx, job, claim, asked)


def _refuse_shared_lock(tx: Transaction, job: int, children: Sequence[intake.NewJob]) -> None:
    """A flow keeps its locks while it waits, and so do the flows that wait for it."""
    wanted = {name for child in children if child.ties for name in child.ties.locks}
    flows = [job] if wanted else []
    while flows:
        listed = tx.db.ids(flows)
        for flow, ties in tx.db.run("SELECT id, ties FROM jobs WHERE id IN [?] AND ties IS NOT NULL", listed):
            for name in wanted.intersection(blocking.read_ties(ties).locks):
                raise InvalidInput(
                    f"This would wait for ever: job {flow} holds the {name} until it has ended"
                )
        flows = tx.db.column(
            f"SELECT DISTINCT w.job FROM jobs j CROSS JOIN waits w WHERE j.id IN [?]"
            f" AND cause IN (j.id, j.batch) AND waiter = {BY_FLOW}",
            listed,
        )


def _retry_children(tx: Transaction, child: int) -> None:
    """For a flow's own retry. Only a person brings back a child that is cancelled or `at_most_once`."""
    failed = steps.children_in(tx.db, [child], f"state + 0 = {FAILED}")
    policies = tx.db.run("SELECT id, policy FROM jobs WHERE id IN [?]", tx.db.ids(failed))
    job_control.retry(tx, [job for job, kept in policies if not (kept and _read_policy(kept).at_most_once)])


def _with_children(tx: Transaction, job: int, step: Step, child: int) -> Step:
    """The step keeps a copy of the results, so a replay does not depend on the children."""
    db, verdict = tx.db, causes.watch(tx, [child]).get(child)
    advice = f"To make it anew, retry the flow from the step {step.label}"
    if verdict is not None:
        causes.record(tx, [causes.Wait.on(child, verdict, job, False)], BY_FLOW)
    if verdict is False:
        return step
    try:
        ids = views.batch_jobs(db, child) if step.kind == "map" else [child]
    except NotFound:
        return _failed(tx, step, NotFound, f"Batch {child} has been pruned. {advice}")
    listed = db.ids(ids)
    if (
        size := db.value("SELECT sum(octet_length(result)) FROM jobs WHERE id IN [?]", listed) or 0
    ) > MOST_BYTES:
        too_large = f"The results of {step.label} take {format_size(size)}, and a flow can hold"
        return _failed(tx, step, ResultUnavailable, f"{too_large} {format_size(MOST_BYTES)}")
    rows = db.run("SELECT id, state, result, report FROM jobs WHERE id IN [?]", listed)
    found = {job: (state, result, report) for job, state, result, report in rows}
    results, secrets = [], set[str]()
    for each in ids:
        if each not in found:
            return _failed(tx, step, NotFound, f"Job {each} has been deleted or pruned. {advice}")
        state, result, stored = found[each]
        if stored:
            report, who = _read_report(stored), f"Job {each} ({step.name})"
            secrets.update(report.result_secrets)
            if error := state != SUCCEEDED and report.error:
                kind, what = (
                    (JobCancelled, "was cancelled") if state == CANCELLED else (JobFailed, error.outcome)
                )
                cause = f"{error.type}: {error.message}" if error.type else error.message
                return _failed(tx, step, kind, f"{who} {what}: {cause}", job=each)
            if why := report.result_error:
                return _failed(tx, step, ResultUnavailable, f"{who} succeeded, but {why}", job=each)
        results.append(result or b"null")
    return _succeeded(
        tx, step, b"[%b]" % b",".join(results) if step.kind == "map" else results[0], [*secrets]
    )


def forget_from(tx: Transaction, job: int, label: str) -> None:
    """Forget a step and all that began later. `label` is its name, and `#2` for the second of that name."""
    db = tx.db
    views.attempts(db, job)
    positions: dict[str, int] = {}
    for position, name, number in db.run(
        "SELECT position, name, number FROM steps WHERE job = ? ORDER BY position DESC", job
    ):
        positions[name] = positions[f"{name}#{number}"] = position
    if label not in positions:
        raise NotFound(f"Job {job} has no step {label[:100]!r}{did_you_mean(label[:100], positions)}")
    forgotten = db.column(
        "DELETE FROM steps WHERE job = ? AND position >= ? RETURNING child", job, positions[label]
    )
    children = [child for child in forgotten if child]
    db.run("DELETE FROM waits WHERE job = ? AND cause IN [?]", job, db.ids(children))
    unfinished = steps.children_in(db, children, steps.UNFINISHED)
    job_control.cancel(tx, unfinished, f"job {job} was retried from an earlier step")
