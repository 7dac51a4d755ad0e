"""Users' values as JSON, within the limits."""

import os
from math import isfinite
from typing import Any

import msgspec

from .errors import InvalidInput
from .text import format_size

LONGEST_NAME = 500


def _as_json(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    for plain in (float, int, str):
        if isinstance(value, plain):
            return plain(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


_encode = msgspec.json.Encoder(enc_hook=_as_json).encode


def encode(
    value: Any, what: str, size: float = float("inf"), depth: int | None = None, wrapped: bool = False
) -> bytes:
    """Raises `InvalidInput` for what JSON cannot hold, and past a limit.

    A `wrapped` value is an object of arguments, which does not count as a level.
    """
    try:
        data = _encode(value)
        if len(data) > size:
            raise InvalidInput(
                f"{what}: {format_size(len(data))} is over the limit of {format_size(size)} (limits.size)"
            )
        # The encoder writes NaN as null, and depth needs brackets: most values can skip the walk.
        deep = depth is not None and len(data) > depth and data.count(b"[") + data.count(b"{") > depth
        if deep or (value is not None and b"null" in data):
            _walk(msgspec.to_builtins(value, enc_hook=_as_json), what, depth, -wrapped)
    except RecursionError:
        raise InvalidInput(f"{what}: nested too deeply, or contains itself (limits.depth)") from None
    except InvalidInput:
        raise
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        raise InvalidInput(f"{what} cannot be stored as JSON: {error}") from None
    return data


def _walk(value: Any, what: str, depth: int | None, levels: int) -> None:
    level = [value]
    while level:
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict | list | tuple):
                if levels == depth:
                    raise InvalidInput(f"{what}: nested more than {depth} levels deep (limits.depth)")
                below.extend(item.values() if isinstance(item, dict) else item)
            elif isinstance(item, float) and not isfinite(item):
                raise InvalidInput(f"{what} cannot be stored as JSON: it holds {item}")
        level, levels = below, levels + 1


def check_name(name: str, what: str) -> str:
    """For the keys that users choose: locks, queues, topics, actors and the like."""
    if not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise InvalidInput(f"{what} must be 1 to {LONGEST_NAME} printable characters, got {name[:60]!r}")
    return name
