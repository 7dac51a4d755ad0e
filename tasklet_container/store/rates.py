"""The sliding windows of starts that rate limits count. Each has the `rate_key` of its tasklets.

The jobs of a batch start later than their claim, and some may come back unstarted. So a batch has a
reservation, which holds its place in the window until the starts that it really made are recorded.
"""

from typing import NamedTuple

from .transaction import Transaction

#: A reservation whose node has died counts as starts made this many seconds after it. A live node has
#: taken back a stalled host's jobs by then.
_STARTED_WITHIN = 5.0
#: The key under which `starts` holds a window's reservations. Their `total` is a serial number.
_reserved = "reserved {}".format


class Settlement(NamedTuple):
    """How many jobs of a batch have started, now that no more will."""

    key: str
    reservation: int
    starts: int


def starts_left(tx: Transaction, key: str, rate: tuple[int, float]) -> tuple[int, float]:
    """How many more runs the window allows now, and when its oldest start leaves it."""
    tx.db.require_exclusive()
    limit, period = rate
    since = tx.now - period
    [(reserved, reserved_at, started, at)] = tx.db.run(
        "SELECT held, first_held, (SELECT max(total) FROM starts WHERE tasklet = ?) - earlier, at FROM"
        " (SELECT sum(n) held, min(at) first_held FROM starts WHERE tasklet = ? AND at > ?) reservations"
        " LEFT JOIN (SELECT total - n earlier, at FROM starts WHERE tasklet = ? AND at > ?"
        " ORDER BY total LIMIT 1) oldest ON true",
        key, _reserved(key), since - _STARTED_WITHIN, key, since,
    )  # fmt: skip
    # After the clock has stepped back, a start that lies ahead must not hold the window for the whole step.
    if max(at or 0, reserved_at or 0) > tx.now + 1:
        tx.db.run(
            "UPDATE starts SET at = ? WHERE tasklet IN (?, ?) AND at > ?", tx.now, key, _reserved(key), tx.now
        )
    oldest = min(tx.now, at or tx.now, (reserved_at or tx.now) + _STARTED_WITHIN)
    return limit - (started or 0) - int(reserved or 0), oldest + period


def record_starts(tx: Transaction, key: str, n: int) -> None:
    if n:
        total = tx.db.value("SELECT max(total) FROM starts WHERE tasklet = ?", key) or 0
        tx.db.run("INSERT INTO starts VALUES (?, ?, ?, ?)", key, total + n, n, tx.now)


def forget_older(tx: Transaction, key: str, period: float) -> None:
    for name, since in (key, tx.now - period), (_reserved(key), tx.now - period - _STARTED_WITHIN):
        tx.db.run(
            "DELETE FROM starts WHERE tasklet = ? AND total < coalesce((SELECT total FROM starts"
            " WHERE tasklet = ? AND at > ? ORDER BY total LIMIT 1), 9223372036854775807)",
            name, name, since,
        )  # fmt: skip


def reserve(tx: Transaction, key: str, n: int) -> int:
    [reservation] = tx.serials()
    tx.db.run("INSERT INTO starts VALUES (?, ?, ?, ?)", _reserved(key), reservation, n, tx.now)
    return reservation


def settle(tx: Transaction, key: str, reservation: int, starts: int) -> None:
    """A repeat changes nothing, as after a commit whose answer was lost."""
    if tx.db.run(
        "DELETE FROM starts WHERE tasklet = ? AND total = ? RETURNING n", _reserved(key), reservation
    ):
        record_starts(tx, key, starts)
