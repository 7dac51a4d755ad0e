"""What the decorators record on a function."""

import sys
from collections.abc import Callable
from inspect import isroutine, unwrap
from types import MethodType
from typing import Any, NamedTuple, TypeVar

from ..model.errors import InvalidInput, LoadError
from ..model.names import DECLARATION, function_of_django_task

F = TypeVar("F", bound=Callable[..., Any])

_REPEATABLE = ("schedules", "queues", "triggers", "events", "files")


class Declaration(NamedTuple):
    #: Fields of the `Tasklet`, with `name` still bare.
    fields: dict[str, Any]
    #: The module whose import applied the decorator, which for a library's function is not its own.
    module: str


def declare(function: F, fields: dict[str, Any]) -> F:
    inner: Any = function.__func__ if isinstance(function, staticmethod | classmethod) else function
    inner = function_of_django_task(inner) or inner
    if isinstance(inner, type) or not callable(inner):
        raise InvalidInput(f"only a function or method can be a tasklet, not {inner!r}")
    earlier = declaration_of(inner)
    # `functools.wraps` shares the record with the wrapped function, so it is replaced and never changed.
    merged = dict(earlier.fields) if earlier else {}
    for key, value in fields.items():
        if key in _REPEATABLE:
            merged[key] = (*value, *(each for each in merged.get(key, ()) if each not in value))
        elif merged.setdefault(key, value) != value:
            raise InvalidInput(f"{key} is given twice for one tasklet")
    try:
        setattr(inner, DECLARATION, Declaration(merged, _importing_module()))
    except AttributeError:
        raise InvalidInput(f"{inner!r} cannot be decorated; decorate a function that calls it") from None
    return function


def declaration_of(value: object) -> Declaration | None:
    """Safe on anything in a module: a proxy's `__getattr__` is never run."""
    if issubclass(type(value), staticmethod | classmethod | MethodType):
        value = getattr(value, "__func__", None)
    try:
        found = object.__getattribute__(value, "__dict__").get(DECLARATION)
    except AttributeError:
        return None
    return found if isinstance(found, Declaration) else None


def _importing_module() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def place_of(function: Any) -> tuple[str | None, int | None]:
    """The file and line of a function's definition, through wrappers and `partial`."""
    if (declared := declaration_of(function)) and "file" in declared.fields:  # It stands for a shell command.
        return declared.fields["file"], declared.fields["line"]
    function = unwrap(function)
    if not isroutine(function) and hasattr(function, "func"):
        return place_of(function.func)
    code = getattr(function, "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else (None, None)


def refusal(cause: str, function: object) -> LoadError:
    return LoadError(cause, *place_of(function))
