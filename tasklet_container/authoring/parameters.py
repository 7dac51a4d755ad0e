"""A function's parameters, sorted into those that hooks supply and those that the caller gives."""

import inspect
import sys
from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager, suppress
from os import PathLike
from typing import Any, Literal, NamedTuple, get_args

from msgspec.structs import replace

from ..model.annotations import SUPPLIED, holds_decimals, resolve_annotation, signature_of
from ..model.checks import Misfit
from ..model.conversion import (
    NO_DEFAULT,
    Converter,
    Unconvertible,
    converter_for,
    describe_parameter,
    is_union,
    optional,
    strip_annotation,
)
from ..model.encoding import to_json
from ..model.errors import InvalidInput
from ..model.secrets import mark_secrets, secrets_in
from ..model.tasklets import Event, Parameter, Shape

_Kind = inspect.Parameter
_PASSING: dict[object, Literal["keyword", "*", "**"]] = {
    _Kind.KEYWORD_ONLY: "keyword",
    _Kind.VAR_POSITIONAL: "*",
    _Kind.VAR_KEYWORD: "**",
}


class Supply(NamedTuple):
    name: str
    make: Callable[..., Any]
    wants_monitor: bool
    #: Whether `make` gives a context manager rather than the value.
    cleans_up: bool
    is_async: bool


class Parameters:
    """`find_supplier` takes a parameter's name and annotation. `fields` are the tasklet's declared ones."""

    def __init__(
        self, function: Callable[..., Any], fields: dict[str, Any], find_supplier: Callable[[str, Any], Any]
    ) -> None:
        self.signature = signature_of(function)
        self.described: list[Parameter] = []
        self.converters: dict[str, Converter] = {}
        self.supplies: list[Supply] = []
        self.secret_defaults: tuple[str, ...] = ()
        self.takes_decimals = self.is_flow = False
        for parameter in self.signature.parameters.values():
            name, variadic = parameter.name, parameter.kind in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)
            try:
                annotation, unresolved = resolve_annotation(function, parameter), None
            except InvalidInput as error:
                if name == "settings":
                    raise
                # A hook may know the parameter by its name, and then the annotation is for type checkers.
                annotation, unresolved = parameter.annotation, error
            if not variadic and (supplier := _flow_supplier(function, annotation)):
                if self.is_flow:
                    raise InvalidInput(f"{name} is a second Flow, and a tasklet has one")
                # It comes first, so that it is the last to be cleaned up.
                self.supplies.insert(0, _supply(name, supplier))
                self.is_flow = True
            elif not variadic and (supplier := find_supplier(name, annotation)) is not None:
                self.supplies.append(_supply(name, supplier))
            elif parameter.default is SUPPLIED:
                raise InvalidInput(f"{name} is marked SUPPLIED, but no tasklet_supply hook gives it")
            elif unresolved:
                raise unresolved
            else:
                if annotation is None and not self.described:
                    annotation = _first_annotation(name, fields)
                self._add_callers(parameter, annotation, variadic)

    def _add_callers(self, parameter: inspect.Parameter, annotation: Any, variadic: bool) -> None:
        name = parameter.name
        default = NO_DEFAULT if parameter.default is parameter.empty else parameter.default
        try:
            converter = _like(default) if annotation is None else converter_for(annotation)
        except Unconvertible as error:
            if default is not NO_DEFAULT:
                return  # Such as `clock: Callable = time.time`: it keeps its default.
            raise InvalidInput(f"{name}: {error}; annotate it otherwise, or supply it from a hook") from None
        if default is None:
            converter = optional(converter)
        described = describe_parameter(name, annotation, converter.shape, None if variadic else default)
        self.described.append(replace(described, passing=_PASSING.get(parameter.kind, "either")))
        self.converters[name] = converter
        self.takes_decimals |= holds_decimals(annotation)
        with suppress(TypeError, ValueError, RecursionError):  # JSON cannot hold every default.
            marked = mark_secrets(to_json(default), described.secrets)
            self.secret_defaults += tuple(secrets_in({name: marked}))


def _flow_supplier(function: Callable[..., Any], annotation: Any) -> Any:
    """A host whose plugin has not imported `Flow` has no such annotation, and is spared that import."""
    bare, _ = strip_annotation(annotation)
    module = sys.modules.get(f"{__package__}.flow")
    if module is None or module.Flow not in (get_args(bare) if is_union(bare) else (bare,)):
        return None
    return module.flow_of_async_run if inspect.iscoroutinefunction(function) else module.flow_of_run


def _first_annotation(name: str, fields: dict[str, Any]) -> Any:
    implied = [
        kind for key, kind in (("queues", None), ("events", Event), ("files", PathLike)) if key in fields
    ]
    if len(implied) > 1:
        raise InvalidInput(f"{name} gets different things from its decorators, so it needs an annotation")
    return implied[0] if implied else None


def _like(default: object) -> Converter:
    """With no annotation nothing is refused, but text becomes the default's type where it can."""
    try:
        model = converter_for(int | float if type(default) is int else type(default))
    except Unconvertible:
        return Converter(Shape())
    if default is None or isinstance(default, str):
        return Converter(Shape())
    if model.shape.kind == "path":
        return model

    def build(value: Any) -> Any:
        if isinstance(value, str):
            with suppress(Misfit):
                return model.convert(value)
        return value

    return Converter(Shape(), build)


def _supply(name: str, supplier: Any) -> Supply:
    if not callable(supplier):
        raise InvalidInput(f"tasklet_supply must return a function that gives {name}, not the value itself")
    wants_monitor = False
    with suppress(ValueError):  # Some built-in functions have no signature.
        wants_monitor = "monitor" in signature_of(supplier).parameters
    if inspect.isgeneratorfunction(supplier):
        supplier = contextmanager(supplier)
    elif inspect.isasyncgenfunction(supplier):
        supplier = asynccontextmanager(supplier)
    inner = inspect.unwrap(supplier)
    cleans_up = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)
    is_async = inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)
    return Supply(name, supplier, wants_monitor, cleans_up, is_async)
