"""Project folders: a `pyproject.toml` with entry points, run from its sources without being built."""

import os
from functools import partial

from ...model.errors import LoadError
from ...model.home import Home
from ...model.plugins import PackageSources, Snapshot
from .candidates import Candidate, source_snapshot
from .metadata import GROUP, checked_requirements, checked_target, read_toml, table_at
from .package_sources import project_sources
from .sources import collect_sources, has_module


def project_candidates(home: Home, root: str) -> list[Candidate]:
    path = os.path.join(root, "pyproject.toml")
    file = home.shown(path)
    document = read_toml(home, path)
    project = table_at(document, "project")
    entries = table_at(project, "entry-points", GROUP)
    if not entries:
        raise LoadError(
            f'declares no plugin; add name = "module" under [project.entry-points."{GROUP}"]', file
        )
    if isinstance(dynamic := project.get("dynamic"), list) and "dependencies" in dynamic:
        raise LoadError("dynamic dependencies need a build; list them under [project], or use a wheel", file)
    requirements = checked_requirements(project, file)
    package_sources = project_sources(home, root, document) if requirements else None
    return [
        Candidate(
            name,
            root,
            partial(_snapshot, home, root, file, name, target, requirements, package_sources),
            os.path.basename(root),
        )
        for name, target in entries.items()
    ]


def source_folder(root: str, target: str) -> str | None:
    """The folder in a project that holds an entry point's module."""
    top = target.partition(":")[0].partition(".")[0]
    return next((folder for folder in (os.path.join(root, "src"), root) if has_module(folder, top)), None)


def _snapshot(
    home: Home,
    root: str,
    file: str,
    name: str,
    entry: object,
    requirements: tuple[str, ...],
    package_sources: PackageSources | None,
) -> Snapshot:
    target = checked_target(entry, file)
    module = target.partition(":")[0]
    folder = source_folder(root, target)
    if not folder or not (sources := collect_sources(home, folder, module)):
        raise LoadError(
            f"entry point {name!r} names {module!r}, which is neither in this folder nor in src/", file
        )
    return source_snapshot(name, target, root, folder, sources, requirements, package_sources)
