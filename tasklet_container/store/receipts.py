"""Replies kept so that a request resent after a lost reply takes effect once.

A sender has one request in flight at a time, so one row for each sender is enough. Its numbers rise, so a
request with a lower one is a copy that was held up, as in a frozen node, while the sender went on elsewhere.
"""

from collections.abc import Callable, Collection
from typing import Any

from msgspec import json

from ..model.errors import InvalidInput
from .transaction import Transaction

KEPT_FOR = 3600.0
#: A sender, and the number of its request.
Request = tuple[str, int]
REQUESTS = "who TEXT, which INT"
#: How many of the requests in `r` have been answered before, or overtaken by a later one.
COUNT_RESENT = "SELECT count(*) FROM r CROSS JOIN receipts WHERE sender = who AND number + 0 >= which + 0"


def look_up(tx: Transaction, requests: Collection[Request]) -> None:
    """One query for all of them, which spares `recall` one for each."""
    if not any(resent for (resent,) in tx.db.each(REQUESTS, [*requests], COUNT_RESENT)):
        tx.unanswered = {*tx.unanswered, *requests}


def recall(tx: Transaction, request: Request) -> list[Any]:
    """The kept reply, as a list of one or none."""
    sender, number = request
    if sender in tx.receipts:
        latest, reply = tx.receipts[sender]
        return [json.decode(reply)] if latest == number else []
    if request in tx.unanswered:
        return []
    replies = tx.db.column("SELECT reply FROM receipts WHERE sender = ? AND number = ?", sender, number)
    return [json.decode(reply) for reply in replies]


def _latest_number(tx: Transaction, sender: str) -> int | None:
    kept = tx.receipts.get(sender)
    return kept[0] if kept else tx.db.value("SELECT number FROM receipts WHERE sender = ?", sender)


def refuse_reuse(tx: Transaction, request: Request) -> None:
    """For a sender that stands for one request, as an idempotency key does."""
    sender, number = request
    if _latest_number(tx, sender) not in (None, number):
        raise InvalidInput("This idempotency key has been used for a different request")


def keep(tx: Transaction, request: Request, reply: Any) -> None:
    """Raises for a request that a later one has overtaken, which undoes what it has written."""
    sender, number = request
    may_be_overtaken = sender in tx.receipts or request not in tx.unanswered
    if may_be_overtaken and (latest := _latest_number(tx, sender)) is not None and latest > number:
        raise InvalidInput(f"Request {number} is out of date, as its sender has since made request {latest}")
    tx.receipts[sender] = number, json.encode(reply)


def save(tx: Transaction) -> None:
    """If a concurrent transaction has answered one of these requests meanwhile, this fails on the NULL."""
    tx.db.each(
        "who TEXT, which INT, answer BLOB",
        sorted((sender, *kept) for sender, kept in tx.receipts.items()),
        "INSERT INTO receipts SELECT who, which, ?, answer FROM r WHERE true ON CONFLICT (sender)"
        " DO UPDATE SET at = excluded.at, reply = excluded.reply,"
        " number = CASE WHEN ? = 0 OR receipts.number < excluded.number THEN excluded.number END",
        tx.now,
        int(tx.db.is_concurrent),
    )


def once(tx: Transaction, request: Request, operation: Callable[[Transaction], Any]) -> Any:
    """An operation answers False where it changed nothing, and may then be asked again."""
    for reply in recall(tx, request):
        return reply
    if (reply := operation(tx)) is not False:
        keep(tx, request, reply)
    return reply
