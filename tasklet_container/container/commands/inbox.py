"""The command that follows an entry from the inbox to its job."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from ...core.inbox import read_request
from ...core.waits import Obstacles
from ...model.errors import NotFound
from ...model.secrets import mask
from ...store import inbox
from ...store.database import Database
from ...store.reach import EVERYTHING, Reach
from ..tasks import within
from .call import Call, EntryId, Timeout
from .deadline import Deadline
from .permissions import EVERY_ROLE
from .run_waits import as_a_wait
from .table import command

#: Even a call that does not wait gives the node this long to read the inbox's files.
_LOOK_WITHIN = 2.0


@command("entry", EVERY_ROLE, names={"id": None})
async def entry(
    call: Call,
    id: EntryId,
    transaction: Annotated[str, Meta(pattern=r"^[0-9]{1,19}\Z")] | None = None,
    timeout: Timeout = None,
) -> dict[str, Any]:
    """The job that an enqueued entry has become or, when the time is up, what the entry waits for."""
    return await as_a_wait(call, partial(_follow, call, id, transaction, timeout), timeout, Obstacles())


async def _follow(call: Call, id: str, transaction: str | None, timeout: float | None) -> dict[str, Any]:
    deadline, is_collected = Deadline(call, timeout), False
    while True:
        looked = call.node.inbox.looked.next()
        # Asked before the row is read, so that a commit between the two cannot pass for a rollback.
        is_open = transaction is not None and await deadline.read(lambda db: db.is_under_way(transaction))
        row = await deadline.read(partial(_fate, id, call.reach))
        if row and row.job > inbox.FRESH:
            return {"job": row.job, "waiting_for": None, "arguments": None}
        if row is None and not is_open:
            if is_collected:
                raise NotFound(f"There is no entry {id}: it was rolled back, or its job has been deleted")
            if is_collected := await call.node.inbox.collect_files(_LOOK_WITHIN):
                continue
        if deadline.has_passed:
            cause = "its transaction" if is_open else "the container to take it in"
            if row and row.tasklet:
                cause = f"{row.tasklet} to be loaded"
            return {"job": None, "waiting_for": cause, "arguments": _arguments(call, row)}
        await within(looked, deadline.left)


def _fate(id: str, reach: Reach, db: Database) -> inbox.Fate | None:
    """An entry that is out of reach reads as one that does not exist."""
    row = inbox.job_of(db, id)
    if row is None or reach == EVERYTHING:
        return row
    if row.job > inbox.FRESH:
        return row if reach.select(db, [row.job]) else None
    with suppress(ValueError, RecursionError):
        request = read_request(row.data or b"")
        if reach.covers(request.profile) and reach.is_own(request.asked_by):
            return row
    return None


def _arguments(call: Call, row: inbox.Fate | None) -> list[Any] | None:
    """No parameter says yet which of those by position are secrets, so a viewer gets none."""
    if row and row.data and not call.masks_secrets:
        with suppress(ValueError, RecursionError):
            request = read_request(row.data)
            return [mask(list(request.args)), mask(request.kwargs)]
    return None
