"""Users' values as JSON, within the limits: arguments, payloads, results, events' data and kept values.

Bytes and secrets become the objects of `reserved.py`, and are turned back where a value reaches Python code.
"""

import dataclasses
import os
import sys
from collections import deque
from collections.abc import Callable, Mapping, Set, ValuesView
from contextlib import suppress
from datetime import date, time
from enum import Enum
from math import isfinite
from typing import Any, Self

import msgspec
from msgspec import Raw

from .errors import InvalidInput
from .reserved import PATH_KEY, RESERVED, SECRET_KEY, bytes_as_json, bytes_of, path_as_json
from .secrets import Secret, secrets_in
from .text import format_place, format_size

LONGEST_NAME = 500

_SCALARS = frozenset({str, int, float, bool, type(None), Raw})
_BINARY = (bytes, bytearray, memoryview)
#: From about this many numbers on, it is quicker to test them all at once than one by one.
_MANY_NUMBERS = 500

_WITHOUT_FLOATS = frozenset({type(None), bool, int, str})
_dump = msgspec.json.Encoder().encode
_load = msgspec.json.Decoder().decode


class Digits(float):
    """A JSON number that remembers how it was written, so that a `Decimal` can have all of its digits."""

    _written: str

    def __new__(cls, written: str | float) -> Self:
        number = super().__new__(cls, written)
        number._written = str(written)
        return number

    def __repr__(self) -> str:
        return self._written


class _NotJson(TypeError):
    """`path` leads to the part that JSON cannot hold, and grows as the error leaves each enclosing value."""

    path: tuple[str | int, ...] = ()


def encode(
    value: Any, what: str, size: float = float("inf"), depth: int | None = None, wrapped: bool = False
) -> bytes:
    """Raises `InvalidInput`, which names the place, for what JSON cannot hold, and past a limit.

    A `wrapped` value is an object of arguments, which does not count as a level.
    """
    try:
        data = _dump(plain := to_json(value))
        if len(data) > size:
            raise InvalidInput(
                f"{what}: {format_size(len(data))} is over the limit of {format_size(size)} (limits.size)"
            )
        # The encoder writes NaN as null, and depth needs brackets: most values can skip these walks.
        if type(plain) not in _WITHOUT_FLOATS and data.find(b"null") >= 0:
            _refuse_nan(plain)
        if depth is not None and len(data) > depth and data.count(b"[") + data.count(b"{") > depth:
            _refuse_depth(plain, what, depth, depth + wrapped)
    except RecursionError:
        raise InvalidInput(f"{what}: nested too deeply, or contains itself (limits.depth)") from None
    except InvalidInput:
        raise
    except _NotJson as error:
        place = format_place(error.path) or "it"
        raise InvalidInput(f"{what} cannot be stored as JSON: {place} {error}") from None
    except Exception as error:  # A model's own serializer may raise anything.
        raise InvalidInput(f"{what} cannot be stored as JSON: {error}") from None
    return data


def to_json(value: Any) -> Any:
    """A Python value as dicts, lists, tuples and scalars. Raises `TypeError` where it has no such form."""
    kind = type(value)
    if kind in _SCALARS or (kind is dict and _is_flat(value)):
        return value
    # msgspec is quick, but silently makes text of bytes, and merges the keys 1 and "1". So its answer
    # counts only where it is the same without those two liberties.
    try:
        plain = msgspec.to_builtins(value, str_keys=True)
        if plain == msgspec.to_builtins(value, builtin_types=_BINARY):
            return plain
    except TypeError:
        pass
    if isinstance(value, Mapping):
        members = {_key(key): _at(key, to_json, item) for key, item in value.items()}
        if len(members) < len(value):
            raise _NotJson("has two keys that are the same as text")
        return members
    if isinstance(value, list | tuple | Set | deque | range | ValuesView):
        return [_at(index, to_json, item) for index, item in enumerate(value)]
    return to_json(_simplified(value))


def _is_flat(members: dict[Any, Any]) -> bool:
    for key, item in members.items():  # noqa: SIM110 (`all` takes twice as long, and each job comes here)
        if type(item) not in _SCALARS or type(key) is not str:
            return False
    return True


def _at(step: object, action: Callable[[Any], Any], value: Any) -> Any:
    try:
        return action(value)
    except _NotJson as error:
        error.path = (step if isinstance(step, int) else str(step), *error.path)
        raise


def _key(key: object) -> str:
    with suppress(_NotJson):
        if type(plain := to_json(key)) in (str, int, float):
            return str(plain)
    raise _NotJson(f"has a key of type {type(key).__name__}")


def _simplified(value: Any) -> Any:
    """One step towards JSON. pydantic and numpy are recognised without importing them."""
    if isinstance(value, Secret):
        return {SECRET_KEY: str(value)}
    if isinstance(value, Digits):
        return Raw(repr(value).encode())
    if isinstance(value, Raw):
        return _load(value)
    if isinstance(value, _BINARY):
        return bytes_as_json(bytes(value))
    # The base class's own method gives the data, whatever a subclass has done to `__str__` and the like.
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int.__int__(value) if isinstance(value, int) else float.__float__(value)
    if isinstance(value, os.PathLike):
        return path_as_json(os.fsdecode(value))
    if isinstance(value, date | time):
        return value.isoformat()
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "get_secret_value"):
        return {SECRET_KEY: value.get_secret_value()}
    if hasattr(kind, "model_dump"):
        return _model_data(value)
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        if type(data := _numpy_data(numpy, value)) is not kind:
            return data
    elif isinstance(value, msgspec.Struct | Enum) or hasattr(kind, "__attrs_attrs__"):
        return msgspec.to_builtins(value, builtin_types=_BINARY, enc_hook=_simplified)
    raise _NotJson(f"is of type {kind.__name__}")


