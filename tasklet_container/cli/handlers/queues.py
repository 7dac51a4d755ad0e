"""`tasklets queue`."""

from __future__ import annotations

import sys
from typing import Any

from ...model.errors import NotFound
from ...model.jobs import STATES
from ..context import Context
from ..output import table
from ..parsing import json_value
from ..views import words
from ..views.jobs import listing
from .running import add_job, show_added

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...model.replies import JobPage, QueueView


def list_queues(context: Context) -> None:
    found: list[QueueView] = context.request("queues")
    rows = [
        (each["name"], words.state("suspended" if each["suspended"] else "open"), *(each[n] for n in STATES))
        for each in found
    ]
    context.show(found, table(("QUEUE", "STATE", *map(str.upper, STATES)), rows) if rows else ["No queues"])


def create(context: Context, queue: str) -> None:
    context.show(context.request("queue", name=queue, create=True), [f"Queue {queue} is ready"])


def add(
    context: Context,
    queue: str,
    payload: str,
    topic: str | None,
    name: str | None,
    note: str | None,
    **options: Any,
) -> None:
    value = json_value(sys.stdin.buffer.read() if payload == "-" else payload, "The payload")
    given = {option: each for option, each in options.items() if each is not None}
    request = {"queue": queue, "payload": value, "topic": topic, "name": name, "note": note, "options": given}
    show_added(context, add_job(context, "queue.add", request))


def jobs(context: Context, queue: str, state: list[str], **selection: Any) -> None:
    context.request("queue", name=queue)
    page: JobPage = context.request("jobs", queue=queue, states=state or ["queued", "running"], **selection)
    context.show(page["jobs"], listing(page))


def _require_member(context: Context, queue: str, job: int) -> None:
    context.request("queue", name=queue)
    if context.request("job", id=job)["queue"] != queue:
        raise NotFound(f"Job {job} is not in queue {queue}")


def _set_suspended(context: Context, queue: str, job: int | None, suspended: bool) -> None:
    verb = "Suspended" if suspended else "Resumed"
    if job is None:
        context.show(
            context.request("queue.suspend", name=queue, suspended=suspended), [f"{verb} queue {queue}"]
        )
    else:
        _require_member(context, queue, job)
        context.show(context.request("hold", id=job, held=suspended), [f"{verb} job {job}"])


def suspend(context: Context, queue: str, job: int | None) -> None:
    _set_suspended(context, queue, job, True)


def resume(context: Context, queue: str, job: int | None) -> None:
    _set_suspended(context, queue, job, False)


def delete(context: Context, queue: str, job: int | None, force: bool) -> None:
    if job is None:
        context.request("queue.delete", name=queue, force=force)
        context.show({"name": queue, "deleted": True}, [f"Deleted queue {queue}"])
    else:
        _require_member(context, queue, job)
        context.show(context.request("delete", ids=[job]), [f"Deleted job {job}"])
