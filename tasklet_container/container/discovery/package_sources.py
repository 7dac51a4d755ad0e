"""Reads where a project or a script header says that its requirements come from.

uv reads most of this only in the folder that it runs in, and it runs in the home. Ignoring any of it
would install the public package that happens to have a private one's name.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from ...model.errors import LoadError
from ...model.home import Home
from ...model.plugins import PackageSources
from .metadata import OWN_DISTRIBUTION, canonical, read_toml, table_at


class _Settings(msgspec.Struct, rename="kebab"):
    """The part of `[tool.uv]` that chooses packages."""

    sources: dict[str, dict[str, Any] | list[dict[str, Any]]] = {}
    index: list[dict[str, Any]] = []
    index_url: str | None = None
    extra_index_url: list[str] = []
    find_links: list[str] = []
    no_index: bool = False
    constraint_dependencies: list[str] = []
    override_dependencies: list[str] = []


def header_sources(header: dict[str, Any], script: str, file: str) -> PackageSources:
    return _read(table_at(header, "tool", "uv"), Path(script).resolve().parent, {}, file)


def project_sources(home: Home, root: str, document: dict[str, Any]) -> PackageSources:
    """A member of a uv workspace inherits the sources of the workspace's root, and its own go first."""
    folder = Path(root).resolve()
    documents, members = {folder: document}, dict[str, Path]()
    if workspace := workspace_of(home, folder):
        top, folders = workspace
        projects = {each: read_toml(home, each / "pyproject.toml") for each in folders}
        members = {canonical(str(table_at(each, "project").get("name"))): at for at, each in projects.items()}
        documents[top] = projects[top]
    return combined(
        _read(_project_settings(home, at, each), at, members, home.shown(str(at / "pyproject.toml")))
        for at, each in documents.items()
    )


def workspace_of(home: Home, project: Path) -> tuple[Path, set[Path]] | None:
    """The root and all the projects of the uv workspace that a project belongs to, if any."""
    above = (each for each in project.parents if os.path.isfile(each / "pyproject.toml"))
    for top in filter(None, (project, next(above, None))):
        try:
            workspace = table_at(read_toml(home, top / "pyproject.toml"), "tool", "uv", "workspace")
            included, excluded = (
                {path.parent.resolve() for pattern in workspace.get(key, ())
                 for path in top.glob(f"{pattern}/pyproject.toml")}
                for key in ("members", "exclude")
            )  # fmt: skip
        except (LoadError, TypeError, ValueError, NotImplementedError):
            continue  # A stray file in a folder above must not stop a plugin from loading.
        if workspace and project in (folders := {top, *included - excluded}):
            return top, folders
    return None


def combined(several: Iterable[PackageSources]) -> PackageSources:
    """Where two name a source for one package, the earlier has its way."""
    total = PackageSources()
    for each in several:
        total = PackageSources(
            each.by_package | total.by_package,
            total.indexes + [index for index in each.indexes if index not in total.indexes],
            total.find_links + each.find_links,
            total.no_index or each.no_index,
            total.constraints + each.constraints,
            total.overrides + each.overrides,
        )
    return total


def _project_settings(home: Home, folder: Path, document: dict[str, Any]) -> dict[str, Any]:
    settings = table_at(document, "tool", "uv")
    if os.path.isfile(folder / "uv.toml"):
        settings = settings | read_toml(home, folder / "uv.toml")
    for tool in ("poetry", "pdm"):
        if isinstance(listed := table_at(document, "tool", tool).get("source"), list):
            indexes = [each for each in listed if isinstance(each, dict) and "url" in each]
            settings = {"index": [{"name": i.get("name"), "url": i["url"]} for i in indexes]} | settings
    return settings


def _read(table: dict[str, Any], folder: Path, members: dict[str, Path], file: str) -> PackageSources:
    """Paths become absolute, as uv will meet them in another folder."""
    try:
        given = msgspec.convert(table | table_at(table, "pip"), _Settings)
    except msgspec.ValidationError as error:
        raise LoadError(f"its settings for uv are wrong: {error}", file) from None

    def url(place: object) -> str:
        if re.match(r"[\w+]+://", str(place)):
            return str(place)
        return Path(os.path.normpath(folder / str(place))).as_uri()

    def located(name: str, source: dict[str, Any]) -> dict[str, Any]:
        if source.get("workspace") is True and canonical(name) in members:
            source = {"editable": True, **source, "path": members[canonical(name)]}
            del source["workspace"]
        return source | {"path": str(folder / str(source["path"]))} if "path" in source else source

    by_package = {}
    for name, sources in given.sources.items():
        listed = sources if isinstance(sources, list) else [sources]
        # Extras and groups are never installed, and uv refuses a source for one that it does not know.
        if wanted := [located(name, each) for each in listed if not each.keys() & {"extra", "group"}]:
            by_package[canonical(name)] = wanted
    by_package.pop(OWN_DISTRIBUTION, None)  # The host provides it.
    indexes = [*given.index, *({"url": each} for each in given.extra_index_url)]
    if given.index_url:
        indexes.append({"url": given.index_url, "default": True})
    for index in indexes:
        if "url" not in index:
            raise LoadError("each index under [[tool.uv.index]] needs a url", file)
        if index.get("format") == "flat" and not index.get("explicit"):
            raise LoadError(
                "a flat index needs explicit = true, and its packages named under [tool.uv.sources]", file
            )
    return PackageSources(
        by_package,
        [index | {"url": url(index["url"])} for index in indexes],
        [url(each) for each in given.find_links],
        given.no_index,
        given.constraint_dependencies,
        given.override_dependencies,
    )
