"""JSON by the standard library's C half alone: importing `json` takes longer than a request does."""

from __future__ import annotations

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Reading:
    strict = True
    object_hook = object_pairs_hook = None
    parse_int, parse_float, parse_constant = int, float, float


_scan = _json.make_scanner(_Reading)  # type: ignore[arg-type]
_encode = _json.make_encoder(None, str, _json.encode_basestring_ascii, None, ": ", ", ", False, False, False)


def loads(text: str) -> Any:
    """For the container's answers, which are sound."""
    return _scan(text, 0)[0]


def dumps(value: object) -> str:
    """Printable ASCII only, so it is safe on a terminal."""
    return "".join(_encode(value, 0))
