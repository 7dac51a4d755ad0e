"""The steps of flows, and how a flow rests between its runs.

A flow that waits is a blocked job with one blocker, which the first of its waits to end takes away. It is the
only queued job that has a `started_at`, as it is in the middle of an attempt.
"""

from collections.abc import Collection, Sequence
from math import inf

from msgspec import Raw, json
from msgspec.structs import astuple

from ..model.flows import MOST_BYTES, MOST_STEPS, History, Step, StepReport, StepWrite, read_report
from ..model.jobs import NULL, ClaimedRun, iso
from ..model.replies import StepView
from ..model.secrets import Masker
from ..model.text import format_duration
from . import blocking
from .claims import NEXT_ATTEMPT
from .database import Database
from .schema import BLOCKED, FAILED, PENDING, RUNNING
from .transaction import Transaction

#: Conditions on a child.
UNFINISHED, UNSUCCESSFUL = f"state + 0 <= {RUNNING}", f"state + 0 >= {FAILED}"
_NAMES = ", ".join(Step.__struct_fields__)
_COLUMNS = (
    "job INT, claim INT, position INT, kind TEXT, name TEXT, number INT, fingerprint BLOB, state TEXT,"
    " started_at REAL, finished_at REAL, due_at REAL, child INT, result BLOB, report BLOB"
)
_NEW_VALUES = ", ".join(f"{name} = excluded.{name}" for name in ("claim", *Step.__struct_fields__))
# Word of a running step can come late, and must not undo that step's end.
_SAVE = (
    f"INSERT INTO steps (job, claim, {_NAMES}) SELECT r.* FROM r CROSS JOIN jobs j"
    " WHERE j.id = r.job AND j.claim + 0 = r.claim AND owner + 0 * r.job = ? ON CONFLICT (job, position)"
    f" DO UPDATE SET {_NEW_VALUES}"
    " WHERE excluded.state <> 'running' OR steps.claim < excluded.claim RETURNING job, claim"
)
#: Of the step `s`: the flow's latest run ended while waiting for it.
_IS_AWAITED = "s.state = 'waiting' AND s.claim = (SELECT claim FROM jobs WHERE id = s.job)"


def save_if_claimed(tx: Transaction, writes: Sequence[StepWrite]) -> set[tuple[int, int]]:
    """Returns the job and claim of the writes that were accepted. Their commit will be synced."""
    rows = {}
    for write in writes:
        for step in write.steps:
            key = write.job, write.claim, step.position
            if step.state != "running" or key not in rows:
                rows[key] = write.job, write.claim, *astuple(step)
            tx.sync |= step.state != "running"
            tx.memory.bytes_added += len(step.result or b"")
        tx.moved.append(write.job)
    return set(tx.db.each(_COLUMNS, list(rows.values()), _SAVE, tx.owner))


def at_position(db: Database, job: int, position: int) -> Step | None:
    rows = db.run(f"SELECT {_NAMES} FROM steps WHERE job = ? AND position = ?", job, position)
    return Step(*rows[0]) if rows else None


def add_histories(tx: Transaction, runs: Sequence[ClaimedRun]) -> None:
    """For runs of flows that are about to be claimed."""
    db, by_job = tx.db, {run.job: run for run in runs}
    histories = {
        job: History(submitted_at, started_at is not None, log_size or 0)
        for job, submitted_at, started_at, log_size in db.run(
            "SELECT id, submitted_at, started_at, (SELECT pos + octet_length(data) FROM logs WHERE job = id"
            f" AND attempt = {NEXT_ATTEMPT} ORDER BY pos DESC LIMIT 1) FROM jobs WHERE id IN [?]",
            db.ids(list(by_job)),
        )
    }
    if repeated := [run.job for run in runs if run.claim > 1]:
        for job, *fields in db.run(f"SELECT job, {_NAMES} FROM steps WHERE job IN [?]", db.ids(repeated)):
            histories[job].steps.append(Step(*fields))
    for job, history in histories.items():
        by_job[job].history = history


def wake_times(tx: Transaction, flows: Collection[int]) -> dict[int, float]:
    """When each flow that has just ended its run to wait must go on, if nothing wakes it sooner.

    What it waits for may have come since it asked, when there was nothing to wake yet.
    """
    if not flows:
        return {}
    rows = tx.db.run(
        "SELECT job, min(CASE WHEN kind = 'receive' AND EXISTS (SELECT 1 FROM signals g WHERE g.job = s.job"
        " AND g.name = s.name) OR child IS NOT NULL AND NOT EXISTS (SELECT 1 FROM waits w WHERE cause = child"
        f" AND w.job = s.job AND outcome = {PENDING}) THEN 0 ELSE due_at END) FROM steps s"
        f" WHERE job IN [?] AND {_IS_AWAITED} GROUP BY job",
        tx.db.ids(flows),
    )
    return dict.fromkeys(flows, 0.0) | {job: inf if due_at is None else due_at for job, due_at in rows}


