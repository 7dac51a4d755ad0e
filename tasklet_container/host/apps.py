"""Importing an app as its own server does: by its real names, in its folder, with its own libraries."""

import os
import sys
from importlib import import_module
from types import ModuleType

from ..model.plugins import App


def enter(app: App, folder: str) -> None:
    """Unlike other plugins, an app comes first on the path, as it does under its server."""
    sys.path[:] = [folder, *(each for each in sys.path if each != folder)]
    if app.venv:
        programs = [os.path.join(app.venv, "bin"), *os.get_exec_path()]
        os.environ.update(VIRTUAL_ENV=app.venv, PATH=os.pathsep.join(programs))


def import_app(app: App) -> tuple[ModuleType, ...]:
    """The modules that it names, and then all others of its own that have been imported by then."""
    if app.cwd:
        os.chdir(app.cwd)
    try:
        named = []
        if app.django:
            from ..django.hosting import import_project

            named += import_project(app, app.django)
        named += map(import_module, app.modules)
    except ModuleNotFoundError as error:
        if not app.venv and str(error.name).partition(".")[0] not in app.packages:
            error.msg += "; if the app has a virtual environment, name it with venv: in profile.yaml"
        raise
    own = [m for name, m in list(sys.modules.items()) if m and name.partition(".")[0] in app.packages]
    return tuple(dict.fromkeys([*named, *own]))


def extensions_for(app: App | None) -> dict[str, object]:
    """Those that the app has without being told. It must have been imported."""
    if not (app and app.django):
        return {}
    from ..django.hosting import Hooks

    return {Hooks.__module__: Hooks()}
