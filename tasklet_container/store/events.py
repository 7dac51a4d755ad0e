"""Events. Their handlers' jobs are added in the transaction that caused them."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from ..model.tasklets import Event
from ..model.tokens import Token
from . import intake, views
from .transaction import Transaction

_JOB_FIELDS = (
    "id", "profile", "tasklet", "queue", "state", "error", "attempts", "warnings", "arguments", "result",
    "batch", "actor", "scheduled_for", "started_at", "finished_at", "topic", "payload", "unique", "abridged",
    "result_error", "result_hidden",
)  # fmt: skip


def emit(
    tx: Transaction, name: str, data: Sequence[Any], quiet: bool = False, token: Token | None = None
) -> list[int]:
    """One event for each item of `data`. A token's event reaches only the handlers in its profiles."""
    jobs = [
        intake.job_with_first(profile, tasklet, Event(name, item))
        for profile, tasklet in tx.catalog.listeners.get(name, ())
        if token is None or token.profiles is None or profile in token.profiles
        for item in data
    ]
    asked_by = f"{token.label}: event {name}" if token else f"event {name}"
    return intake.add(tx, jobs, asked_by, quiet).ids if jobs else []


def emit_about_jobs(tx: Transaction, name: str, jobs: list[int]) -> None:
    """Secrets are masked and large values left out, as in a listing: alerts tend to leave the machine."""
    if jobs and name in tx.catalog.listeners:
        # A handler that crashes its host causes a start-up, which must not call the handler again.
        found = [
            structs.asdict(view)
            for view in reversed(views.jobs(tx.db, jobs, tx.now))
            if view.origin != "pinned" or view.state != "succeeded"
        ]
        emit(tx, name, [{field: view[field] for field in _JOB_FIELDS} for view in found], quiet=True)


def is_quiet(tx: Transaction, job: int | None) -> bool:
    """Work that a handler of a `job.*` event asks for is as quiet as the handler, so no loop can form."""
    return bool(job and tx.db.value("SELECT quiet FROM jobs WHERE id = ?", job))
