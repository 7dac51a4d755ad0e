"""Readers turn an element into the type that its setting declares, or say what it should have been."""

import re
from collections.abc import Callable, Mapping
from datetime import date
from typing import Any, TypeVar

from msgspec.structs import replace

from ..model.durations import to_bytes, to_rate, to_seconds
from ..model.errors import InvalidInput, did_you_mean
from ..model.reserved import SECRET_KEY
from .elements import Element

T = TypeVar("T")
Reader = Callable[[Element], T]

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


def text(element: Element) -> str:
    if not isinstance(element.value, str) or not element.value.strip() or "\0" in element.value:
        raise element.must_be("text")
    return element.value


def word(element: Element) -> str:
    """A scalar in the form that keywords are compared in; empty for anything else."""
    return element.value.strip().lower() if isinstance(element.value, str) else ""


def matching(pattern: str, expected: str) -> Reader[str]:
    def read(element: Element) -> str:
        if not isinstance(element.value, str) or not re.fullmatch(pattern, element.value.strip()):
            raise element.must_be(expected)
        return element.value.strip()

    return read


def choice(*words: str) -> Reader[str]:
    def read(element: Element) -> str:
        if word(element) not in words:
            raise element.must_be(f"{', '.join(words[:-1])} or {words[-1]}")
        return word(element)

    return read


def is_flag(element: Element) -> bool:
    return word(element) in _FLAGS


def flag(element: Element) -> bool:
    if not is_flag(element):
        raise element.must_be("true or false")
    return _FLAGS[word(element)]


def whole(least: int, most: int = 10**15) -> Reader[int]:
    def read(element: Element) -> int:
        if not re.fullmatch(r"[+-]?[0-9](?:_?[0-9]){0,20}", word(element)):
            raise element.must_be("a whole number")
        if not least <= (number := int(word(element))) <= most:
            raise element.must_be(f"at least {least}" if number < least else f"at most {most}")
        return number

    return read


def _parsed(parse: Callable[[str], T]) -> Reader[T]:
    def read(element: Element) -> T:
        written = text(element)
        if len(written) > 100:
            raise element.must_be("at most 100 characters")
        try:
            return parse(written)
        except InvalidInput as error:
            raise element.error(f"{element.key}: {error}") from None

    return read


duration = _parsed(to_seconds)
rate = _parsed(to_rate)


def positive_duration(element: Element) -> float:
    if not (seconds := duration(element)):
        raise element.must_be("longer than zero")
    return seconds


def size(element: Element) -> int:
    if not (count := _parsed(to_bytes)(element)):
        raise element.must_be("larger than zero")
    return count


def day(element: Element) -> date:
    try:
        return date.fromisoformat(word(element))
    except ValueError:
        raise element.must_be("a date written as year-month-day, such as 2027-12-24") from None


def zone(element: Element) -> str:
    import zoneinfo

    name = text(element).strip()
    try:
        zoneinfo.ZoneInfo(name[:100])
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError, TypeError):
        hint = did_you_mean(name[:100].title(), zoneinfo.available_timezones())
        raise element.error(
            f"unknown time zone {name[:100]!r}{hint or '; write one like Europe/Berlin'}"
        ) from None
    return name


def as_written(element: Element) -> Any:
    """Plain lists, dicts and texts, for values whose types only the plugin knows."""
    if isinstance(element.value, dict):
        return {key: as_written(item) for key, item in element.value.items()}
    return [as_written(item) for item in element.value] if isinstance(element.value, list) else element.value


def as_argument(element: Element) -> Any:
    """As `as_written`, but a value that holds anything from `${file:}` is marked as secret."""
    value = as_written(element)
    return {SECRET_KEY: value} if element.read_from_files() else value


def or_off(read: Reader[T]) -> Reader[T | None]:
    return lambda element: None if word(element) in ("off", "false", "none") else read(element)


def list_of(read: Reader[T]) -> Reader[list[T]]:
    """One item may stand without brackets."""
    return lambda element: [
        read(replace(item, key=element.key))
        for item in (element.value if isinstance(element.value, list) else [element])
    ]


def entries(element: Element) -> dict[str, Element]:
    if element.value is None:
        return {}
    if not isinstance(element.value, dict):
        raise element.must_be("a mapping of 'key: value' lines")
    return element.value


def mapping_of(read: Reader[T], read_key: Reader[str] = text) -> Reader[dict[str, T]]:
    return lambda element: {
        read_key(Element(key, item.file, item.key_line, f"a key of {element.key}")): read(item)
        for key, item in entries(element).items()
    }


def fields(
    element: Element, readers: Mapping[str, Reader[Any]], *, skip_empty: bool = True
) -> dict[str, Any]:
    """The keys that are given, each read by its own reader. An empty one keeps its default."""
    values = {}
    for key, item in entries(element).items():
        if key not in readers:
            hint = did_you_mean(key[:100].lower(), readers) or f"; the keys here are {', '.join(readers)}"
            raise item.key_error(f"unknown key {key[:100]!r}{hint}")
        if item.value is not None or not skip_empty:
            values[key] = readers[key](item)
    return values


name = matching(r"\w[\w.:-]{0,199}", "a name of letters, digits, _ and -")


def secret_url(scheme: str, expected: str) -> Reader[str]:
    """Its error does not show the value, which may hold a password or a token."""

    def read(element: Element) -> str:
        if not re.fullmatch(rf"{scheme}://[^\x00-\x1f]*", url := text(element).strip(), re.IGNORECASE):
            raise element.error(f"{element.key} must be {expected}")
        return url

    return read


receivers = list_of(secret_url("[a-z0-9]+", "a list of Apprise URLs, such as mailto://... or slack://..."))
