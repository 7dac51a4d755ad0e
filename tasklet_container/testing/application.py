"""A Sandbox for the application that is under test, which finds that application by itself."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from msgspec.structs import replace

from ..client.container import connect
from ..config import readers as read
from ..config.apps import AppSettings, read_app
from ..config.container import Limits
from ..config.document import load_document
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
        if isinstance(plugin, str | None) and (found := _find_app(folder, plugin)):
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


class _Declared(NamedTuple):
    name: str
    settings: AppSettings
    home: Home
    #: Those of its profile, as its tasklets may name them.
    pools: dict[str, int]


@cache
def _find_app(folder: Path, name: str | None) -> tuple[Snapshot, dict[str, int]] | None:
    """With its profile's pools."""
    known = [*([_django_project()] if _has_django() else []), *_in_nearest_home(folder)]
    found = [each for each in known if name in (None, each.name)]
    if not found:
        return None
    if not _has_django() and len(names := dict.fromkeys(each.name for each in found)) > 1:
        raise NotFound(f'Say which app to load, {" or ".join(names)}, with @pytest.mark.tasklets("NAME")')
    name, given, home, pools = found[0]
    # A profile may name the place where the app is deployed. The test has its own copy and libraries.
    path = _folder_of((given.django or given.modules[0]).partition(".")[0]) or given.path
    snapshot = app_snapshot(home, name, replace(given, path=path, venv=None, cwd=None))
    assert snapshot.app
    # With no sources, the modules are those that the test imports, with its patches.
    return replace(snapshot, folder=None, sources={}, app=replace(snapshot.app, cwd=None)), pools


def _folder_of(module: str) -> str | None:
    """The folder from which this process imports a top-level module."""
    spec = find_spec(module)
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return os.path.dirname(place) if place else None


def _django_project() -> _Declared:
    """It needs no home yet."""
    from ..django import project

    options = project.backend_options()
    home = project.home_of(options)
    own = AppSettings(".", "settings", 1, django=project.settings_module())
    declared = (each for each in _in_profile(home, options.profile) if each.settings.django)
    return next(declared, _Declared(project.app_name(), own, home, {}))


def _in_nearest_home(folder: Path) -> list[_Declared]:
    for home in (Home(each / inside) for each in (folder, *folder.parents) for inside in (".", "tasklets")):
        if apps := [app for profile in profile_names(home) for app in _in_profile(home, profile)]:
            return apps
    return []


def _in_profile(home: Home, profile: str) -> list[_Declared]:
    """The rest of the file is for real work, and may refer to secrets that a test does not have."""

    def is_verbatim(keys: list[str]) -> bool:
        match keys:
            case ["pools", *_] | ["apps", _, "django" | "modules", *_]:
                return False
        return True

    path = os.path.join(home.profile(profile), "profile.yaml")
    sections = read.entries(load_document(home, path, Limits().settings, is_verbatim))
    if "apps" not in sections:
        return []
    pools = read.as_written(sections["pools"]) if "pools" in sections else None
    apps = read.mapping_of(read_app, read.name)(sections["apps"])
    return [_Declared(name, app, home, pools or {}) for name, app in apps.items()]
