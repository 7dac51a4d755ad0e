"""Sending every client in this process to a Sandbox, also those that were made before it."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext
from typing import Any
from unittest.mock import patch

from ..client.link import Link
from ..client.steps import Steps
from ..client.transport import Sockets
from ..model.context import current_run
from .driver import PROFILE
from .runs import FakeTimeRun
from .sandbox import Sandbox
from .sources import Source


class SandboxForAllClients(Sandbox):
    def __init__(self, plugin: Source, cleanup: ExitStack, **options: Any) -> None:
        """The clients come first, since the application may connect while it is imported or starts up."""
        target = _Redirection(self)
        methods = {name: getattr(target, name) for name in ("request", "send", "session", "inbox")}
        cleanup.enter_context(patch.multiple(Sockets, **methods))
        cleanup.enter_context(patch.object(Link, "open"))
        super().__init__(plugin, **options)


class _Redirection:
    """It stands in for each client's transport, and for the inbox where an entry joins a transaction."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        #: The application's threads take turns, since whoever asks also moves the sandbox.
        self._turn = threading.RLock()

    def _ask(self, how: str, method: str, parameters: dict[str, Any], *more: Any) -> Any:
        if parameters.get("profile"):
            parameters = parameters | {"profile": PROFILE}
        run = current_run.get()
        is_run = isinstance(run, FakeTimeRun)
        with nullcontext() if is_run else self._turn:
            client = run.connect() if run and is_run else self._sandbox
            return getattr(client.transport, how)(method, parameters, *more)

    def request(self, method: str, parameters: dict[str, Any]) -> Any:
        return self._ask("request", method, parameters)

    def send(self, method: str, parameters: dict[str, Any], for_run: bool = True) -> Future[Any]:
        future: Future[Any] = self._ask("send", method, parameters, for_run)
        return future

    def session(self) -> Any:
        return self._sandbox.session

    def inbox(self, has_connection: bool) -> "_Redirection | None":
        return self if has_connection else None

    def add(self, id: str, parameters: dict[str, Any], connection: Any) -> Steps[None]:
        _after_commit(connection, lambda: self.request("submit", parameters | {"entry": id}))
        yield from ()


def _after_commit(connection: Any, action: Callable[[], object]) -> None:
    """Django and SQLAlchemy's sessions tell of a commit. A bare connection does not, so it is not awaited."""
    session = getattr(connection, "sync_session", connection)
    if hasattr(connection, "on_commit"):
        connection.on_commit(action)
    elif hasattr(session, "get_nested_transaction"):
        _after_sessions_commit(session, action)
    else:
        action()


def _after_sessions_commit(session: Any, action: Callable[[], object]) -> None:
    listen = sys.modules["sqlalchemy"].event.listen
    session.connection()  # This begins a transaction, as the real insert would.
    #: The transaction that the entry is a part of, and those around it.
    enclosing, innermost = [], session.get_nested_transaction() or session.get_transaction()
    while innermost:
        enclosing.append(innermost)
        innermost = innermost.parent

    def committed(_: Any) -> None:
        if enclosing and not session.in_nested_transaction() and session.get_transaction() is enclosing[-1]:
            action()

    def rolled_back(_: Any, transaction: Any) -> None:
        if transaction in enclosing:
            enclosing.clear()

    listen(session, "after_commit", committed)
    listen(session, "after_soft_rollback", rolled_back)
