"""What a profile's folder, or `plugins/`, offers."""

import os
from collections.abc import Callable
from functools import partial

from ...config.files import read_file
from ...model.errors import LoadError
from ...model.home import Home
from ...model.plugins import COMMANDS_SUFFIX, LARGEST_COMMANDS_FILE, Snapshot
from .candidates import Candidate, printable, source_snapshot
from .metadata import checked_requirements, script_header
from .package_sources import combined, header_sources
from .projects import project_candidates
from .sources import collect_sources, digest_of, list_folder, unreadable
from .wheels import distribution_of, wheel_candidates

#: The plugins that each project and wheel last declared. A broken edit hides those names, and
#: without them it would look like a removal, which unloads code that should keep serving.
_last_declared: dict[tuple[str, str], list[str]] = {}


def candidates_in(home: Home, folder: str) -> list[Candidate]:
    """Raises `LoadError` where the folder itself cannot be listed."""
    try:
        entries = list_folder(folder)
    except OSError as error:
        raise unreadable(home, folder, error) from None
    found: list[Candidate] = []
    for entry in entries:
        name, path = entry.name, entry.path
        if name.startswith("_"):
            continue
        if os.path.isfile(path):
            if name.endswith(".py"):
                found.append(Candidate(name[:-3], path, partial(_module, home, name[:-3], path)))
            elif name.endswith((COMMANDS_SUFFIX, ".commands.yml")):
                plugin = name.rpartition(".commands.")[0]
                found.append(Candidate(plugin, path, partial(_commands, home, plugin, path)))
            elif name.endswith(".whl"):
                found += _declared(wheel_candidates, home, path, distribution_of(path))
        elif os.path.isfile(os.path.join(path, "pyproject.toml")):
            found += _declared(project_candidates, home, path, name)
        elif os.path.isfile(os.path.join(path, "__init__.py")):
            found.append(Candidate(name, path, partial(_module, home, name, path)))
    return found


def _declared(
    read: Callable[[Home, str], list[Candidate]], home: Home, path: str, alias: str
) -> list[Candidate]:
    key = os.path.dirname(path), alias
    try:
        if not os.path.basename(path).isprintable():
            raise LoadError(
                "this name has characters that cannot be shown; rename it", printable(home.shown(path))
            )
        candidates = read(home, path)
    except LoadError as error:
        return [Candidate(name, path, error, alias) for name in _last_declared.get(key, [alias])]
    _last_declared[key] = [candidate.name for candidate in candidates]
    return candidates


def _commands(home: Home, name: str, path: str) -> Snapshot:
    if not path.endswith(COMMANDS_SUFFIX):
        raise LoadError(f"rename this file to {name}{COMMANDS_SUFFIX}", home.shown(path))
    try:
        content = read_file(path, LARGEST_COMMANDS_FILE)
    except OSError as error:
        raise unreadable(home, path, error) from None
    return Snapshot(name, "", path, digest=digest_of([content]), commands=content)


def _module(home: Home, name: str, path: str) -> Snapshot:
    folder = os.path.dirname(path)
    sources = collect_sources(home, folder, name)
    if not sources:
        raise LoadError("vanished while it was being read", home.shown(path))
    requirements, package_sources = set[str](), []
    for script, source in sources.items():
        if found := script_header(source, file := home.shown(script)):
            header, line = found
            requirements.update(checked_requirements(header, file, line))
            package_sources.append(header_sources(header, script, file))
    return source_snapshot(
        name, name, path, folder, sources, tuple(sorted(requirements)), combined(package_sources)
    )