def _numpy_data(numpy: Any, value: Any) -> Any:
    """`tolist` alone would turn a time or a duration in nanoseconds into a bare number."""
    if value.dtype.kind == "M":
        value = numpy.datetime_as_string(value)
    elif value.dtype.kind == "m":
        if not numpy.array_equal(value, rounded := value.astype("timedelta64[us]"), equal_nan=True):
            raise _NotJson("is a duration finer than a microsecond")
        value = rounded
    return value.tolist()


def _model_data(model: Any) -> Any:
    """pydantic's own JSON has stars for secrets and text for bytes, so it serves only for the other types."""

    def merged(data: Any, as_json: Any) -> Any:
        try:
            return to_json(data)
        except _NotJson:
            if isinstance(data, dict) and isinstance(as_json, dict) and data.keys() == as_json.keys():
                return {key: merged(item, as_json[key]) for key, item in data.items()}
            if isinstance(data, list | tuple) and isinstance(as_json, list) and len(data) == len(as_json):
                return list(map(merged, data, as_json))
            return as_json

    data = model.model_dump(round_trip=True)
    try:
        return to_json(data)
    except _NotJson:
        return merged(data, model.model_dump(mode="json", round_trip=True))


def _refuse_nan(plain: Any) -> None:
    if type(plain) is float:
        if not isfinite(plain):
            raise _NotJson(f"is {plain}")
    elif isinstance(plain, dict | list | tuple):
        for step, item in plain.items() if isinstance(plain, dict) else enumerate(plain):
            if item and type(item) not in (str, int):
                _at(step, _refuse_nan, item)


def _refuse_depth(plain: Any, what: str, limit: int, levels: int) -> None:
    level = [plain]
    while level := [item for item in level if isinstance(item, (dict, list, tuple))]:
        if (levels := levels - 1) < 0:
            raise InvalidInput(f"{what}: nested more than {limit} levels deep (limits.depth)")
        level = [part for item in level for part in (item.values() if isinstance(item, dict) else item)]


def decode(data: bytes | bytearray) -> Any:
    """The value that `encode` was given, as far as JSON keeps it. Secret text comes back as `Secret`."""
    value = _load(data)
    return restore(value, Secret) if data.find(RESERVED) >= 0 else value


def restore(value: Any, secret: Callable[[str], str] = str) -> Any:
    """A JSON value with its bytes in place, and with `secret(text)` for each text that is marked secret."""
    if type(value) is list:
        return [restore(item, secret) for item in value]
    if type(value) is not dict:
        return value
    if len(value) == 1 and SECRET_KEY in value:
        inner = value[SECRET_KEY]
        return secret(inner) if type(inner) is str else restore(inner, secret)
    if len(value) == 1 and type(path := value.get(PATH_KEY)) is str:
        return os.fsdecode(path.encode("latin-1", "replace"))
    if (data := bytes_of(value)) is not None:
        return data
    return {key: restore(item, secret) for key, item in value.items()}


def without_secret_marks(data: bytes) -> tuple[bytes, tuple[str, ...]]:
    """A result's secrets go to its caller as plain text. Also gives them, so that others see them masked."""
    if data.find(RESERVED) < 0 or SECRET_KEY.encode() not in data:
        return data, ()
    value = _load(data)
    return encode(restore(value), "the result"), tuple(secrets_in(value))


def searchable(data: bytes) -> str:
    """A value's text, in which a secret can be found even where it lies inside bytes."""
    return data.decode() + (repr(restore(_load(data))) if data.find(RESERVED) >= 0 else "")


def exact_decoder(shape: Any = Any, keep: Callable[[str], Any] = Raw) -> Callable[[Any], Any]:
    """Reads JSON from outside. A number that a float would change, such as 1.10, becomes `keep(its text)`."""

    def read_number(written: str) -> Any:
        if not isfinite(number := float(written)):
            raise ValueError("Number out of range")
        return number if _dump(number).decode() == written else keep(written)

    quick = msgspec.json.Decoder(shape).decode
    careful = msgspec.json.Decoder(shape, float_hook=read_number).decode

    def read(data: Any) -> Any:
        if len(data) > 2 * _MANY_NUMBERS:
            text = data.encode() if isinstance(data, str) else bytes(data)
            with suppress(msgspec.DecodeError):
                if text.count(b".") > _MANY_NUMBERS and _dump(_load(text)) == text:
                    return quick(data)
        return careful(data)

    return read


decode_exactly = exact_decoder()


def check_name(name: str, what: str) -> str:
    """For the keys that users choose: locks, queues, topics, actors and the like."""
    if not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise InvalidInput(f"{what} must be 1 to {LONGEST_NAME} printable characters, got {name[:60]!r}")
    return name
