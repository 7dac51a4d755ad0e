"""Readers turn a node into the type that its setting declares, or say what it should have been."""

import re
from collections.abc import Callable, Mapping
from datetime import date
from typing import Any, TypeVar

from msgspec.structs import replace

from ..model.durations import to_bytes, to_rate, to_seconds
from ..model.errors import InvalidInput, did_you_mean
from .nodes import Node

T = TypeVar("T")
Reader = Callable[[Node], T]

_FLAGS = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


def text(node: Node) -> str:
    if not isinstance(node.value, str) or not node.value.strip() or "\0" in node.value:
        raise node.must_be("text")
    return node.value


def word(node: Node) -> str:
    """A scalar in the form that keywords are compared in; empty for anything else."""
    return node.value.strip().lower() if isinstance(node.value, str) else ""


def matching(pattern: str, expected: str) -> Reader[str]:
    def read(node: Node) -> str:
        if not isinstance(node.value, str) or not re.fullmatch(pattern, node.value.strip()):
            raise node.must_be(expected)
        return node.value.strip()

    return read


def choice(*words: str) -> Reader[str]:
    def read(node: Node) -> str:
        if word(node) not in words:
            raise node.must_be(f"{', '.join(words[:-1])} or {words[-1]}")
        return word(node)

    return read


def is_flag(node: Node) -> bool:
    return word(node) in _FLAGS


def flag(node: Node) -> bool:
    if not is_flag(node):
        raise node.must_be("true or false")
    return _FLAGS[word(node)]


def whole(least: int, most: int = 10**15) -> Reader[int]:
    def read(node: Node) -> int:
        if not re.fullmatch(r"[+-]?[0-9](?:_?[0-9]){0,20}", word(node)):
            raise node.must_be("a whole number")
        if not least <= (number := int(word(node))) <= most:
            raise node.must_be(f"at least {least}" if number < least else f"at most {most}")
        return number

    return read


def _parsed(parse: Callable[[str], T]) -> Reader[T]:
    def read(node: Node) -> T:
        written = text(node)
        if len(written) > 100:
            raise node.must_be("at most 100 characters")
        try:
            return parse(written)
        except InvalidInput as error:
            raise node.error(f"{node.key}: {error}") from None

    return read


duration = _parsed(to_seconds)
rate = _parsed(to_rate)


def positive_duration(node: Node) -> float:
    if not (seconds := duration(node)):
        raise node.must_be("longer than zero")
    return seconds


def size(node: Node) -> int:
    if not (count := _parsed(to_bytes)(node)):
        raise node.must_be("larger than zero")
    return count


def day(node: Node) -> date:
    try:
        return date.fromisoformat(word(node))
    except ValueError:
        raise node.must_be("a date written as year-month-day, such as 2027-12-24") from None


def zone(node: Node) -> str:
    import zoneinfo

    name = text(node).strip()
    try:
        zoneinfo.ZoneInfo(name[:100])
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError, TypeError):
        hint = did_you_mean(name[:100].title(), zoneinfo.available_timezones())
        raise node.error(
            f"unknown time zone {name[:100]!r}{hint or '; write one like Europe/Berlin'}"
        ) from None
    return name


def as_written(node: Node) -> Any:
    """Plain lists, dicts and texts, for values whose types only the plugin knows."""
    if isinstance(node.value, dict):
        return {key: as_written(item) for key, item in node.value.items()}
    return [as_written(item) for item in node.value] if isinstance(node.value, list) else node.value


def or_off(read: Reader[T]) -> Reader[T | None]:
    return lambda node: None if word(node) in ("off", "false", "none") else read(node)


def list_of(read: Reader[T]) -> Reader[list[T]]:
    """One item may stand without brackets."""
    return lambda node: [
        read(replace(item, key=node.key)) for item in (node.value if isinstance(node.value, list) else [node])
    ]


def entries(node: Node) -> dict[str, Node]:
    if node.value is None:
        return {}
    if not isinstance(node.value, dict):
        raise node.must_be("a mapping of 'key: value' lines")
    return node.value


def mapping_of(read: Reader[T], read_key: Reader[str] = text) -> Reader[dict[str, T]]:
    return lambda node: {
        read_key(Node(key, item.file, item.key_line, f"a key of {node.key}")): read(item)
        for key, item in entries(node).items()
    }


def fields(node: Node, readers: Mapping[str, Reader[Any]], *, skip_empty: bool = True) -> dict[str, Any]:
    """The keys that are given, each read by its own reader. An empty one keeps its default."""
    values = {}
    for key, item in entries(node).items():
        if key not in readers:
            hint = did_you_mean(key[:100].lower(), readers) or f"; the keys here are {', '.join(readers)}"
            raise item.key_error(f"unknown key {key[:100]!r}{hint}")
        if item.value is not None or not skip_empty:
            values[key] = readers[key](item)
    return values


name = matching(r"\w[\w.:-]{0,199}", "a name of letters, digits, _ and -")
