"""A Sandbox for the application that is under test, which finds that application by itself."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

from msgspec.structs import replace

from ..client.container import connect
from ..config.apps import AppSettings
from ..config.container import Limits
from ..config.profile import ProfileSettings, load_profile_settings
from ..container.discovery.apps import app_snapshot
from ..container.discovery.scan import profile_names
from ..model.errors import NotFound
from ..model.home import Home
from ..model.plugins import Snapshot
from .redirection import SandboxForAllClients
from .sandbox import Sandbox
from .sources import Source


@contextmanager
def sandbox_for_application(folder: Path, plugin: Source | None = None, **options: Any) -> Iterator[Sandbox]:
    """`folder` holds the test. `plugin` is an app's name, or whatever else a Sandbox takes."""
    with ExitStack() as cleanup:
        if _has_django():
            from ..django.testing import run_jobs_in_this_test

            run_jobs_in_this_test(connect(folder, lazy=True), cleanup)
        if found := _find_app(folder, plugin if isinstance(plugin, str | None) else ""):
            plugin, pools = found
            options["pools"] = pools | options.get("pools", {})
            cleanup.enter_context(patch.object(sys, "path", [plugin.origin, *sys.path]))
        if plugin is None:
            raise NotFound(
                f"No profile.yaml in or above {folder} names an app. Add one under apps:, "
                'or name what to load with @pytest.mark.tasklets("shop.tasks")'
            )
        yield cleanup.enter_context(SandboxForAllClients(plugin, cleanup, **options))


def _has_django() -> bool:
    return "django.apps" in sys.modules and sys.modules["django.apps"].apps.ready


@cache
def _find_app(folder: Path, name: str | None) -> tuple[Snapshot, dict[str, int]] | None:
    """With the pools of its profile. Its settings and its environment are left out, as they are real ones."""
    found = [
        (app_name, app, home, profile)
        for home, profile in _profiles(folder)
        for app_name, app in profile.apps.items()
        if name in (None, app_name) and (app.django or name or not _has_django())
    ]
    if len(names := dict.fromkeys(each[0] for each in found)) > 1:
        raise NotFound(f'Say which app to load, {" or ".join(names)}, with @pytest.mark.tasklets("NAME")')
    if not found:
        return None
    app_name, app, home, profile = found[0]
    # A profile may name the place where the app is deployed. The test has its own copy and libraries.
    top = (app.django or app.modules[0]).partition(".")[0]
    path = _folder_of(top) or app.path
    snapshot = app_snapshot(home, app_name, replace(app, path=path, venv=None, cwd=None))
    assert snapshot.app
    # With no sources, the modules are those that the test imports, with its patches.
    return replace(snapshot, folder=None, sources={}, app=replace(snapshot.app, cwd=None)), profile.pools


def _folder_of(module: str) -> str | None:
    """The folder from which this process imports a top-level module."""
    spec = find_spec(module)
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return os.path.dirname(place) if place else None


def _profiles(folder: Path) -> list[tuple[Home, ProfileSettings]]:
    limit = Limits().settings
    if _has_django():
        from ..django import project

        options = project.backend_options()
        home = project.home_of(options)
        profile = load_profile_settings(home, options.profile, limit)
        own = AppSettings(".", "settings", 1, django=project.settings_module())
        apps = profile.apps or {project.app_name(): own}
        return [(home, replace(profile, apps=apps))]
    for each in (folder, *folder.parents):
        for home in (Home(each), Home(each / "tasklets")):
            if names := profile_names(home):
                return [(home, load_profile_settings(home, name, limit)) for name in names]
    return []
