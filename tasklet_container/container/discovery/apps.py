"""Apps: packages that a profile names by their place, with the virtual environment that they already have."""

import glob
import os
import sys
import sysconfig
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from ...config.apps import AppSettings
from ...model.errors import LoadError
from ...model.home import Home
from ...model.plugins import App, Snapshot
from .candidates import Candidate, source_snapshot
from .sources import collect_every_source, collect_sources, digest_of, has_module, list_folder, unreadable


def app_candidates(home: Home, profile: str, apps: Mapping[str, AppSettings]) -> list[Candidate]:
    file = os.path.join(home.profile(profile), "profile.yaml")
    return [Candidate(name, file, partial(app_snapshot, home, name, app)) for name, app in apps.items()]


def app_snapshot(home: Home, name: str, given: AppSettings) -> Snapshot:
    folder = _folder(home, given, "path", given.path)
    named = [given.django] if given.django else given.modules
    for module in named:
        if not has_module(folder, top := module.partition(".")[0]):
            hint = "; path must be the folder that holds it"
            if has_module(os.path.join(folder, "src"), top):
                hint = f"; write path: {os.path.join(given.path, 'src')}"
            raise LoadError(f"{folder} has no package or module {top}{hint}", given.file, given.line)
    # Django imports most of a project by names in its settings, which no import line shows.
    sources = (collect_every_source if given.django else collect_sources)(home, folder, *named)
    packages = {os.path.relpath(path, folder).partition(os.sep)[0].removesuffix(".py") for path in sources}
    cwd = _folder(home, given, "cwd", given.cwd or folder.removesuffix(f"{os.sep}src"))
    venv = given.venv and _folder(home, given, "venv", given.venv)
    site = venv and _site_of(venv, given)
    try:
        installed = [each.name for each in list_folder(site) if each.name.endswith("-info")] if site else []
    except OSError as error:
        raise unreadable(home, site or "", error) from None
    app = App(given.modules, sorted(packages), given.django, cwd, venv, site)
    snapshot = source_snapshot(name, named[0], folder, folder, sources)
    # A deploy that swaps a link may change only templates, and the old hosts still work in the old folder.
    digest = digest_of([snapshot.digest, repr(app), os.path.realpath(folder), *installed])
    return replace(snapshot, app=app, digest=digest)


def _folder(home: Home, given: AppSettings, key: str, written: str) -> str:
    folder = os.path.normpath(os.path.join(home.root, os.path.expanduser(written)))
    if not os.path.isdir(folder):
        raise LoadError(f"{key}: there is no folder {folder}", given.file, given.line)
    return folder


def _site_of(venv: str, given: AppSettings) -> str:
    """Hosts run the container's Python, and a compiled library works with only one version."""
    site = sysconfig.get_path("purelib", "posix_prefix", {"base": venv})
    if os.path.isdir(site):
        return site
    if others := glob.glob("lib/*/site-packages", root_dir=venv):
        version = max(others, key=len).split(os.sep)[1].removeprefix("python")
        cause = (
            f"{venv} was made for Python {version}, and this container runs on Python "
            f"{sysconfig.get_python_version()}. Make it again with {sys.executable}, "
            "or install tasklet-container in it and start the container from there"
        )
    else:
        cause = f"{venv} is not a virtual environment; name the folder that holds pyvenv.cfg"
    raise LoadError(f"venv: {cause}", given.file, given.line)
