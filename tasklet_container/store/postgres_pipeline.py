"""Statements sent to PostgreSQL back to back, so that only one whose rows are needed costs a round trip.

This drives libpq itself, because psycopg's own pipeline spends more on each statement: with it, a call takes
about 14% longer.
"""

import os
import select
from collections.abc import Callable, Sequence
from functools import cache
from itertools import compress
from operator import call
from time import monotonic
from types import NoneType
from typing import Any, NamedTuple

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from ..system.watchdog import Watchdog
from .database import Row

#: Seconds without an answer, after which a statement may have been lost.
SILENCE = 3.0
_TEXT, _BINARY = pq.Format.TEXT, pq.Format.BINARY
_FAILED, _END = pq.ExecStatus.FATAL_ERROR, pq.ExecStatus.PIPELINE_SYNC
#: The server's numbers for BIGINT, FLOAT8 and BYTEA. Text and NULL take the type that their place calls for.
_OIDS = {int: 20, float: 701, bytes: 17}
_ENCODERS: dict[type, Callable[[Any], bytes | None]] = {
    int: b"%d".__mod__, float: b"%r".__mod__, str: str.encode, bytes: bytes, NoneType: lambda _: None,
}  # fmt: skip
# A plan that was made for a nearly empty table may read all of it, and is kept however the table grows.
#: So a statement with more characters of parameters than this, which means long lists, is planned afresh.
_LONG_PARAMETERS = 1000
#: The plans of the other statements are discarded after this many seconds of work.
_REPLAN_AFTER = 0.25

#: A statement's text, its parameters, and the list that gets its rows, if they are wanted.
Statement = tuple[str, Sequence[Any], list[Row] | None]


class _Signature:
    """How parameters of these Python types are sent."""

    def __init__(self, types: tuple[type, ...]) -> None:
        self.oids = [_OIDS.get(each, 0) for each in types]
        self.formats = [_BINARY if each is bytes else _TEXT for each in types] if bytes in types else None
        self.encoders = [_ENCODERS.get(each, lambda value: str(value).encode()) for each in types]
        self.are_text = [each is str for each in types]


_signature_of = cache(_Signature)


class _Encoded(NamedTuple):
    sql: str
    signature: _Signature
    values: list[bytes | None]
    is_worth_preparing: bool
    rows: list[Row] | None


def _encode(sql: str, parameters: Sequence[Any], rows: list[Row] | None) -> _Encoded:
    signature = _signature_of(tuple(map(type, parameters)))
    if "\0" in (text := "".join(compress(parameters, signature.are_text))):
        raise psycopg.DataError("text cannot hold a NUL character")
    has_plan = bool(parameters) or "SELECT" in sql
    values = list(map(call, signature.encoders, parameters))
    return _Encoded(sql, signature, values, has_plan and len(text) <= _LONG_PARAMETERS, rows)


class Pipeline:
    """One connection, which is broken off when the server stops answering. It raises psycopg's errors."""

    def __init__(self, options: dict[str, Any], is_lost: Callable[[], bool] = lambda: True) -> None:
        """`is_lost` judges a statement that is overdue. By default, every such statement counts as lost."""
        self._connection = psycopg.connect(**options, autocommit=True)
        self._pq = self._connection.pgconn
        #: The process id that was sent at login. A pooler sends one that it has made up.
        self.announced_backend = self._pq.backend_pid
        self._watchdog = Watchdog(self._pq.socket, is_lost)
        self._rows = Transformer(self._connection)
        #: The names of the prepared statements.
        self._names: dict[tuple[str, _Signature], bytes] = {}
        #: The keys of those that the server has yet to accept.
        self._unconfirmed: list[tuple[str, _Signature]] = []
        self._seconds_on_these_plans = 0.0
        self._ready = select.poll()
        self._pq.enter_pipeline_mode()

    @property
    def in_transaction(self) -> bool:
        return self._pq.transaction_status != pq.TransactionStatus.IDLE

    def run(self, statements: Sequence[Statement], extra_time: float = 0, prepare: bool = True) -> None:
        """A statement that fails keeps those after it from running."""
        encoded = [_encode(*statement) for statement in statements]
        if (
            self._seconds_on_these_plans > _REPLAN_AFTER
            and self._pq.transaction_status == pq.TransactionStatus.INTRANS
        ):
            self._seconds_on_these_plans = 0
            encoded.insert(0, _encode("DISCARD PLANS", (), None))
        began = monotonic()
        self._watchdog.due = began + SILENCE + extra_time
        try:
            self._fetch([rows for statement in encoded for rows in self._send(statement, prepare)])
        except psycopg.OperationalError:
            if self._watchdog.has_broken_off:
                raise psycopg.errors.ConnectionTimeout("the server does not answer") from None
            raise
        finally:
            self._watchdog.due = None
            self._seconds_on_these_plans += monotonic() - began

    def run_once(self, sql: str, *parameters: Any) -> list[Row]:
        """Run a statement without leaving it prepared on the server."""
        self.run([(sql, parameters, rows := list[Row]())], prepare=False)
        return rows

    def _send(self, statement: _Encoded, prepare: bool) -> list[list[Row] | None]:
        """Returns, for each answer that the server will give, the list that gets its rows."""
        sql, signature, values, is_worth_preparing, rows = statement
        answers = [rows]
        if not (prepare and is_worth_preparing):
            self._pq.send_query_params(sql.encode(), values, signature.oids, signature.formats, _BINARY)
            return answers
        if (name := self._names.get(key := (sql, signature))) is None:
            # Should a pooler begin to share backends, a random name cannot run another client's statement.
            name = self._names[key] = os.urandom(8).hex().encode()
            self._unconfirmed.append(key)
            self._pq.send_prepare(name, sql.encode(), signature.oids)
            answers = [None, rows]
        self._pq.send_query_prepared(name, values, signature.formats, _BINARY)
        return answers

    def _fetch(self, answers: list[list[Row] | None]) -> None:
        connection, unanswered, failed = self._pq, iter(answers), None
        connection.pipeline_sync()
        while connection.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        while True:
            while connection.is_busy():
                self._wait(select.POLLIN)
            if (result := connection.get_result()) is None:
                if connection.status != pq.ConnStatus.OK:
                    raise psycopg.OperationalError("the connection was lost")
            elif (status := result.status) == _END:
                break
            elif status == _FAILED:
                failed = failed or psycopg.errors.error_from_result(result)
            elif (rows := next(unanswered)) is not None and result.ntuples:
                self._rows.set_pgresult(result)
                rows += self._rows.load_rows(0, result.ntuples, tuple)
        if failed:
            for key in self._unconfirmed:
                del self._names[key]
        self._unconfirmed.clear()
        if failed:
            raise failed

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

    def close(self) -> None:
        self._watchdog.close()
        self._connection.close()
