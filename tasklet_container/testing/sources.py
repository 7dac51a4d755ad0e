"""Finding the plugin that a test names, importing it as a host does, and forgetting it again."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from ..container.discovery.candidates import Candidate
from ..container.discovery.folders import candidates_in
from ..container.discovery.installed import installed_candidates
from ..container.discovery.projects import project_candidates
from ..host import importer
from ..model.errors import InvalidInput, LoadError, NotFound, did_you_mean
from ..model.home import Home
from ..model.messages import Code
from ..model.plugins import Snapshot

Source = str | os.PathLike[str] | ModuleType | Snapshot


def find(source: Source) -> Snapshot:
    if isinstance(source, Snapshot):
        return source
    here = Home(".")
    if isinstance(source, ModuleType):
        return _module(source.__name__)
    if not isinstance(source, str) or os.sep in source or source.endswith((".py", ".yaml")) or source == ".":
        return _at(here, os.path.abspath(source))
    known = [*_nearby(here), *installed_candidates(here)]
    for candidate in known:
        if candidate.name == source:
            return candidate.snapshot(here)
    with suppress(ImportError, ValueError):
        if find_spec(source):
            return _module(source)
    raise NotFound(
        f"{source!r} is not the name of a plugin or a module{did_you_mean(source, (c.name for c in known))}"
    )


def _module(name: str) -> Snapshot:
    return Snapshot(name.rpartition(".")[2], name, name)


def _at(here: Home, path: str) -> Snapshot:
    if path.endswith(".whl"):
        raise InvalidInput(f"Install {here.shown(path)}, and give the name of its entry point")
    found = [each for each in candidates_in(here, os.path.dirname(path)) if each.path == path]
    if not found:
        raise NotFound(f"{path} is not a plugin's file, package or project")
    if len(found) > 1:
        raise InvalidInput(f"{path} has the plugins {', '.join(each.name for each in found)}; name one")
    return found[0].snapshot(here)


def _nearby(here: Home) -> Iterator[Candidate]:
    """Those of the project and the home that the working folder lies in."""
    for folder in (Path(here.root), *Path(here.root).parents):
        with suppress(LoadError):
            yield from project_candidates(here, str(folder))
        if (folder / "profiles").is_dir():
            for inside in ("profiles/default", "plugins"):
                yield from candidates_in(here, str(folder / inside))
            return


@contextmanager
def importable(code: Code) -> Iterator[None]:
    """Afterwards the plugin's modules are gone, but for those that the test had imported itself."""
    lists: Sequence[list[object]] = [sys.path, sys.path_hooks, sys.meta_path]  # type: ignore[list-item]
    before, modules = [each[:] for each in lists], set(sys.modules)
    stems = dict(importer.top_modules)
    importer.install(code)
    own = importer.top_modules.items() - stems.items()
    added = [[item for item in now if item not in old] for now, old in zip(lists, before, strict=True)]
    try:
        yield
    finally:
        for each, items in zip(lists, added, strict=True):
            each[:] = [item for item in each if item not in items]
        for name, _ in own:
            importer.top_modules.pop(name, None)
        for name in _modules_of(code).keys() - modules:
            del sys.modules[name]
        sys.path_importer_cache.clear()


@contextmanager
def imported_afresh(code: Code) -> Iterator[None]:
    """Inside, importing the plugin makes a second copy of its modules. Afterwards the first is back."""
    first = _modules_of(code)
    for name in first:
        del sys.modules[name]
    try:
        yield
    finally:
        sys.modules.update(first)


def _modules_of(code: Code) -> dict[str, ModuleType]:
    files = {path for snapshot in (code.plugin, *code.extensions) for path in snapshot.sources}
    modules = list(sys.modules.items())
    return {
        name: module for name, module in modules if getattr(module, "__dict__", {}).get("__file__") in files
    }
