"""What the pytest fixture changes in Django, so that jobs run inside a test and see its rows."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from ..client.container import Container
from . import project
from .hosting import Hooks


def run_jobs_in_this_test(container: Container, cleanup: ExitStack) -> None:
    _share_connections(cleanup)
    _commit_below_the_test(cleanup)
    cleanup.enter_context(
        patch.object(project, "destination", lambda _: project.Destination(container, None))
    )


def _share_connections(cleanup: ExitStack) -> None:
    """Only one run moves at a time, and the test waits meanwhile, so they can use the same connections."""
    shared = connections.all()
    for connection in shared:
        connection.inc_thread_sharing()
        cleanup.callback(connection.dec_thread_sharing)

    def adopt() -> None:
        for connection in shared:
            connections[connection.alias] = connection

    def before_run(_: Hooks, context: ThreadSensitiveContext) -> None:
        adopt()
        SyncToAsync.context_to_thread_executor[context] = ThreadPoolExecutor(1, initializer=adopt)

    def after_run(_: Hooks, thread: ThreadPoolExecutor) -> None:
        thread.shutdown(wait=False)

    cleanup.enter_context(patch.multiple(Hooks, before_run=before_run, after_run=after_run))


def _commit_below_the_test(cleanup: ExitStack) -> None:
    """A test's own transaction is never committed. So `on_commit` acts as if that one were not there."""
    leave, on_commit = transaction.Atomic.__exit__, BaseDatabaseWrapper.on_commit

    def leave_and_call(block: transaction.Atomic, *error: Any) -> None:
        leave(block, *error)
        _call_if_committed(transaction.get_connection(block.using))

    def add_and_call(
        connection: BaseDatabaseWrapper, func: Callable[[], object], robust: bool = False
    ) -> None:
        on_commit(connection, func, robust)
        _call_if_committed(connection)

    cleanup.enter_context(patch.object(transaction.Atomic, "__exit__", leave_and_call))
    cleanup.enter_context(patch.object(BaseDatabaseWrapper, "on_commit", add_and_call))


def _call_if_committed(connection: Any) -> None:
    if not connection.needs_rollback and all(block._from_testcase for block in connection.atomic_blocks):
        with patch.object(connection, "validate_no_atomic_block"):
            connection.run_and_clear_commit_hooks()
