"""A lasting session with PostgreSQL. It connects when needed, and raises the store's errors."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from math import inf
from time import monotonic
from typing import Any

import psycopg
from psycopg import errors

from ..model.errors import InvalidInput
from ..model.postgres import SYNCED_COMMITS, TIMEOUTS
from .database import Row, StoreAway, StoreError
from .postgres_pipeline import SILENCE, Pipeline, Statement

#: Marks this process's connections, so that other nodes can see whether it still shows signs of life.
_APPLICATION = f"tasklets {os.urandom(6).hex()}"
#: How many statements may wait to be sent, and how many seconds they may take on a poor network.
_MOST_UNSENT, _LONGEST_UNSENT = 50, 0.5
#: With each slower answer the quickest one counts for less, as the server may have moved further away.
_ROUND_TRIP_GROWTH = 1.002
_TROUBLE = (
    psycopg.OperationalError, psycopg.InterfaceError, psycopg.InternalError, errors.InsufficientPrivilege,
    errors.UndefinedTable,
)  # fmt: skip
_SETTINGS = {
    "search_path": "tasklets",
    "default_transaction_isolation": "read committed",
    # Every query is meant to walk an index, whatever the statistics of a queue say at the moment.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "plan_cache_mode": "force_generic_plan",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    # A node that waits for the writers' lock looks this often whether the holder has frozen.
    "lock_timeout": "1s",
    # The last resort against a frozen node. It is long, as a node may compute for a while in a transaction.
    "idle_in_transaction_session_timeout": "60s",
    # Time limits that the server sets for its other clients must not cut off healthy work.
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_session_timeout": "0",
}
# The condition skips the settings that an older server lacks.
_APPLY_SETTINGS = """
    SELECT set_config(key, value, false) FROM json_each_text($1) WHERE current_setting(key, true) IS NOT NULL
"""
_OF_BACKEND = "FROM pg_stat_activity WHERE pid = $1 AND application_name = $2"
_END_BACKEND = f"SELECT pg_terminate_backend(pid) {_OF_BACKEND}"
# An idle backend has not got the statement, or its answer was lost, unless that is still on its way. One that
# waits for its client in mid-statement is given time for a slow network. With `track_activities = off`, the
# state is 'disabled' and has no time, so all that can be seen is what the backend waits for.
_IS_AT_WORK = f"""
    SELECT 1 {_OF_BACKEND} AND CASE
        WHEN state = 'disabled' THEN wait_event_type IS DISTINCT FROM 'Client' OR $3 < 30
        WHEN state <> 'active' THEN state_change > clock_timestamp() - INTERVAL '1s'
        WHEN wait_event_type = 'Client' THEN state_change > clock_timestamp() - INTERVAL '30s'
        ELSE true END
