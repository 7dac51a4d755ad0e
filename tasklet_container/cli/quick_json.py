"""JSON by the standard library's C half alone: importing `json` takes longer than a request does."""

from __future__ import annotations

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class JsonObject(dict[str, "Any"]):
    """It can also be read by attribute, and so passes for the Struct that the container encoded."""

    __slots__ = ()
    __getattr__ = dict.__getitem__


class _Reading:
    strict = True
    object_hook, object_pairs_hook = JsonObject, None
    parse_int, parse_float, parse_constant = int, float, float


_scan = _json.make_scanner(_Reading)  # type: ignore[arg-type]
_encode = _json.make_encoder(None, str, _json.encode_basestring_ascii, None, ": ", ", ", False, False, False)


class _Number(str):
    """A number as it was typed."""


def _request_part(value: Any) -> str:
    """msgspec's `Raw` holds a number that a float would change."""
    return _Number(bytes(value).decode()) if type(value).__name__ == "Raw" else str(value)


def _request_text(text: str) -> str:
    return text if type(text) is _Number else _json.encode_basestring_ascii(text)


def request_line(request: object) -> bytes:
    encode = _json.make_encoder(None, _request_part, _request_text, None, ":", ",", False, False, False)
    return "".join([*encode(request, 0), "\n"]).encode()


def loads(text: str) -> Any:
    """For the container's answers, which are sound."""
    return _scan(text, 0)[0]


def dumps(value: object) -> str:
    """Printable ASCII only, so it is safe on a terminal."""
    return "".join(_encode(value, 0))
