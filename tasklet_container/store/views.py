"""Jobs, runs and batches as clients see them."""

from collections.abc import Callable, Collection
from itertools import starmap
from typing import Any, TypeVar

from msgspec import Raw, Struct, json

from ..model.errors import NotFound
from ..model.jobs import FINISHED, NULL, STATES, JobView, Outcome, Progress, Report, iso
from ..model.replies import BatchView, RunView
from ..model.secrets import Masker, mask, may_name_a_secret, secrets_in
from ..model.text import format_duration
from . import blocking, causes, listing, steps
from .database import Database
from .schema import BEING_PRUNED, BLOCKED, LANE_HEAD, MAY_EXPIRE, PENDING, RUNNING, SUCCEEDED, WHOLE_ARGUMENTS
from .transaction import TALLY

T = TypeVar("T")
LARGEST_LISTED = 16 * 1024
_WHOLE = 1 << 40
_read_report = json.Decoder(Report).decode
_progress = json.Decoder(Progress).decode
_NO_REPORT = Report()
_IS_WHOLE = f"coalesce(b.finished_at, 0) <> {BEING_PRUNED}"
_SELECT = f"""SELECT j.id, state, profile, tasklet, origin, queue, topic, priority, batch, attempts, cancel,
    held, CASE WHEN {MAY_EXPIRE} THEN expires_at END,
    scheduled_for, submitted_at, started_at, finished_at, actor, unique_key, asked_by, run_by, label,
    progress, CASE WHEN coalesce(octet_length(arguments), {_WHOLE}) <= ? THEN {WHOLE_ARGUMENTS} END,
    CASE WHEN octet_length(result) <= ? THEN result END, octet_length(result), report, wake_at, ties
    FROM jobs j CROSS JOIN lanes l WHERE j.id IN [?] AND l.id = lane + 0 ORDER BY j.id DESC"""


class _JobRow(Struct, gc=False):
    """A row of `_SELECT`. Arguments and a result that are too large are None."""

    id: int
    state: int
    profile: str
    tasklet: str
    origin: str
    queue: str
    topic: str
    priority: int
    batch: int | None
    attempts: int
    cancel: int
    held: int
    expires_at: float | None
    scheduled_for: float | None
    submitted_at: float
    started_at: float | None
    finished_at: float | None
    actor: str | None
    unique_key: str | None
    asked_by: str | None
    run_by: str | None
    label: bytes | None
    progress: bytes | None
    arguments: bytes | None
    result: bytes | None
    result_size: int | None
    report: bytes | None
    wake_at: float | None
    ties: bytes | None


def jobs(
    db: Database, ids: Collection[int], now: float, whole: bool = False, reveal: bool = False
) -> list[JobView]:
    """Newest first. Without `whole`, large values are left out. `reveal` unmasks payload and result."""
    largest = _WHOLE if whole else LARGEST_LISTED
    return [
        _explained(db, row, _view(row, reveal, reveal), now)
        for row in starmap(_JobRow, db.run(_SELECT, largest, largest, db.ids(ids)))
    ]


def outcome(db: Database, job_id: int, now: float, masked: bool = False) -> JobView:
    """For those who wait: with any result, but without large arguments, which they sent themselves."""
    row = _JobRow(*_only(db.run(_SELECT, LARGEST_LISTED, _WHOLE, db.ids([job_id])), job_id))
    return _explained(db, row, _view(row, whole_result=not masked), now)


def outcomes_by_commit(db: Database, ids: Collection[int]) -> Callable[[], list[JobView]]:
    """As `outcome`. Call what it returns once the transaction has been committed."""
    rows = db.run_soon(_SELECT, LARGEST_LISTED, _WHOLE, db.ids(ids))
    return lambda: [_view(_JobRow(*row), whole_result=True) for row in rows]