"""
# With a stray @, / or ? libpq takes part of the password for a host or a port, and quotes it in errors.
_UNAMBIGUOUS = re.compile(r"\w+://([^@/?]*@)?[^@/?]*(/[^@?]*(\?.*)?|\?[^@]*)?")
_LASTING_REFUSAL = re.compile(
    r"authentication failed|no password supplied|does not exist|pg_hba|permission denied|invalid \w+ value"
)
#: A refused login comes without a code. But in every language, libpq puts this after the server's "FATAL".
_AFTER_SEVERITY = ":  "
#: For each URL, when any session of this process last had an answer.
_answered_at: dict[str, float] = {}


class LockTimeout(StoreAway):
    """The connection is still good, but its transaction must be rolled back."""


class RefusedEarlier(StoreAway):
    """The server refused a value, in one of several statements that were sent together."""


class Session:
    def __init__(self, url: str) -> None:
        self._url, self._options = url, _options(url)
        user, host, port, name = (self._options.get(key, "") for key in ("user", "host", "port", "dbname"))
        self.label = f"postgresql://{user}{'@' * bool(user)}{host}{':' * bool(port)}{port}/{name}"
        self._pipeline: Pipeline | None = None
        #: The process id of the server's backend for the latest connection that was set up.
        self._backend = 0
        self._unsent: list[Statement] = []
        #: The seconds that the unsent statements may take to travel.
        self._extra_time = 0.0
        #: When the statements in flight were sent. None while there are none, or the connection is set up.
        self._sent_at: float | None = None
        #: The seconds that the quickest of the recent statements took.
        self.round_trip = inf

    @property
    def is_open(self) -> bool:
        return self._pipeline is not None

    @property
    def in_transaction(self) -> bool:
        return bool(self._pipeline and self._pipeline.in_transaction)

    @property
    def has_room(self) -> bool:
        return len(self._unsent) < _MOST_UNSENT and self._extra_time < _LONGEST_UNSENT

    def send(self, sql: str, parameters: Sequence[Any] = (), extra_time: float = 0) -> list[Row]:
        """Let a statement travel with the next one that is executed. The list gets its rows then."""
        self._unsent.append((sql, parameters, rows := list[Row]()))
        self._extra_time += extra_time
        return rows

    def drop_unsent(self) -> None:
        self._unsent, self._extra_time = [], 0.0

    def execute(self, sql: str, parameters: Sequence[Any] = (), extra_time: float = 0) -> list[Row]:
        """Run the unsent statements, and then this one."""
        refusal = RefusedEarlier if self._unsent else InvalidInput
        rows = self.send(sql, parameters, extra_time)
        try:
            pipeline = self._pipeline or self._connect()
            self._sent_at = monotonic()
            pipeline.run(self._unsent, self._extra_time)
            now = _answered_at[self._url] = monotonic()
            self.round_trip = min(now - self._sent_at, self.round_trip * _ROUND_TRIP_GROWTH)
            return rows
        except (psycopg.DataError, errors.ProgramLimitExceeded, UnicodeEncodeError) as error:
            raise refusal(f"The store cannot hold that value: {_first_line(error)}") from None
        except (errors.LockNotAvailable, errors.DeadlockDetected):
            raise LockTimeout(f"The store {self.label} is locked by another program") from None
        except _TROUBLE as error:
            raise self._failure(error) from None
        finally:
            self._sent_at = None
            self.drop_unsent()

    def notices(self, timeout: float) -> list[str]:
        """The payloads of the next notifications, or none when the time is up."""
        try:
            return (self._pipeline or self._connect()).notices(timeout)
        except _TROUBLE as error:
            raise self._failure(error) from None

    def _connect(self) -> Pipeline:
        pipeline = Pipeline(self._options, self._is_lost)
        try:
            if (backend := _backend_of(pipeline)) != pipeline.announced_backend:
                self._require_session_mode(pipeline, backend)
            set_up: list[Statement] = [
                (_APPLY_SETTINGS, [json.dumps(_SETTINGS)], None),
                (SYNCED_COMMITS, [], None),
            ]
            if self._backend not in (0, backend):
                # The server may not know that the last connection is gone, and keep its writers' lock.
                set_up.append((_END_BACKEND, [self._backend, _APPLICATION], None))
            pipeline.run(set_up, prepare=False)
        except BaseException:
            pipeline.close()
            raise
        self._pipeline, self._backend = pipeline, backend
        return pipeline

    def _require_session_mode(self, pipeline: Pipeline, backend: int) -> None:
        """Refuse a pooler that lends one backend to several clients, before anything is left on a backend.

        A pooler does not tell its mode. So two clients take turns to ask which backend serves them: only in
        session mode does each keep its own. The turns are uneven to expose a pooler that rotates backends.
        """
        try:
            with closing(Pipeline(self._options)) as other:
                ours, others = {backend}, {_backend_of(other)}
                for _ in range(4):
                    ours |= {_backend_of(pipeline), _backend_of(pipeline)}
                    others.add(_backend_of(other))
        except psycopg.OperationalError:
            if self._url in _answered_at:
                return  # An earlier connection passed the test, and this one has taken the pool's last place.
            raise
        if len(ours) > 1 or len(others) > 1 or ours == others:
            raise StoreError(
                f"The store {self.label} is behind a pooler in transaction or statement mode, which shares "
                "one session among its clients. Connect to PostgreSQL directly, or to a pool in session mode "
                "(in PgBouncer: pool_mode=session for this database or user)."
            )

    def _is_lost(self) -> bool:
        """For the watchdog's thread: tell a lost statement from a slow one, by asking on a new connection."""
        if (sent_at := self._sent_at) is None:
            return True  # No statement of the set-up is slow.
        try:
            with closing(Pipeline(self._options)) as second:
                return not second.run_once(_IS_AT_WORK, self._backend, _APPLICATION, monotonic() - sent_at)
        except errors.ConnectionTimeout:
            # A pooler with no free place is silent too, but still serves the connections that it has.
            return _answered_at.get(self._url, -inf) < monotonic() - SILENCE
        except psycopg.Error as error:
            # A server that refuses a connection, say at its limit, is alive. It would also refuse the one
            # that replaced ours, so nothing is lost by waiting until it can be asked.
            return not (error.sqlstate or _AFTER_SEVERITY in str(error))

    def _failure(self, error: Exception) -> StoreError:
        self.close()
        cause = _first_line(error)
        lasts = isinstance(error, psycopg.ProgrammingError) or _LASTING_REFUSAL.search(cause)
        return (StoreError if lasts else StoreAway)(f"The store {self.label} cannot be used: {cause}")

    def close(self) -> None:
        if self._pipeline:
            self._pipeline.close()
        self._pipeline = None


def _backend_of(pipeline: Pipeline) -> int:
    return int(pipeline.run_once("SELECT pg_backend_pid()")[0][0])


def _options(url: str) -> dict[str, Any]:
    with suppress(psycopg.ProgrammingError, UnicodeError):  # The library's message may quote the password.
        if _UNAMBIGUOUS.fullmatch(url):
            given = psycopg.conninfo.conninfo_to_dict(url)
            return TIMEOUTS | given | {"application_name": _APPLICATION, "client_encoding": "UTF8"}
    raise StoreError(
        "The store's address is not a PostgreSQL URL. In a password, write @ as %40, / as %2F, ? as %3F "
        "and % as %25."
    )


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
