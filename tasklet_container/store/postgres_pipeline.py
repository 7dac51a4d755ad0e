"""Statements sent to PostgreSQL back to back, so that only one whose rows are needed costs a round trip.

A transaction holds every node's writes up, so its round trips set a cluster's pace.
"""

import select
from collections.abc import Callable, Sequence
from functools import cache
from itertools import compress
from operator import call
from time import monotonic
from types import NoneType
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from .database import Row

_TEXT, _BINARY = pq.Format.TEXT, pq.Format.BINARY
_ROWS, _FAILED, _END = pq.ExecStatus.TUPLES_OK, pq.ExecStatus.FATAL_ERROR, pq.ExecStatus.PIPELINE_SYNC
#: Text and NULL take the type that their place in the statement calls for.
_OIDS = {int: 20, float: 701, bytes: 17}
_ENCODERS: dict[type, Callable[[Any], bytes | None]] = {
    int: b"%d".__mod__, float: b"%r".__mod__, str: str.encode, bytes: bytes, NoneType: {}.get,
}  # fmt: skip
# A plan that was made for a nearly empty table may read all of it, and is kept however it grows. So a
# statement with over so many characters of lists gets a plan of its own, and the others a new one after
# so many seconds of work.
_LONG_LISTS, _REPLAN_AFTER = 1000, 0.25


class _Shape:
    """How parameters of these types are sent."""

    def __init__(self, kinds: tuple[type, ...]) -> None:
        self.oids = [_OIDS.get(kind, 0) for kind in kinds]
        self.formats = [_BINARY if kind is bytes else _TEXT for kind in kinds] if bytes in kinds else None
        self.encoders = [_ENCODERS.get(kind, lambda value: str(value).encode()) for kind in kinds]
        self.are_text = [kind is str for kind in kinds]


_shape_of = cache(_Shape)


def _encoded(sql: str, parameters: Sequence[Any]) -> tuple[str, _Shape, list[bytes | None], bool]:
    """The statement, how and as what its parameters are sent, and whether its plan is worth keeping."""
    shape = _shape_of(tuple(map(type, parameters)))
    if "\0" in (text := "".join(compress(parameters, shape.are_text))):
        raise psycopg.DataError("text cannot hold a NUL character")
    has_plan = bool(parameters) or "SELECT" in sql
    return sql, shape, list(map(call, shape.encoders, parameters)), has_plan and len(text) <= _LONG_LISTS


class Pipeline:
    def __init__(self, connection: psycopg.Connection[Row]) -> None:
        self.connection, self._pq = connection, connection.pgconn
        self._rows = Transformer(connection)
        self._names: dict[tuple[Any, ...], bytes] = {}
        self._unconfirmed: list[tuple[Any, ...]] = []
        self._count = 0
        #: Seconds of work since the plans were last discarded.
        self._spent = 0.0
        self._ready = select.poll()
        self._pq.enter_pipeline_mode()

    def run(self, statements: Sequence[tuple[str, Sequence[Any]]]) -> list[Row]:
        """The rows of the last query. A statement that fails keeps those after it from running."""
        encoded = [_encoded(*statement) for statement in statements]
        began = monotonic()
        if self._spent > _REPLAN_AFTER and self._pq.transaction_status == pq.TransactionStatus.INTRANS:
            self._spent = 0
            self._send(*_encoded("DISCARD PLANS", ()))
        for statement in encoded:
            self._send(*statement)
        try:
            return self._fetch()
        finally:
            self._spent += monotonic() - began

    def _send(self, sql: str, shape: _Shape, values: list[bytes | None], keeps_plan: bool) -> None:
        if not keeps_plan:
            self._pq.send_query_params(sql.encode(), values, shape.oids, shape.formats, _BINARY)
            return
        if (name := self._names.get(key := (sql, shape))) is None:
            self._count += 1
            name = self._names[key] = b"s%d" % self._count
            self._unconfirmed.append(key)
            self._pq.send_prepare(name, sql.encode(), shape.oids)
        self._pq.send_query_prepared(name, values, shape.formats, _BINARY)

    def _fetch(self) -> list[Row]:
        connection, last, failed = self._pq, None, None
        connection.pipeline_sync()
        while connection.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        while True:
            while connection.is_busy():
                self._wait(select.POLLIN)
            if (result := connection.get_result()) is None:
                if connection.status != pq.ConnStatus.OK:
                    raise psycopg.OperationalError("the connection was lost")
            elif (status := result.status) == _ROWS:
                last = result
            elif status == _END:
                break
            elif status == _FAILED:
                failed = failed or psycopg.errors.error_from_result(result)
        if failed:
            for key in self._unconfirmed:
                del self._names[key]
        self._unconfirmed.clear()
        if failed:
            raise failed
        if last is None or not last.ntuples:
            return []
        self._rows.set_pgresult(last)
        return self._rows.load_rows(0, last.ntuples, tuple)

    def notices(self, timeout: float) -> list[str]:
        """The payloads of the next notifications, or none when the time is up."""
        while not (notices := list(iter(self._pq.notifies, None))) and self._wait(select.POLLIN, timeout):
            pass
        return [notice.extra.decode() for notice in notices]

    def _wait(self, events: int, timeout: float | None = None) -> bool:
        self._ready.register(self._pq.socket, events)
        is_ready = bool(self._ready.poll(timeout and timeout * 1000))
        self._pq.consume_input()
        return is_ready
