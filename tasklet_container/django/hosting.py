"""A Django project in a host: setting it up, finding its tasks, and keeping its connections fresh."""

import logging
import os
import sys
from collections.abc import Callable, Generator
from importlib import import_module
from types import ModuleType
from typing import Any

import django
from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE, settings
from django.db import close_old_connections, connections, reset_queries
from django.utils.module_loading import module_has_submodule

from ..authoring.hooks import hookimpl
from ..model.plugins import App

_log = logging.getLogger(__name__)


def import_project(app: App, settings_module: str) -> list[ModuleType]:
    """Gives each installed app's `tasks` module."""
    is_set_up_here = not apps.ready
    if is_set_up_here:
        os.environ[ENVIRONMENT_VARIABLE] = settings_module
        # A host may be idle for hours, and the server may drop its connections meanwhile.
        for database in settings.DATABASES.values():
            database["CONN_HEALTH_CHECKS"] = True
        django.setup()
    modules = []
    for config in apps.get_app_configs():
        if config.module and module_has_submodule(config.module, "tasks"):
            try:
                modules.append(import_module(f"{config.name}.tasks"))
            except ImportError as error:
                if config.name.partition(".")[0] in app.packages:
                    raise
                # Many libraries have a `tasks` module for Celery, which the project need not have.
                _log.warning("The tasks of %s are left out: %s", config.name, error)
    # A task may be defined in any module, and the views import those that they enqueue.
    if urls := getattr(settings, "ROOT_URLCONF", None):
        import_module(urls)
    if is_set_up_here:
        _close_what_the_import_opened()
    return modules


def _close_what_the_import_opened() -> None:
    """Isolated runs are forks of this process, and a pool's threads would not be in them."""
    for connection in connections.all(initialized_only=True):
        connection.close()
        if close_pool := getattr(connection, "close_pool", None):
            close_pool()


class Hooks:
    """An extension that each host of a Django project has."""

    @hookimpl
    def tasklet_collect(self) -> list[Callable[..., Any]]:
        if "django.tasks" not in sys.modules:
            return []
        from .calls import every_task
        from .running import as_tasklet

        return [as_tasklet(task) for task in every_task().values()]

    @hookimpl(wrapper=True)
    def tasklet_run(self) -> Generator[None, Any, Any]:
        """Treats a run as Django treats a request.

        A connection belongs to a thread. Async code reaches the database from a thread that asgiref starts
        for its context, so each run gets a context. `async with` would do the same, but a hook cannot await.
        """
        context = ThreadSensitiveContext()
        token = SyncToAsync.thread_sensitive_context.set(context)
        self.before_run(context)
        try:
            return (yield)
        finally:
            SyncToAsync.thread_sensitive_context.reset(token)
            self.after_run(SyncToAsync.context_to_thread_executor.pop(context, None))

    def before_run(self, context: ThreadSensitiveContext) -> None:
        reset_queries()
        close_old_connections()

    def after_run(self, thread: Any) -> None:
        if thread:
            thread.submit(connections.close_all)
            thread.shutdown(wait=False)
        close_old_connections()
