"""Replies kept so that a request resent after a lost reply takes effect once.

A sender has one request in flight at a time, so one row for each sender is enough.
"""

from collections.abc import Callable
from typing import Any

from msgspec import json

from .transaction import Transaction

KEPT_FOR = 3600.0


def once(tx: Transaction, sender: str, number: int, operation: Callable[[Transaction], Any]) -> Any:
    if (
        reply := tx.db.value("SELECT reply FROM receipts WHERE sender = ? AND number = ?", sender, number)
    ) is not None:
        return json.decode(reply)
    result = operation(tx)
    if result is None and not tx.newsworthy:  # As with a claim that found nothing: asking again is right.
        return None
    tx.db.run(
        "INSERT INTO receipts VALUES (?, ?, ?, ?) ON CONFLICT (sender) DO UPDATE"
        " SET number = excluded.number, at = excluded.at, reply = excluded.reply",
        sender, number, tx.now, json.encode(result),
    )  # fmt: skip
    return result