def wake(tx: Transaction, flows: Collection[int]) -> None:
    if not flows:
        return
    woken = tx.db.column(
        f"UPDATE jobs SET wake_at = NULL WHERE id IN [?] AND state + 0 = {BLOCKED}"
        " AND started_at IS NOT NULL AND blockers > held RETURNING id",
        tx.db.ids(flows),
    )
    blocking.shift(tx, ((job, -1) for job in woken))
    tx.moved += woken


def children_in(db: Database, jobs_and_batches: Collection[int], condition: str) -> list[int]:
    """Those of the jobs, and of the batches' jobs, that meet a condition."""
    if not jobs_and_batches:
        return []
    listed = db.ids(jobs_and_batches)
    return db.column(
        f"SELECT id FROM jobs WHERE id IN [?] AND {condition} UNION ALL SELECT j.id FROM batches b"
        f" CROSS JOIN jobs j WHERE b.id IN [?] AND j.id > b.id AND j.id <= b.last_job AND {condition}",
        listed, listed,
    )  # fmt: skip


def needed_children(db: Database, flows: Collection[int], condition: str) -> list[int]:
    """The children that meet a condition, of the steps that these flows have yet to get past."""
    if not flows:
        return []
    needed = db.column(
        "SELECT child FROM steps WHERE job IN [?] AND state IN ('waiting', 'failed') AND child IS NOT NULL",
        db.ids(flows),
    )
    return children_in(db, needed, condition)


def awaited_words(db: Database, job: int, now: float) -> str:
    """What a resting flow waits for."""
    rows = db.run(
        f"SELECT kind, name, due_at, child FROM steps s WHERE job = ? AND {_IS_AWAITED} ORDER BY position",
        job,
    )
    if not rows:
        return "its turn"
    (kind, name, due_at, child), *others = rows
    left = format_duration(max((due_at or 0) - now, 0))
    if kind == "sleep":
        words = f"its sleep to end, in {left}"
    elif kind == "receive":
        words = f"the signal {name}" + (f" or its timeout, in {left}" if due_at else "")
    else:
        words = f"{'job' if kind == 'call' else 'batch'} {child} ({name})"
    return f"{words}, and {len(others)} more" if others else words


def listed(
    db: Database,
    job: int,
    secrets: Collection[str],
    after: int = 0,
    limit: int = MOST_STEPS,
    largest: int = MOST_BYTES,
) -> list[StepView]:
    """Steps as clients see them, with secrets masked. Results above the `largest` size are left out."""
    columns = _NAMES.replace("result", "CASE WHEN octet_length(result) <= ? THEN result END")
    rows = db.run(
        f"SELECT {columns}, octet_length(result), claim = (SELECT claim FROM jobs WHERE id = job),"
        " (SELECT j.state FROM jobs j WHERE id = job) FROM steps"
        " WHERE job = ? AND position > ? ORDER BY position LIMIT ?",
        largest, job, after, limit,
    )  # fmt: skip
    views: list[StepView] = []
    for *fields, size, is_of_latest_run, job_state in rows:
        step = Step(*fields)
        report = read_report(step.report) if step.report else StepReport()
        state: str = "failed" if step.state == "caught" else step.state
        is_cut_off = state == "running" and not (is_of_latest_run and job_state == RUNNING)
        if is_cut_off or (state == "waiting" and job_state > RUNNING):
            state = "interrupted"
        failure = report.failure
        result = step.result and json.encode(
            Masker([*secrets, *report.secrets]).value(json.decode(step.result))
        )
        views.append(
            {"position": step.position, "name": step.name, "number": step.number, "kind": step.kind,
             "state": state, "result": Raw(result) if result else NULL, "abridged": bool(size and not result),
             "error": None if failure is None
             else {"type": failure.types[0].partition(":")[2], "message": failure.message},
             "caught": step.state == "caught", "warnings": report.warnings,
             "job": step.child if step.kind == "call" else None,
             "batch": step.child if step.kind == "map" else None, "started_at": iso(step.started_at),
             "finished_at": iso(step.finished_at), "due_at": iso(step.due_at)}
        )  # fmt: skip
    return views
