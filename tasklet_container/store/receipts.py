"""Replies kept so that a request resent after a lost reply takes effect once.

A sender has one request in flight at a time, so one row for each sender is enough.
"""

from collections.abc import Callable
from typing import Any

from msgspec import json

from .transaction import Transaction

KEPT_FOR = 3600.0


def recall(tx: Transaction, sender: str, number: int) -> list[Any]:
    """The kept reply, as a list of one or none."""
    replies = tx.db.column("SELECT reply FROM receipts WHERE sender = ? AND number = ?", sender, number)
    return [json.decode(reply) for reply in replies]


def keep(tx: Transaction, sender: str, number: int, reply: Any) -> None:
    tx.db.run(
        "INSERT INTO receipts VALUES (?, ?, ?, ?) ON CONFLICT (sender) DO UPDATE"
        " SET number = excluded.number, at = excluded.at, reply = excluded.reply",
        sender, number, tx.now, json.encode(reply),
    )  # fmt: skip


def once(tx: Transaction, sender: str, number: int, operation: Callable[[Transaction], Any]) -> Any:
    """An operation answers False where it changed nothing, and may then be asked again."""
    for reply in recall(tx, sender, number):
        return reply
    if (reply := operation(tx)) is not False:
        keep(tx, sender, number, reply)
    return reply
