"""Runs' logs and progress."""

from collections.abc import Sequence
from typing import Any

from msgspec import json

from ..model.messages import Beat, LogChunk
from ..model.text import format_size
from .database import Database
from .transaction import Transaction

PAGE = 1 << 20


def append(tx: Transaction, owner: int, chunks: Sequence[LogChunk], limit: int) -> None:
    """Past the limit, a log keeps its start and its end."""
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
    tx.newsworthy = True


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
    pages = [read(db, job, attempt, 0)]
    while pages[-1]["more"]:
        pages.append(read(db, job, attempt, pages[-1]["position"]))
    return "".join(page["text"] for page in pages)


def read(db: Database, job: int, attempt: int, position: int) -> dict[str, Any]:
    """A page of the log from `position`, the position to ask for next, and whether more is stored."""
    sizes = db.run(
        "SELECT pos, octet_length(data) FROM logs WHERE job = ? AND attempt = ? AND pos >= ?"
        " ORDER BY pos LIMIT 5001",
        job, attempt, position,
    )  # fmt: skip
    count = total = 0
    while count < min(len(sizes), 5000) and total < PAGE:
        count, total = count + 1, total + sizes[count][1]
    parts = []
    for start, data in db.run(
        "SELECT pos, data FROM logs WHERE job = ? AND attempt = ? AND pos >= ? ORDER BY pos LIMIT ?",
        job, attempt, position, count,
    ):  # fmt: skip
        if start > position:
            parts.append(f"\n[{format_size(start - position)} of the log left out (limits.log)]\n".encode())
        parts.append(data)
        position = start + len(data)
    return {
        "text": b"".join(parts).decode(errors="replace"),
        "position": position,
        "more": count < len(sizes),
    }
