"""A plugin's code as it stood at one moment."""

from typing import Any

from msgspec import Struct

COMMANDS_SUFFIX = ".commands.yaml"
LARGEST_COMMANDS_FILE = 4 << 20


class PackageSources(Struct, frozen=True):
    """Where a plugin says that its requirements come from, in uv's terms, with absolute paths."""

    #: The entries of `[tool.uv.sources]`.
    by_package: dict[str, list[dict[str, Any]]] = {}
    #: The entries of `[[tool.uv.index]]`.
    indexes: list[dict[str, Any]] = []
    find_links: list[str] = []
    no_index: bool = False
    constraints: list[str] = []
    overrides: list[str] = []


class App(Struct, frozen=True):
    """What sets an existing application apart from other plugins. Its paths are absolute."""

    modules: list[str]
    #: The top-level names of its own code.
    packages: list[str]
    #: The settings module of a Django project.
    django: str | None = None
    cwd: str | None = None
    venv: str | None = None
    #: The folder in `venv` that holds its libraries.
    site: str | None = None


class Snapshot(Struct, frozen=True):
    """All that a host needs to import one version of a plugin, whatever is on disk by then."""

    name: str
    #: An entry point's value: `module` or `module:attribute`.
    target: str
    #: The file, folder, wheel or distribution that it came from, for messages.
    origin: str
    #: The folder that holds `target`, appended to `sys.path`. None where it is installed or a wheel.
    folder: str | None = None
    #: Source files below `folder`, by absolute path.
    sources: dict[str, bytes] = {}
    #: What must be installed for this plugin alone. A wheel lists its own path.
    requirements: tuple[str, ...] = ()
    #: Changes whenever the code or the requirements do.
    digest: str = ""
    package_sources: PackageSources | None = None
    #: The content of a commands file. Such a plugin has no Python code, and so no `target`.
    commands: bytes | None = None
    app: App | None = None
