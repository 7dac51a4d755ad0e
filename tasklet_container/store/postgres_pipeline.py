"""Statements sent to PostgreSQL back to back, so that only one whose rows are needed costs a round trip.

A transaction holds every node's writes up, so its round trips set a cluster's pace.
"""

import select
from collections.abc import Sequence
from time import monotonic
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from .database import Row

_TEXT, _BINARY = pq.Format.TEXT, pq.Format.BINARY
#: Text and NULL take the type that their place in the statement calls for.
_OIDS = {int: 20, float: 701, bytes: 17}
# A plan that was made for a nearly empty table may read all of it, and is kept however it grows. So a
# statement with a list of over so many characters gets a plan of its own, and the others a new one after
# so many seconds of work.
_LONG_LIST, _REPLAN_AFTER = 500, 0.25


def _oids(kinds: tuple[type, ...]) -> list[int]:
    return [_OIDS.get(kind, 0) for kind in kinds]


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
        for _, parameters in statements:
            if any(type(value) is str and "\0" in value for value in parameters):
                raise psycopg.DataError("text cannot hold a NUL character")
        began = monotonic()
        if self._spent > _REPLAN_AFTER and self._pq.transaction_status == pq.TransactionStatus.INTRANS:
            self._spent = 0
            self._send("DISCARD PLANS", ())
        for statement in statements:
            self._send(*statement)
        try:
            return self._fetch()
        finally:
            self._spent += monotonic() - began

    def _send(self, sql: str, parameters: Sequence[Any]) -> None:
        if not parameters and "SELECT" not in sql:  # Such as COMMIT: there is no plan to keep.
            self._pq.send_query_params(sql.encode(), None, result_format=_BINARY)
            return
        kinds = tuple(map(type, parameters))
        values = [
            value if value is None or type(value) is bytes else str(value).encode() for value in parameters
        ]
        formats = [_BINARY if kind is bytes else _TEXT for kind in kinds] if bytes in kinds else None
        if any(type(value) is str and len(value) > _LONG_LIST for value in parameters):
            self._pq.send_query_params(sql.encode(), values, _oids(kinds), formats, _BINARY)
        else:
            self._pq.send_query_prepared(self._prepared(sql, kinds), values, formats, _BINARY)

    def _prepared(self, sql: str, kinds: tuple[type, ...]) -> bytes:
        if (name := self._names.get(key := (sql, kinds))) is None:
            self._count += 1
            name = self._names[key] = b"s%d" % self._count
            self._unconfirmed.append(key)
            self._pq.send_prepare(name, sql.encode(), _oids(kinds))
        return name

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
            elif result.status == pq.ExecStatus.PIPELINE_SYNC:
                break
            elif result.status == pq.ExecStatus.FATAL_ERROR:
                failed = failed or psycopg.errors.error_from_result(result)
            elif result.nfields:
                last = result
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
