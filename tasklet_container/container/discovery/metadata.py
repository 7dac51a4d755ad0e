"""What plugins declare about themselves: entry points and requirements."""

import os
import re
import sys
from codecs import BOM_UTF8
from typing import Any

from ...config.files import read_file
from ...model.errors import LoadError
from ...model.home import Home
from .sources import LARGEST_SOURCE, unreadable

GROUP = "tasklet_container.plugins"
OWN_DISTRIBUTION = "tasklet-container"

_HEADER_START = b"# /// script"


def canonical(name: str) -> str:
    """A distribution's name in the form that names are compared in."""
    return re.sub(r"[-_.]+", "-", name).lower()


def parse_toml(data: bytes, file: str, first_line: int = 1) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        place = re.search(r" \(at line (\d+), column \d+\)$", str(error))
        cause = str(error)[: place.start() if place else None][:200]
        raise LoadError(
            f"not valid TOML: {cause}",
            file,
            first_line + (int(place[1]) - 1 if place else data.rstrip().count(b"\n")),
        ) from None


def read_toml(home: Home, path: str | os.PathLike[str]) -> dict[str, Any]:
    path = os.fspath(path)
    try:
        return parse_toml(read_file(path, LARGEST_SOURCE), home.shown(path))
    except OSError as error:
        raise unreadable(home, path, error) from None


def table_at(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Empty where the document has no such table."""
    for key in keys:
        document = table if isinstance(table := document.get(key), dict) else {}
    return document


def checked_requirements(table: dict[str, Any], file: str, line: int | None = None) -> tuple[str, ...]:
    """The `dependencies` of a project or a header, without this project, which every host already has."""
    if "requires-python" in table:
        _check_python(table["requires-python"], file, line)
    declared = table.get("dependencies", [])
    if not isinstance(declared, list):
        raise LoadError('dependencies must be a list, such as ["requests>=2"]', file, line)
    requirements = []
    for item in declared:
        match = isinstance(item, str) and re.fullmatch(
            r"([A-Za-z0-9][\w.-]*)([ \[(<>=!~;@].*)?", item.strip()
        )
        if not match or not match[0].isprintable():
            raise LoadError(
                f"{repr(item)[:100]} is not a requirement; write one like 'requests>=2'", file, line
            )
        if canonical(match[1]) != OWN_DISTRIBUTION:
            requirements.append(match[0])
    return tuple(requirements)


def _check_python(required: object, file: str, line: int | None) -> None:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        allowed = SpecifierSet(str(required))
    except InvalidSpecifier:
        cause = f'requires-python must be a range such as ">=3.11", got {required!r:.100}'
        raise LoadError(cause, file, line) from None
    if (ours := "{}.{}.{}".format(*sys.version_info)) not in allowed:
        raise LoadError(f"it requires Python {allowed}, and the container runs on {ours}", file, line)


def script_header(source: bytes, file: str) -> tuple[dict[str, Any], int] | None:
    """A source's PEP 723 header, and the number of its first line."""
    if _HEADER_START not in source:
        return None
    lines = [text.rstrip() for text in source.removeprefix(BOM_UTF8).splitlines()]
    if _HEADER_START not in lines:
        return None
    line = lines.index(_HEADER_START) + 1
    body: list[bytes] = []
    for text in lines[line:]:
        if text == b"# ///":
            return parse_toml(b"\n".join(body), file, line + 1), line
        if not text.startswith(b"#"):
            break
        body.append(text[1:])
    raise LoadError("this '# /// script' header needs a closing '# ///' line", file, line)


def listed_entry_points(data: bytes) -> dict[str, str]:
    """Our group's entries in an `entry_points.txt`."""
    entries, section = {}, ""
    for line in map(str.strip, data.decode(errors="replace").splitlines()):
        if line.startswith("["):
            section = line.strip("[] ")
        elif section == GROUP and "=" in line and not line.startswith(("#", ";")):
            name, _, target = line.partition("=")
            entries[name.strip()] = target.strip()
    return entries


def checked_target(target: object, file: str) -> str:
    dotted = r"\w+(?:\.\w+)*"
    match = isinstance(target, str) and re.fullmatch(
        rf"({dotted}(?::{dotted})?)(?:\[.*\])?", target.replace(" ", "")
    )
    if not match:
        raise LoadError(
            f"an entry point must be 'module' or 'module:attribute', got {repr(target)[:100]}", file
        )
    return match[1]
