"""Runs' logs and progress."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from msgspec import json

from ..model.messages import Beat, LogChunk
from ..model.replies import LogPage
from ..model.text import format_size
from .database import Database
from .schema import SUCCEEDED
from .transaction import Transaction

PAGE = 1 << 20
#: A log no larger than this is not worth replacing by a note that it was dropped.
LARGEST_NOTE = 100


def append(tx: Transaction, owner: int, chunks: Sequence[LogChunk], limit: int) -> None:
    """Past the limit, a log keeps its start and its end. A job's earlier logs share one such limit."""
    if repeated := {chunk.job for chunk in chunks if chunk.position == 0 and chunk.claim > 1}:
        _trim_earlier(tx, repeated, limit)
    tx.db.each(
        "job INT, claim INT, pos INT, data BLOB",
        [(chunk.job, chunk.claim, chunk.position, chunk.data) for chunk in chunks],
        "INSERT INTO logs SELECT id, attempts, r.pos, r.data FROM r CROSS JOIN jobs"
        " WHERE id = r.job AND jobs.claim = r.claim AND owner = ? ON CONFLICT DO NOTHING",
        owner,
    )
    ends = {chunk.job: end for chunk in chunks if (end := chunk.position + len(chunk.data)) > limit}
    for job, end in ends.items():
        tx.db.run(
            "DELETE FROM logs WHERE job = ? AND attempt = (SELECT attempts FROM jobs WHERE id = ?)"
            " AND pos + octet_length(data) > ? AND pos < ?",
            job, job, limit // 2, end - limit // 2,
        )  # fmt: skip
    tx.moved += [chunk.job for chunk in chunks]
    tx.memory.bytes_added += sum(len(chunk.data) for chunk in chunks)
    tx.newsworthy = True


def _trim_earlier(tx: Transaction, jobs: Collection[int], limit: int) -> None:
    """Each job keeps the log of its previous attempt, and as many before that as fit."""
    totals: Counter[int] = Counter()
    dropped = []
    for job, attempt, size in _sizes(tx.db, jobs):
        if totals[job] and totals[job] + size > limit and size > LARGEST_NOTE:
            dropped.append((job, attempt))
        totals[job] += size
    _replace_by_note(tx, dropped, "limits.log")


def drop(tx: Transaction, jobs: Collection[int]) -> None:
    """Drop the logs of finished jobs which must stay, for the sake of `keep.bytes`."""
    finished = tx.db.column(
        f"SELECT id FROM jobs WHERE id IN [?] AND state + 0 >= {SUCCEEDED}", tx.db.ids(jobs)
    )
    large = [(job, attempt) for job, attempt, size in _sizes(tx.db, finished) if size > LARGEST_NOTE]
    _replace_by_note(tx, large, "keep.bytes")


def _sizes(db: Database, jobs: Collection[int]) -> list[tuple[int, int, int]]:
    """The job, attempt and size of each log, newest first."""
    rows = db.run(
        "SELECT job, attempt, sum(octet_length(data)) FROM logs WHERE job IN [?] GROUP BY 1, 2", db.ids(jobs)
    )
    return sorted(rows, reverse=True)


def _replace_by_note(tx: Transaction, runs: list[tuple[int, int]], setting: str) -> None:
    columns, note = "which INT, number INT", f"[The log of this run was dropped ({setting})]\n"
    tx.db.each(columns, runs, "DELETE FROM logs WHERE (job, attempt) IN (SELECT which, number FROM r)")
    tx.db.each(columns, runs, "INSERT INTO logs SELECT which, number, 0, ? FROM r", note.encode())


def add_note(tx: Transaction, owner: int, job: int, claim: int, text: str, limit: int) -> None:
    """A last word on a run whose host can no longer write one."""
    end = tx.db.value(
        "SELECT max(pos + octet_length(data)) FROM logs WHERE job = ?"
        " AND attempt = (SELECT attempts FROM jobs WHERE id = ?)",
        job, job,
    )  # fmt: skip
    append(tx, owner, [LogChunk(job, claim, end or 0, text.encode(errors="replace"))], limit)


def set_progress(tx: Transaction, owner: int, beats: Sequence[Beat]) -> None:
    tx.db.each(
        "job INT, claim INT, progress BLOB",
        list({beat.job: (beat.job, beat.claim, json.encode(beat.progress)) for beat in beats}.values()),
        "UPDATE jobs SET progress = r.progress FROM r"
        " WHERE id = r.job AND jobs.claim = r.claim AND owner = ?",
        owner,
    )
    tx.moved += [beat.job for beat in beats]
    tx.newsworthy = True


def whole(db: Database, job: int, attempt: int) -> str:
    rows = db.run("SELECT pos, data FROM logs WHERE job = ? AND attempt = ? ORDER BY pos", job, attempt)
    return _text(rows, 0)[0]


def whole_of(db: Database, jobs: Collection[int]) -> dict[tuple[int, int], str]:
    """Every log of the jobs, by job and attempt."""
    rows = db.run("SELECT job, attempt, pos, data FROM logs WHERE job IN [?] ORDER BY 1, 2, 3", db.ids(jobs))
    by_run = groupby(rows, lambda row: row[:2])
    return {run: _text((row[2:] for row in chunks), 0)[0] for run, chunks in by_run}


def end_of(db: Database, job: int) -> str:
    """The last few chunks of the log of the job's latest run."""
    rows = db.run(
        "SELECT pos, data FROM logs WHERE job = ? AND attempt = (SELECT attempts FROM jobs WHERE id = ?)"
        " ORDER BY pos DESC LIMIT 20",
        job, job,
    )  # fmt: skip
    return _text(reversed(rows), rows[-1][0])[0] if rows else ""


def read(db: Database, job: int, attempt: int, position: int) -> LogPage:
    """A page of the log from `position`, the position to ask for next, and whether more is stored."""
    sizes = db.run(
        "SELECT pos, octet_length(data) FROM logs WHERE job = ? AND attempt = ? AND pos >= ?"
        " ORDER BY pos LIMIT 5001",
        job, attempt, position,
    )  # fmt: skip
    count = total = 0
    while count < min(len(sizes), 5000) and total < PAGE:
        count, total = count + 1, total + sizes[count][1]
    rows = db.run(
        "SELECT pos, data FROM logs WHERE job = ? AND attempt = ? AND pos >= ? ORDER BY pos LIMIT ?",
        job, attempt, position, count,
    )  # fmt: skip
    text, position = _text(rows, position)
    return {"text": text, "position": position, "more": count < len(sizes)}


def _text(chunks: Iterable[tuple[int, bytes]], position: int) -> tuple[str, int]:
    """The chunks from a position on, with a note in each gap, and the position of their end."""
    parts = []
    for start, data in chunks:
        if start > position:
            parts.append(f"\n[{format_size(start - position)} of the log left out (limits.log)]\n".encode())
        parts.append(data)
        position = start + len(data)
    return b"".join(parts).decode(errors="replace"), position
