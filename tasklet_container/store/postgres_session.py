"""One connection to PostgreSQL: made when needed, and broken off when the server has stopped answering.

TCP notices a dead peer, but not a proxy or a server that takes the bytes and says nothing. So a statement
that stays unanswered is looked up from a second connection, which tells a lost one from a slow one.
"""

import os
import re
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

import psycopg
from psycopg import errors

from ..model.errors import InvalidInput
from .database import Row, StoreAway, StoreError
from .postgres_pipeline import Pipeline

#: Seconds without an answer before a statement is looked up.
SILENCE = 3.0
#: Marks this process's connections, so that others can see whether it still shows signs of life.
APPLICATION = f"tasklets {os.urandom(6).hex()}"
#: How many statements may wait to be sent, and their size as seconds on a poor network.
_MOST_UNSENT, _LONGEST_UNSENT = 50, 0.5
_TROUBLE = (
    psycopg.OperationalError, psycopg.InterfaceError, psycopg.InternalError, errors.InsufficientPrivilege,
    errors.UndefinedTable,
)  # fmt: skip
_NETWORK = {"connect_timeout": 3, "tcp_user_timeout": 5000, "keepalives_idle": 3, "keepalives_interval": 1}
# Every query here is meant to walk an index, whatever the statistics of a queue say at the moment.
# Every commit is synced: nodes outlive a crash of the server, and have acted on what it would take back.
_SETUP = """
    SET search_path = tasklets; SET jit = off; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET plan_cache_mode = force_generic_plan;
    SET lock_timeout = '1s'; SET statement_timeout = 0; SET max_parallel_workers_per_gather = 0;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_BACKEND = "FROM pg_stat_activity WHERE pid = $1 AND application_name = $2"
_AT_WORK = (
    f"SELECT 1 {_BACKEND} AND state_change > clock_timestamp() - CASE"
    " WHEN state <> 'active' THEN INTERVAL '1s' WHEN wait_event_type = 'Client' THEN INTERVAL '30s'"
    " ELSE INTERVAL '1 year' END"
)
# With a stray @, / or ? libpq takes part of the password for a host or a port, and quotes it in errors.
_UNAMBIGUOUS = re.compile(r"\w+://([^@/?]*@)?[^@/?]*(/[^@?]*(\?.*)?|\?[^@]*)?")
_LASTING_REFUSAL = re.compile(
    r"authentication failed|no password supplied|does not exist|pg_hba|permission denied|invalid \w+ value"
)


class LockTimeout(StoreAway):
    """The connection is still good, but its transaction must be rolled back."""


class RefusedEarlier(StoreAway):
    """The server refused a value, in one of several statements that were sent together."""


class Session:
    def __init__(self, url: str, is_look_up: bool = False) -> None:
        self._url, self._is_look_up = url, is_look_up
        self._options = _options(url)
        user, host, port, name = (self._options.get(key, "") for key in ("user", "host", "port", "dbname"))
        self.label = f"postgresql://{user}{'@' * bool(user)}{host}{':' * bool(port)}{port}/{name}"
        self._pipeline: Pipeline | None = None
        self._unsent: list[tuple[str, Sequence[Any]]] = []
        self._extra_time = 0.0
        self._socket: socket.socket | None = None
        self._backend = 0
        #: When the statement in flight is overdue.
        self._due: float | None = None
        self._severed = self._looking_up = False

    @property
    def is_open(self) -> bool:
        return self._pipeline is not None

    @property
    def has_room(self) -> bool:
        return len(self._unsent) < _MOST_UNSENT and self._extra_time < _LONGEST_UNSENT

    def send(self, sql: str, parameters: Sequence[Any], extra_time: float = 0) -> None:
        """Let a statement travel with the next one."""
        self._unsent.append((sql, parameters))
        self._extra_time += extra_time

    def drop_unsent(self) -> None:
        self._unsent, self._extra_time = [], 0.0

    def execute(self, sql: str, parameters: Sequence[Any] | None = None, extra_time: float = 0) -> list[Row]:
        """Without `parameters`, `sql` may hold several statements."""
        statements, self._unsent = self._unsent, []
        was_deferring, extra_time, self._extra_time = bool(statements), extra_time + self._extra_time, 0.0
        statements += [(each, ()) for each in sql.split(";")] if parameters is None else [(sql, parameters)]
        try:
            pipeline = self._pipeline or self._connect()
            self._due = monotonic() + SILENCE + extra_time
            try:
                return pipeline.run(statements)
            finally:
                self._due = None
        except (psycopg.DataError, errors.ProgramLimitExceeded) as error:
            refusal = RefusedEarlier if was_deferring else InvalidInput
            raise refusal(f"The store cannot hold that value: {_first_line(error)}") from None
        except errors.LockNotAvailable:
            raise LockTimeout(f"The store {self.label} is locked by another program") from None
        except _TROUBLE as error:
            raise self._failure(error) from None

    def notices(self, timeout: float) -> list[str]:
        """The payloads of the next notifications, or none when the time is up."""
        try:
            return (self._pipeline or self._connect()).notices(timeout)
        except _TROUBLE as error:
            raise self._failure(error) from None

    def _connect(self) -> Pipeline:
        connection = psycopg.connect(**self._options, autocommit=True)
        pipeline = self._pipeline = Pipeline(connection)
        self._socket, self._severed = socket.socket(fileno=os.dup(connection.fileno())), False
        _watch(self)
        self.execute(_SETUP)
        if self._backend:  # The server may not know that its client is gone, and keep the writers' lock.
            self.execute(
                f"SELECT pg_terminate_backend(pid) {_BACKEND} AND pid <> pg_backend_pid()",
                (self._backend, APPLICATION),
            )
        [(self._backend,)] = self.execute("SELECT pg_backend_pid()")
        return pipeline

    def _failure(self, error: Exception) -> StoreError:
        cause = "the server does not answer" if self._severed else _first_line(error)
        self.close()
        lasts = isinstance(error, psycopg.ProgrammingError) or _LASTING_REFUSAL.search(cause)
        return (StoreError if lasts else StoreAway)(f"The store {self.label} cannot be used: {cause}")

    def check(self) -> None:
        """For the watching thread."""
        if (due := self._due) and due < monotonic() and not self._looking_up:
            self._looking_up = True
            threading.Thread(
                target=self._sever_if_lost, args=(due,), name="store look-up", daemon=True
            ).start()

    def _sever_if_lost(self, due: float) -> None:
        at_work, second = False, Session(self._url, is_look_up=True)
        with suppress(StoreError):
            at_work = not self._is_look_up and bool(second.execute(_AT_WORK, (self._backend, APPLICATION)))
        second.close()
        if not at_work and self._due == due and (line := self._socket):
            self._severed = True
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)
        self._looking_up = False

    def close(self) -> None:
        _watched.discard(self)
        if self._pipeline and self._socket:
            self._pipeline.connection.close()
            self._socket.close()
        self._pipeline = self._socket = None
        self._severed = False


def _options(url: str) -> dict[str, Any]:
    with suppress(psycopg.ProgrammingError, UnicodeError):  # The library's message may quote the password.
        if _UNAMBIGUOUS.fullmatch(url):
            given = psycopg.conninfo.conninfo_to_dict(url)
            return _NETWORK | given | {"application_name": APPLICATION, "client_encoding": "UTF8"}
    raise StoreError(
        "The store's address is not a PostgreSQL URL. In a password, write @ as %40, / as %2F, ? as %3F "
        "and % as %25."
    )


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


_watched: set[Session] = set()
_watching = threading.Lock()


def _watch(session: Session) -> None:
    def keep_watching() -> None:
        while True:
            sleep(1)
            for each in list(_watched):
                each.check()

    _watched.add(session)
    if _watching.acquire(blocking=False):
        threading.Thread(target=keep_watching, name="store watch", daemon=True).start()
