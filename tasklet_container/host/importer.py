"""Imports a plugin from its snapshot, under the files' real names, whatever is on disk by now."""

import importlib
import linecache
import os
import site
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, find_spec, spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

import msgspec

from ..model.environment import CODE_VARIABLE
from ..model.messages import Code
from ..model.plugins import Snapshot
from . import apps

_sources: dict[str, bytes] = {}
#: Where each plugin's top module is, by its real name or, where that is taken, its private one.
top_modules: dict[str, str] = {}


class _Loader(SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        return _sources[path] if path in _sources else super().get_data(path)

    def get_code(self, fullname: str) -> CodeType:
        source = _sources[self.path]
        code = self.source_to_code(source, self.path)
        # With no time stamp, tracebacks keep these lines even after the file has changed.
        linecache.cache[self.path] = (len(source), None, decode_source(source).splitlines(True), self.path)
        return code


class _FolderFinder:
    """Finds a folder's modules in the snapshot, and whatever else it holds on disk."""

    def __init__(self, folder: str, folders: set[str], on_disk: Any) -> None:
        self._folder, self._folders, self._on_disk = folder, folders, on_disk

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        stem = os.path.join(self._folder, name.rpartition(".")[2])
        spec = _spec_at(name, stem) or (self._on_disk and self._on_disk.find_spec(name, target))
        if spec is None and stem in self._folders:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [stem]
        return spec

    def invalidate_caches(self) -> None:
        if self._on_disk:
            self._on_disk.invalidate_caches()

    def iter_modules(self, prefix: str = "") -> Any:
        from pkgutil import iter_importer_modules  # type: ignore[attr-defined]

        return iter_importer_modules(self._on_disk, prefix)


class _PluginFinder:
    """Comes first, so that an editable install's own finder does not serve a plugin from disk."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> Any:
        return _spec_at(name, top_modules[name]) if name in top_modules else None


def _spec_at(name: str, stem: str) -> ModuleSpec | None:
    for path, inside in ((os.path.join(stem, "__init__.py"), [stem]), (f"{stem}.py", None)):
        if path in _sources:
            return spec_from_file_location(
                name, path, loader=_Loader(name, path), submodule_search_locations=inside
            )
    return None


def install_from_environment() -> Code:
    with open(os.environ[CODE_VARIABLE], "rb") as file:
        code = msgspec.msgpack.decode(file.read(), type=Code)
    install(code)
    return code


def install(code: Code) -> None:
    app = code.plugin.app
    for libraries in filter(None, (code.site, app.site if app else None)):
        _add_libraries(libraries)
    folders: set[str] = set()
    for snapshot in (code.plugin, *code.extensions):
        if snapshot.folder:
            _sources.update(snapshot.sources)
            for path in snapshot.sources:
                while (path := os.path.dirname(path)).startswith(snapshot.folder) and path not in folders:
                    folders.add(path)
            if snapshot.folder not in sys.path:
                sys.path.append(snapshot.folder)
    sys.path_hooks.insert(0, _hook(folders, sys.path_hooks[:]))
    for folder in folders:
        sys.path_importer_cache.pop(folder, None)
    for snapshot in (code.plugin, *code.extensions):
        if snapshot.folder and snapshot.app:
            apps.enter(snapshot.app, snapshot.folder)
        elif snapshot.folder:
            top = _top(snapshot)
            name = f"_plugin_{top}" if _is_taken(top, snapshot.folder) else top
            top_modules[name] = os.path.join(snapshot.folder, top)
    sys.meta_path.insert(0, _PluginFinder)


def _add_libraries(folder: str) -> None:
    """The folder, and those that its `.pth` files name, come before the container's own libraries."""
    before = sys.path[:]
    if folder not in before:
        site.addsitedir(folder)
        shared = (at for at, path in enumerate(before) if path.endswith(("site-packages", "dist-packages")))
        at = next(shared, len(before))
        sys.path[:] = [*before[:at], *(path for path in sys.path if path not in before), *before[at:]]


def _hook(folders: set[str], earlier_hooks: list[Callable[[str], Any]]) -> Callable[[str], Any]:
    def on_disk(folder: str) -> Any:
        """As Python does it: the first hook that takes the folder. Other tools add hooks of their own."""
        for hook in earlier_hooks:
            with suppress(ImportError):
                return hook(folder)
        return None

    def finder_for(folder: str) -> _FolderFinder:
        if folder not in folders:
            raise ImportError
        return _FolderFinder(folder, folders, on_disk(folder))

    return finder_for


def _top(snapshot: Snapshot) -> str:
    return snapshot.target.partition(":")[0].partition(".")[0].strip()


def _is_taken(name: str, folder: str) -> bool:
    ours = PathFinder.find_spec(name, [folder])
    found = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
    return ours is not None and (found is None or _real_file(found) != _real_file(ours))


def _real_file(spec: ModuleSpec) -> str | None:
    """An editable install may reach the plugin's own files through links."""
    return spec.origin and os.path.realpath(spec.origin)


def import_target(snapshot: Snapshot) -> object:
    if snapshot.commands is not None:
        from .shell.plugin import CommandsPlugin

        return CommandsPlugin(snapshot)
    if snapshot.app:
        return apps.import_app(snapshot.app)
    module, _, attribute = snapshot.target.partition(":")
    top = _top(snapshot)
    if snapshot.folder and top_modules.get(f"_plugin_{top}") == os.path.join(snapshot.folder, top):
        module = f"_plugin_{module}"
    return reduce(
        getattr, filter(None, attribute.strip().split(".")), importlib.import_module(module.strip())
    )
