"""Checking one value against its `Shape`, and making it canonical JSON. Text converts to any shape."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from math import isfinite
from typing import Any

import msgspec

from .encoding import Digits, exact_decoder, restore, to_json
from .errors import did_you_mean
from .reserved import BYTES_KEY, PATH_KEY, SECRET_KEY, path_as_json
from .secrets import Secret, is_secret, mask_text
from .tasklets import Shape
from .text import format_place

#: Takes a value and the folder that relative paths start from, if any. Raises `Misfit`.
Check = Callable[[Any, str | None], Any]

_JSON_TYPES = frozenset({str, int, float, bool, list, dict, type(None)})
_READ_AS_IS = _JSON_TYPES | {bytes, Digits}
_UNCHANGED = {"any": _JSON_TYPES, "str": {str}, "int": {int}, "bool": {bool}}
_TRUTHS = dict.fromkeys(("true", "yes", "on", "y", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "n", "0"), False
)
_NOTHING = ("", "null", "none")
_LONGEST_SHOWN = 60
_parse = exact_decoder(keep=Digits)


class Misfit(Exception):
    """A value does not suit its place. `path` grows as the error leaves each enclosing value."""

    def __init__(self, complaint: str, *got: object) -> None:
        self.complaint, self.got = complaint, got
        self.path: tuple[str | int, ...] = ()

    def at(self, step: str | int) -> "Misfit":
        self.path = (step, *self.path)
        return self

    def hiding(self, secret_paths: Iterable[Sequence[str | None]]) -> "Misfit":
        """Does not quote the value, if it is the argument of a parameter that holds secrets."""
        if any(self.path[:1] == tuple(path[:1]) for path in secret_paths):
            self.got = ()
        return self

    def __str__(self) -> str:
        secret = any(is_secret(str(step)) for step in self.path)
        got = f", got {shown(self.got[0])}" if self.got and not secret else ""
        return f"{format_place(self.path)} {self.complaint}{got}".lstrip()


def shown(value: object) -> str:
    """A value as an error may quote it: short, printable, and with no secret inside."""
    if isinstance(value, str):
        if is_secret(value[:2000]) and not value.isidentifier():
            return "text that may hold a secret"
        text = mask_text(value[:2000])
        return repr(text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "...")
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, bytes) or (isinstance(value, dict) and BYTES_KEY in value):
        return "bytes"
    kinds = {type(None): "nothing", list: "a list", dict: "an object"}
    return kinds.get(type(value)) or f"a value of type {type(value).__name__}"


def unchanged_types(shape: Shape) -> frozenset[type]:
    """The types whose every value is already canonical, so that hot paths can skip the check."""
    return frozenset({*_UNCHANGED.get(shape.kind, ()), *([type(None)] if shape.optional else [])})


def make_check(shape: Shape) -> Check:
    unchanged = unchanged_types(shape)
    make_reader, expected = _KINDS[shape.kind]
    read = make_reader(shape)
    blank_is_none = shape.optional and shape.kind not in ("any", "str")
    if shape.kind == "choice":
        expected += ", ".join(map(repr, shape.choices))

    def check(value: Any, cwd: str | None) -> Any:
        if type(value) in unchanged:
            return value
        if type(value) is Secret:  # It keeps its mark wherever text is wanted.
            return value if shape.kind in ("any", "str") else check(str(value), cwd)
        if blank_is_none and type(value) is str and value.lower() in _NOTHING and value not in shape.choices:
            return None
        if type(value) is dict and len(value) == 1 and SECRET_KEY in value:
            try:
                return {SECRET_KEY: check(value[SECRET_KEY], cwd)}
            except Misfit as misfit:
                misfit.got = ()
                raise
        try:
            if type(value) is msgspec.Raw and shape.kind != "any":
                value = Digits(bytes(value).decode())
            return read(value if type(value) in _READ_AS_IS else to_json(value), cwd)
        except (ValueError, TypeError, ArithmeticError, RecursionError, msgspec.MsgspecError):
            raise Misfit(f"must be {expected}", value) from None

    return check


def apply_at(step: str | int, action: Callable[..., Any], *arguments: Any) -> Any:
    """Call `action` on a part of a value, so that a `Misfit` says which part."""
    try:
        return action(*arguments)
    except Misfit as misfit:
        raise misfit.at(step) from None


def unknown_name(word: str, name: object, known: list[str]) -> str:
    hint = did_you_mean(str(name)[:100], known) or f"; it takes {', '.join(known) or 'none'}"
    return f"has no {word} {shown(name)}{hint}"


def _only(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError
    return value


def _int(value: Any, cwd: str | None) -> int:
    if type(value) is Digits:
        value = Decimal(str(value))
    number = int(_only(value, str, float, int, Decimal))
    if type(value) is not str and number != value:
        raise ValueError
    return number


def _float(value: Any, cwd: str | None) -> float:
    if not isfinite(number := float(_only(value, float, int, str, Digits))):
        raise ValueError
    return number


def _decimal(value: Any, cwd: str | None) -> str:
    if not (number := Decimal(str(_only(value, str, int, float, Digits)))).is_finite():
        raise ValueError
    return str(number)


def _bool(value: Any, cwd: str | None) -> bool:
    if (truth := _TRUTHS.get(str(_only(value, str, int, bool)).strip().lower())) is None:
        raise ValueError
    return truth


def _datetime(value: Any, cwd: str | None) -> str:
    return datetime.fromisoformat(_only(value, str).strip()).isoformat()


def _date(value: Any, cwd: str | None) -> str:
    return date.fromisoformat(_only(value, str).strip()).isoformat()


def _path(value: Any, cwd: str | None) -> str | dict[str, str]:
    if type(value) is dict and PATH_KEY in value:
        return path_as_json(str(_path(_only(restore(value), str), cwd)))
    path: str = _only(value, str)
    if not path or "\0" in path:
        raise ValueError
    if cwd is None:
        return path
    path = os.path.join(cwd, os.path.expanduser(path))
    if not cwd and not os.path.isabs(path):
        raise Misfit("must be an absolute path, as the caller's working folder has been deleted", value)
    return os.path.normpath(path)


def _choice(shape: Shape) -> Check:
    exact = {(type(choice), choice): choice for choice in shape.choices}
    by_text = {str(choice).lower(): choice for choice in reversed(shape.choices)}

    def read(value: Any, cwd: str | None) -> Any:
        value = float(value) if type(value) is Digits else value
        if (type(value), value) in exact:
            return value
        if (text := _only(value, str).strip().lower()) not in by_text:
            raise ValueError
        return by_text[text]

    return read


def _list(shape: Shape) -> Check:
    item = shape.item or Shape()
    check = make_check(item)

    def read(value: Any, cwd: str | None) -> list[Any]:
        if type(value) is str:
            if re.match(r"\s*\[", value) or item.kind in ("list", "dict", "record"):
                value = _parse(value)
            else:
                value = [word.strip() for word in value.split(",")] if value.strip() else []
        return [apply_at(index, check, each, cwd) for index, each in enumerate(_only(value, list, tuple))]

    return read


def _object(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = _only(_parse(value) if type(value) is str else value, dict)
    if len(found) == 1 and BYTES_KEY in found:
        raise TypeError
    return {str(_only(key, str, int)): each for key, each in found.items()}


def _dict(shape: Shape) -> Check:
    check = make_check(shape.item or Shape())
    return lambda value, cwd: {key: apply_at(key, check, each, cwd) for key, each in _object(value).items()}


def _record(shape: Shape) -> Check:
    checks = {field.name: make_check(field.shape) for field in shape.fields}
    required = [field.name for field in shape.fields if field.required]

    def read(value: Any, cwd: str | None) -> dict[str, Any]:
        given = _object(value)
        for key in given:
            if key not in checks:
                raise Misfit(unknown_name("key", key, list(checks)))
        for key in required:
            if key not in given:
                raise Misfit("is missing").at(key)
        return {key: apply_at(key, checks[key], each, cwd) for key, each in given.items()}

    return read


_KINDS: dict[str, tuple[Callable[[Shape], Check], str]] = {
    "any": (lambda _: lambda value, cwd: value, "something that JSON can hold"),
    "str": (lambda _: lambda value, cwd: _only(value, str), "text"),
    "int": (lambda _: _int, "a whole number"),
    "float": (lambda _: _float, "a number"),
    "decimal": (lambda _: _decimal, "a number"),
    "bool": (lambda _: _bool, "true or false"),
    "date": (lambda _: _date, "a date such as 2027-01-04"),
    "datetime": (lambda _: _datetime, "a date and time such as 2027-01-04T09:00"),
    "path": (lambda _: _path, "a path"),
    "choice": (_choice, "one of "),
    "list": (_list, "a list"),
    "dict": (_dict, "a JSON object"),
    "record": (_record, "a JSON object"),
}