def outlines(db: Database, ids: Collection[int]) -> list[JobView]:
    """Only where each job belongs, and its state."""
    rows = db.run(
        "SELECT j.id, state, profile, tasklet, origin, queue, topic, batch, actor"
        " FROM jobs j CROSS JOIN lanes l WHERE j.id IN [?] AND l.id = lane + 0",
        db.ids(ids),
    )
    return [
        JobView(
            id=job_id, state=STATES[TALLY[state]], profile=profile or None, tasklet=tasklet or None,
            origin=origin, queue=queue or None, topic=topic or None, batch=batch, actor=actor,
        )
        for job_id, state, profile, tasklet, origin, queue, topic, batch, actor in rows
    ]  # fmt: skip


def job(db: Database, job_id: int, now: float, reveal: bool = False) -> JobView:
    return _only(jobs(db, [job_id], now, whole=True, reveal=reveal), job_id)


def attempts(db: Database, job_id: int) -> int:
    return int(_only(db.column("SELECT attempts FROM jobs WHERE id = ?", job_id), job_id))


def _only(found: list[T], job_id: int) -> T:
    if not found:
        raise no_such_job(job_id)
    return found[0]


def unfinished(db: Database, ids: Collection[int]) -> set[int]:
    return set(db.column(f"SELECT id FROM jobs WHERE id IN [?] AND state + 0 <= {RUNNING}", db.ids(ids)))


def no_such_job(job_id: int) -> NotFound:
    return NotFound(f"There is no job {job_id}; it may have been deleted or pruned")


def _report(stored: bytes | None) -> Report:
    return _read_report(stored) if stored else _NO_REPORT


def _explained(db: Database, row: _JobRow, view: JobView, now: float) -> JobView:
    if row.state == BLOCKED:
        view.waiting_for = _obstacle(db, view, row, now)
        view.estimate = row.wake_at and round(max(row.wake_at - now, 0), 3)
    return view


def _view(row: _JobRow, whole_result: bool, whole_payload: bool = False) -> JobView:
    report, arguments, result = _report(row.report), row.arguments, row.result
    is_result_left_out = bool(row.result_size and not result)
    view = JobView(
        id=row.id, profile=row.profile or None, tasklet=row.tasklet or None, state=STATES[TALLY[row.state]],
        result=Raw(result) if result else NULL, error=report.error, attempts=row.attempts,
        progress=_progress(row.progress) if row.progress else None, warnings=report.warnings,
        scheduled_for=iso(row.scheduled_for), expires_at=iso(row.expires_at),
        submitted_at=iso(row.submitted_at), started_at=iso(row.started_at), finished_at=iso(row.finished_at),
        priority=row.priority, origin=row.origin, asked_by=row.asked_by, run_by=row.run_by,
        cancel_requested=bool(row.cancel), suspended=bool(row.held), unique=row.unique_key, batch=row.batch,
        actor=row.actor, queue=row.queue or None, topic=row.topic or None, message=report.message,
        abridged=arguments is None or is_result_left_out,
        result_error=report.result_error, result_hidden=is_result_left_out,
    )  # fmt: skip
    value = shown = arguments and json.decode(arguments)
    # Masking walks every part in Python, and would hold up the container over a large value.
    if may_need_masking := arguments and _may_need_masking(arguments):
        shown = mask(value)
    if row.queue:
        view.payload = (Raw(arguments) if arguments else None) if whole_payload else shown
    else:
        view.arguments = shown
    if result and not whole_result and (masked := masked_result(result, report, may_need_masking and value)):
        view.result, view.result_hidden = Raw(masked), True
    if row.label:
        view.name, view.note = json.decode(row.label)
    return view


def _may_need_masking(stored: bytes) -> bool:
    """An escape could hide a secret's name or a URL from the search."""
    return any(each in stored for each in (b"://", b"\\u", b"\\/")) or may_name_a_secret(stored.decode())


