"""Where the Django project of this process lies, and which container works for it."""

import json
import os
import sys
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from django.conf import ENVIRONMENT_VARIABLE, settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from ..client.container import Container, connect
from ..config.container import Limits, load_container_settings
from ..config.profile import load_profile_settings
from ..model.errors import InvalidInput, LoadError, did_you_mean
from ..model.home import Home

BACKEND = f"{__package__}.Backend"
UNKNOWN_STORE = "unknown"
#: A web request that asks for a result waits this many seconds for a container that is away.
_PATIENCE = 3
#: It is not the project's own folder, where `profiles` is a common name for a Django app.
_HOME_IN_PROJECT = "tasklets"
_PROFILE = """\
apps:
  {name}:
    path: {path}
    django: "${{DJANGO_SETTINGS_MODULE:-{module}}}"

# How many tasks run at once. Each runs in the pool that is named like its queue, or else in on_demand.
pools: {pools}
"""


class Options(NamedTuple):
    """The back end's `OPTIONS`."""

    home: str | Path | None = None
    url: str | None = None
    token: str | None = None
    profile: str = "default"


class Destination(NamedTuple):
    container: Container
    #: Its URL on PostgreSQL, None for SQLite, or `UNKNOWN_STORE`.
    store: str | None


def read_options(given: dict[str, Any]) -> Options:
    for key in given.keys() - Options._fields:
        hint = did_you_mean(key.lower(), Options._fields) or f"; it takes {', '.join(Options._fields)}"
        raise ImproperlyConfigured(f"{BACKEND} has no option {key!r}{hint}")
    options = Options(**given)
    if options.home and options.url:
        raise ImproperlyConfigured(f"{BACKEND} takes the option home or the option url, not both")
    url = os.environ.get("TASKLETS_URL", "")
    if url.startswith("tasklets:") and not (options.home or options.url):
        options = options._replace(url=url)
    return options._replace(token=options.token or os.environ.get("TASKLETS_TOKEN"))


def _backend_settings() -> dict[str, Any]:
    """The first entry of `TASKS` that names this back end, or a subclass of it."""
    entries: list[dict[str, Any]] = list(getattr(settings, "TASKS", {}).values())
    for entry in entries:
        if any(cls.__module__ == f"{__package__}.backend" for cls in import_string(entry["BACKEND"]).__mro__):
            return entry
    return {}


def backend_options() -> Options:
    return read_options(_backend_settings().get("OPTIONS", {}))


def settings_module() -> str:
    if not (module := os.environ.get(ENVIRONMENT_VARIABLE)):
        raise ImproperlyConfigured(f"Set {ENVIRONMENT_VARIABLE}, so that the project's folder can be found")
    return module


def app_name() -> str:
    """The name of its plugin, in a profile that is written for it."""
    return settings_module().partition(".")[0].lstrip("_")


def project_folder() -> Path:
    """The one that holds the settings' top-level package, and as a rule `manage.py`."""
    top = sys.modules[settings_module().partition(".")[0]]
    return Path(os.path.abspath(next(iter(getattr(top, "__path__", ())), top.__file__ or ""))).parent


def home_of(options: Options) -> Home:
    """A home that holds the project counts only if it has a `profile.yaml`, in which the app is named."""
    if named := options.home or os.environ.get("TASKLETS_HOME"):
        path = Path(named).expanduser()
        return Home(path if path.is_absolute() or not options.home else project_folder() / path)
    for folder in (project_folder(), *project_folder().parents):
        if os.path.exists(_profile_file(Home(folder), options.profile)):
            return Home(folder)
    return Home(project_folder() / _HOME_IN_PROJECT)


def _profile_file(home: Home, profile: str) -> str:
    return os.path.join(home.profile(profile), "profile.yaml")


def make_home(home: Home, profile: str) -> None:
    """Adds what is missing, and changes no file that is there."""
    os.makedirs(home.profile(profile), exist_ok=True)
    for path, text in (
        (_profile_file(home, profile), _profile_text(home)),
        (os.path.join(home.root, ".gitignore"), ".tasklets/\n"),
    ):
        with suppress(FileExistsError), open(path, "x", encoding="utf-8") as file:
            file.write(text)


def _profile_text(home: Home) -> str:
    folder, module = project_folder(), settings_module()
    path = os.path.relpath(folder, home.root) if Path(home.root).is_relative_to(folder) else str(folder)
    queues = [name for name in _backend_settings().get("QUEUES", ()) if name != "default"]
    return _PROFILE.format(
        name=app_name(),
        path=json.dumps(path, ensure_ascii=False),
        module=module,
        pools=json.dumps({"on_demand": 8} | dict.fromkeys(queues, 4)),
    )


def require_app(home: Home, profile: str) -> None:
    if not any(app.django for app in load_profile_settings(home, profile, Limits().settings).apps.values()):
        example = _profile_text(home).partition("\n\n")[0]
        raise InvalidInput(f"{_profile_file(home, profile)} does not name this project. Add:\n\n{example}")


@cache
def destination(options: Options) -> Destination:
    """Django makes a back end for each thread and each run, and these share one client."""
    reach = partial(connect, profile=options.profile, patience=_PATIENCE, lazy=True)
    if options.url:
        return Destination(reach(options.url, token=options.token), UNKNOWN_STORE)
    home = home_of(options)
    if not (options.home or os.path.isdir(home.profiles) or os.environ.get("TASKLETS_HOME")):
        make_home(home, options.profile)
    # A named home that is missing raises here, inside the caller's transaction, and not after its commit.
    container = reach(Home.find(home.root).root)
    try:
        return Destination(container, load_container_settings(home).store)
    except LoadError:  # As a rule, it refers to a variable that only the container has.
        return Destination(container, UNKNOWN_STORE)
