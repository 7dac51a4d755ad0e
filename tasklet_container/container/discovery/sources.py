"""The source files that make up a plugin, and their digest."""

import hashlib
import os
import re
import sys
from collections.abc import Iterable
from functools import lru_cache

from ...config.files import read_file
from ...model.errors import LoadError
from ...model.home import Home

LARGEST_SOURCE = 16 << 20
NEVER_CODE = {"__pycache__", "node_modules", "site-packages"}

# Patterns rather than `ast`: they are many times quicker, and still work on a file with a syntax error.
_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import\b[ \t]*(\([^()]*\)|[\w., \t*]*)", re.MULTILINE
)
_IMPORT_CALL = re.compile(r"""(?:import_module|__import__)\(\s*f?["']([\w.]+)""")


def list_folder(folder: str) -> list[os.DirEntry[str]]:
    """Sorted, without hidden names. A folder that has vanished is empty."""
    try:
        with os.scandir(folder) as entries:
            return sorted(
                (each for each in entries if not each.name.startswith(".")), key=lambda each: each.name
            )
    except (FileNotFoundError, NotADirectoryError):
        return []


def digest_of(parts: Iterable[str | bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = os.fsencode(part)
        digest.update(b"%d:%b" % (len(data), data))
    return digest.hexdigest()[:32]


def unreadable(home: Home, path: str, error: OSError) -> LoadError:
    return LoadError(f"cannot be read: {error.strerror}", home.shown(path))


def has_module(folder: str, name: str) -> bool:
    path = os.path.join(folder, name)
    return os.path.isfile(path + ".py") or (os.path.isdir(path) and not _is_foreign(path))


def _is_foreign(folder: str) -> bool:
    """A virtual environment or a project, which only shares its name with a module."""
    marks = ("pyvenv.cfg", "pyproject.toml")
    return not _is_package(folder) and any(os.path.exists(os.path.join(folder, mark)) for mark in marks)


def _is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


@lru_cache(maxsize=2048)
def _imports(source: bytes) -> tuple[frozenset[str], frozenset[str]]:
    """The top-level modules that a source imports, and every word on its import lines."""
    text = b"\n".join(source.splitlines()).replace(b"\\\n", b" ").decode("utf-8-sig", "replace")
    modules = _IMPORT_CALL.findall(text)
    words = re.findall(r"\w+", " ".join(modules))
    for package, names in _IMPORT.findall(text):
        modules += [package] if package else [name.split()[0] for name in names.split(",") if name.strip()]
        words += re.findall(r"\w+", f"{package} {names}")
    tops = {module.partition(".")[0] for module in modules}
    return frozenset(top for top in tops - sys.stdlib_module_names if top.isidentifier()), frozenset(words)


def collect_sources(home: Home, folder: str, *modules: str) -> dict[str, bytes]:
    """The sources of each module's whole package, and of the neighbours in `folder` that those import."""
    return _Collector(home, folder).collect(modules)


def collect_every_source(home: Home, folder: str, *modules: str) -> dict[str, bytes]:
    """As `collect_sources`, with every module and package in `folder`."""
    collector = _Collector(home, folder)
    collector.read_folder(folder)
    return collector.collect(modules)


class _Collector:
    def __init__(self, home: Home, folder: str) -> None:
        self._home, self._folder = home, folder
        self._sources: dict[str, bytes] = {}
        self._modules: set[str] = set()
        self._words: set[str] = set()
        self._walked: set[str] = set()
        #: Folders without `__init__.py` are data, and may be huge, unless an import line names them.
        self._unnamed: set[str] = set()

    def collect(self, modules: Iterable[str]) -> dict[str, bytes]:
        for module in modules:
            self._modules.add(module.partition(".")[0])
            self._words.update(module.split("."))
        done: set[str] = set()
        while True:
            names = self._modules - done
            folders = {path for path in self._unnamed if os.path.basename(path) in self._words}
            if not names and not folders:
                return dict(sorted(self._sources.items()))
            done |= names
            self._unnamed -= folders
            for name in sorted(names):
                path = os.path.join(self._folder, name)
                if os.path.isfile(path + ".py") and not _is_package(path):
                    self._read(path + ".py")
                elif os.path.isdir(path):
                    folders.add(path)
            for path in sorted(folders):
                self._walk(path)

    def _walk(self, folder: str) -> None:
        real = os.path.realpath(folder)
        if real not in self._walked and not _is_foreign(folder):
            self._walked.add(real)
            self.read_folder(folder)

    def read_folder(self, folder: str) -> None:
        try:
            entries = list_folder(folder)
        except OSError as error:
            raise unreadable(self._home, folder, error) from None
        for entry in entries:
            if entry.name.endswith(".py"):
                if re.fullmatch(r"[\w-]+\.py", entry.name) and os.path.isfile(entry.path):
                    self._read(entry.path)
            elif entry.name.isidentifier() and entry.name not in NEVER_CODE and os.path.isdir(entry.path):
                if _is_package(entry.path):
                    self._walk(entry.path)
                else:
                    self._unnamed.add(entry.path)

    def _read(self, path: str) -> None:
        try:
            self._sources[path] = source = read_file(path, LARGEST_SOURCE)
        except FileNotFoundError:
            return
        except OSError as error:
            raise unreadable(self._home, path, error) from None
        modules, words = _imports(source)
        self._modules |= modules
        self._words |= words