def masked_result(result: bytes, report: Report, arguments: Any) -> bytes | None:
    """The result as listings and pages show it, or None where there is nothing to mask."""
    secrets = [*report.result_secrets, *secrets_in(arguments)]
    if not (secrets or _may_need_masking(result)):
        return None
    masked = Masker(secrets).value(value := json.decode(result))
    return None if masked == value else json.encode(masked)


def secrets_given(db: Database, job_id: int) -> list[str]:
    """Those in a job's arguments or payload."""
    stored = db.value(f"SELECT {WHOLE_ARGUMENTS} FROM jobs j WHERE id = ?", job_id)
    return list(secrets_in(json.decode(stored))) if stored and may_name_a_secret(stored.decode()) else []


def _obstacle(db: Database, view: JobView, row: _JobRow, now: float) -> str:
    if view.suspended:
        return "someone to resume it"
    if view.started_at:
        return steps.awaited_words(db, view.id, now)
    if row.wake_at:
        what = (
            "its retry"
            if _report(row.report).outcome in (Outcome.FAILED, Outcome.HUNG)
            else "its delay to end"
        )
        return f"{what}, in {format_duration(row.wake_at - now)}"
    tied = blocking.read_ties(row.ties or b"{}")
    for cause in (*tied.after, *tied.after_finished):
        if db.run(f"SELECT 1 FROM waits WHERE cause = ? AND job = ? AND outcome = {PENDING}", cause, view.id):
            return f"{'batch' if db.run('SELECT 1 FROM batches WHERE id = ?', cause) else 'job'} {cause}"
    for name, holder in blocking.holders(db, tied.locks).items():
        if holder != view.id:
            return f"{'its schedule' if name.startswith('schedule ') else name}, held by job {holder}"
    return "a job that its batch shares with another"


def jobs_ahead(db: Database, ids: Collection[int]) -> dict[int, int]:
    """For each of some ready jobs, about how many of its lane's go before it."""
    lanes: dict[int, int] = dict(db.run("SELECT id, lane FROM jobs WHERE id IN [?]", db.ids(ids)))
    heads = db.run(
        f"SELECT scope, queued, {LANE_HEAD} FROM tallies WHERE scope IN [?]", db.ids(set(lanes.values()))
    )
    ahead = {}
    lines = {lane: (queued, head) for lane, queued, head in heads if head}
    for job, lane in lanes.items():
        queued, head = lines.get(lane, (1, job))
        ahead[job] = min(queued - 1, job - head) if head <= job else queued - 1
    return ahead


def jobs_ahead_in_locks(db: Database, job_id: int, most: int = 10_000) -> int:
    """The longest line before a job that waits for nothing but its locks. Zero for any other job."""
    rows = db.run(f"SELECT ties, blockers FROM jobs WHERE id = ? AND state + 0 = {BLOCKED}", job_id)
    for ties, blockers in rows:
        count = "SELECT count(*) FROM (SELECT 1 FROM locks WHERE name = ? AND turn < ? LIMIT ?) capped"
        lines = [db.value(count, name, job_id, most) for name in blocking.read_ties(ties or b"{}").locks]
        if sum(map(bool, lines)) == blockers:
            return int(max(lines))
    return 0


def runs(db: Database, job_id: int) -> list[RunView]:
    """The attempts at a job that are on record, oldest first."""
    attempts(db, job_id)
    return runs_of(db, [job_id])[job_id]


def runs_of(db: Database, ids: Collection[int]) -> dict[int, list[RunView]]:
    columns, listed = "started_at, finished_at, run_by, progress, report", db.ids(ids)
    latest = db.run(
        f"SELECT id, attempts, {columns} FROM jobs WHERE id IN [?]"
        f" AND (state + 0 >= {RUNNING} OR started_at IS NOT NULL) AND attempts > 0",
        listed,
    )
    earlier = db.run(f"SELECT job, attempt, {columns} FROM runs WHERE job IN [?]", listed)
    # A job that was cancelled while it waited for a retry has the same attempt in both, truly in `runs`.
    rows = {(job, attempt): fields for job, attempt, *fields in latest + earlier}
    found: dict[int, list[RunView]] = {job: [] for job in ids}
    for job, attempt in sorted(rows):
        found[job].append(_run(attempt, *rows[job, attempt]))
    return found


