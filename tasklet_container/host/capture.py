"""Whose work is it? This file installs all that a host patches, so that its runs stay apart.

`print` and `logging` go to the current run's log. Threads, executors' tasks and processes belong to the run
that started them. What is left goes to the host's own stderr, which is the plugin's log.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps
from typing import Any

from ..model.context import current_run
from . import log_records, spawning, streams, workdir
from .after_import import after_import


def patch_libraries() -> None:
    """The fork server calls this, so that its hosts share what it makes."""
    log_records.install()
    workdir.install()
    spawning.install()
    _patch_threads()
    after_import("concurrent.futures.process", _patch_process_pools)


def install() -> None:
    """Call in a host, before the plugin's import."""
    streams.install()
    workdir.set_baseline()


def set_baseline() -> None:
    """Call after the plugin's import. Each run starts with what the import left."""
    streams.set_baseline()
    log_records.set_baseline()
    workdir.set_baseline()


def _as_run(run: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The function gets a copy of the context, so the variables that it sets do not stay in the thread."""
    context = copy_context()
    context.run(current_run.set, run)
    return context.run(function, *args, **kwargs)


def _as_task_of(run: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An executor's thread may serve one run after another."""
    workdir.prepare_thread(run)
    return _as_run(run, function, *args, **kwargs)


def _patch_threads() -> None:
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    @wraps(start)
    def start_in_run(self: threading.Thread) -> None:
        if (run := current_run.get()) is not None:
            workdir.note_new_thread(run)
            self.run = partial(_as_run, run, self.run)  # type: ignore[method-assign]
        start(self)

    def submit_in_run(self: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return submit(self, _as_task_of, current_run.get(), function, *args, **kwargs)

    threading.Thread.start = start_in_run  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_in_run  # type: ignore[method-assign, assignment]


def _patch_process_pools(module: Any) -> None:
    """A pool starts its processes at a submit, but they belong to whoever made the pool.

    Otherwise, stopping the run that first used a plugin's shared pool would break it for the other runs.
    """
    pool = module.ProcessPoolExecutor
    create, submit = pool.__init__, pool.submit

    @wraps(create)
    def create_in_run(self: Any, *args: Any, **kwargs: Any) -> None:
        self._made_by_run = current_run.get()
        create(self, *args, **kwargs)

    @wraps(submit)
    def submit_as_maker(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _as_run(getattr(self, "_made_by_run", None), submit, self, *args, **kwargs)

    pool.__init__, pool.submit = create_in_run, submit_as_maker
