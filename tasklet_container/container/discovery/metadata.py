"""What plugins declare about themselves: entry points and requirements."""

import re
from typing import Any

from ...model.errors import LoadError

GROUP = "tasklet_container.plugins"
OWN_DISTRIBUTION = "tasklet-container"

_HEADER_START = re.compile(rb"^(?:\xef\xbb\xbf)?# /// script[ \t\r]*$", re.MULTILINE)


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


def checked_requirements(declared: object, file: str, line: int | None = None) -> tuple[str, ...]:
    """Leaves out this project itself, which every host already has."""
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


def header_requirements(source: bytes, file: str) -> tuple[str, ...]:
    """The `dependencies` of a source's PEP 723 header."""
    start = _HEADER_START.search(source) if b"# /// script" in source else None
    if not start:
        return ()
    line = source.count(b"\n", 0, start.start()) + 1
    body: list[bytes] = []
    for text in source[start.start() :].splitlines()[1:]:
        if text.rstrip() == b"# ///":
            header = parse_toml(b"\n".join(body), file, line + 1)
            return checked_requirements(header.get("dependencies", []), file, line)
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