def _run(
    attempt: int,
    started: float | None,
    finished: float | None,
    run_by: str | None,
    progress: bytes | None,
    stored: bytes | None,
) -> RunView:
    report = _report(stored)
    outcome = report.outcome if finished or report.outcome is Outcome.WAITING else None
    return {
        "attempt": attempt, "outcome": outcome, "error": report.error,
        "warnings": report.warnings, "message": report.message,
        "progress": Raw(progress) if progress else None,
        "started_at": iso(started), "finished_at": iso(finished), "run_by": run_by,
    }  # fmt: skip


def batch_items(db: Database, batch: int) -> list[tuple[int, bool]]:
    """For each item in the order given: its job, and whether that had its unique key already."""
    rows = db.run(f"SELECT last_job, borrowed FROM batches b WHERE id = ? AND {_IS_WHOLE}", batch)
    if not rows:
        raise _no_such_batch(batch)
    [(last_job, stored)] = rows
    borrowed = json.decode(stored, type=dict[int, int])
    own = iter(range(batch + 1, last_job + 1))
    items = range(last_job - batch + len(borrowed))
    return [(borrowed[item], True) if item in borrowed else (next(own), False) for item in items]


def batch_jobs(db: Database, batch: int) -> list[int]:
    return [job for job, _ in batch_items(db, batch)]


def batch(db: Database, batch_id: int) -> BatchView:
    for found in batches(db, [batch_id]):
        return found
    raise _no_such_batch(batch_id)


def _no_such_batch(batch_id: int) -> NotFound:
    return NotFound(f"There is no batch {batch_id}; it may have been pruned")


def batches(db: Database, ids: Collection[int]) -> list[BatchView]:
    """A job that several items share counts once."""
    found: list[BatchView] = []
    for batch, last_job, profile, tasklet, submitted, borrowed, *figures in db.run(
        "SELECT b.id, last_job, profile, tasklet, submitted_at, borrowed, queued, running, succeeded, failed,"
        " cancelled, deleted_succeeded, deleted_failed, deleted_cancelled"
        f" FROM batches b LEFT JOIN tallies ON scope = -b.id WHERE b.id IN [?] AND {_IS_WHOLE}"
        " ORDER BY b.id DESC",
        db.ids(ids),
    ):
        counts = [n or 0 for n in figures[:5]]
        deleted = dict(zip(FINISHED, figures[5:], strict=True))
        outside = {job for job in json.decode(borrowed).values() if not batch < job <= last_job}
        states = causes.states(db, outside).items() if outside else ()
        for _, state in states:
            counts[TALLY[state]] += 1
        found.append(
            {"id": batch, "profile": profile, "tasklet": tasklet, "submitted_at": iso(submitted),
             "total": sum(counts), "done": sum(counts[2:]), **listing.total([counts]), "deleted": deleted}
        )  # fmt: skip
    return found


def results(db: Database, ids: list[int], masked: bool = False) -> list[tuple[int, str | None, Raw]]:
    """The id, state and result of each job. A job that is gone has no state.

    A success whose value could not be stored has a state of its own, so that null is not taken for the value.
    """
    found: dict[int, tuple[int, str | None, Raw]] = {}
    shown = {view.id: view.result for view in jobs(db, ids, 0, whole=True)} if masked else {}
    for job, state, result, report in db.run(
        "SELECT id, state, result, report FROM jobs WHERE id IN [?]", db.ids(ids)
    ):
        is_lost = state == SUCCEEDED and _report(report).result_error
        value = shown[job] if masked else Raw(result or NULL)
        found[job] = job, "result_unavailable" if is_lost else STATES[TALLY[state]], value
    return [found.get(job) or (job, None, NULL) for job in ids]
