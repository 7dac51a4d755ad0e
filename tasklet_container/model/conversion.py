"""From an annotation to its `Shape`, and from JSON or text to a value of the annotated type."""

import dataclasses
import inspect
from collections import abc
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from os import PathLike
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    Required,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
from msgspec.structs import replace

from .annotations import is_secret_type, secret_paths
from .checks import Misfit, apply_at, make_check, unchanged_types
from .durations import to_seconds
from .encoding import decode_exactly, encode, to_json
from .errors import InvalidInput
from .secrets import Masker, Secret, mark_secrets, mask, secrets_in
from .tasklets import Parameter, Shape
from .text import format_duration, format_place

NO_DEFAULT = object()

_SIMPLE: dict[Any, tuple[Shape, Callable[[Any], Any] | None]] = {
    Any: (Shape(), None),
    object: (Shape(), None),
    str: (Shape("str"), None),
    Secret: (Shape("str"), Secret),
    int: (Shape("int"), None),
    float: (Shape("float"), None),
    bool: (Shape("bool"), None),
    Decimal: (Shape("decimal"), Decimal),
    date: (Shape("date"), date.fromisoformat),
    datetime: (Shape("datetime"), datetime.fromisoformat),
}
_COLLECTIONS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    frozenset: frozenset,
    tuple: tuple,
}


class Unconvertible(InvalidInput):
    """No JSON value or text can become a value of this type."""


class Converter:
    """`build` turns what the shape's check has made canonical into the annotated type."""

    def __init__(self, shape: Shape, build: Callable[[Any], Any] | None = None) -> None:
        self.shape, self.builds = shape, build is not None
        self.build = build or (lambda value: value)
        self.unchanged = frozenset() if build else unchanged_types(shape)
        self._check = make_check(shape)

    def convert(self, value: Any, cwd: str | None = None) -> Any:
        return self.build(self._check(value, cwd))


def strip_annotation(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """The type inside `Annotated`, aliases and the like, and the metadata that was around it."""
    metadata: tuple[Any, ...] = ()
    while True:
        if get_origin(annotation) in (Annotated, Required, NotRequired):
            annotation, metadata = get_args(annotation)[0], metadata + get_args(annotation)[1:]
        elif type(annotation).__name__ == "TypeAliasType":
            annotation = annotation.__value__
        elif hasattr(annotation, "__supertype__"):
            annotation = annotation.__supertype__
        else:
            return annotation, metadata


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType)


def describe_parameter(name: str, annotation: Any, shape: Shape, default: object) -> Parameter:
    bare, metadata = strip_annotation(annotation)
    for member in get_args(bare) if is_union(bare) else ():
        metadata += strip_annotation(member)[1]
    texts = (each if isinstance(each, str) else getattr(each, "description", None) for each in metadata)
    shown, secrets = None, secret_paths(annotation)
    with suppress(TypeError, ValueError, RecursionError):  # A default that JSON can't hold is left unsaid.
        plain = format_duration(default.total_seconds()) if isinstance(default, timedelta) else default
        shown = mask({name: mark_secrets(decode_exactly(encode(plain, name)), secrets)})[name]
    help = next(filter(None, texts), "")
    return Parameter(name, shape, required=default is NO_DEFAULT, default=shown, help=help, secrets=secrets)


def converter_for(annotation: Any, enclosing: tuple[Any, ...] = ()) -> Converter:
    """`enclosing` holds the annotations that this one is a part of, so that a recursive type ends."""
    if annotation in enclosing:
        later = cache(lambda: converter_for(annotation))
        return Converter(Shape(), lambda value: later().convert(value))
    bare, metadata = strip_annotation(annotation)
    plain = _converter_for_bare(bare, (*enclosing, annotation))
    if limits := [each for each in metadata if isinstance(each, msgspec.Meta)]:
        limited = _by_msgspec(Annotated[bare, *limits])
        return Converter(plain.shape, lambda value: limited(plain.build(value)))
    return plain


def _converter_for_bare(annotation: Any, enclosing: tuple[Any, ...]) -> Converter:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(annotation, TypeVar):
        return Converter(Shape())
    if is_union(annotation):
        members = [converter_for(each, enclosing) for each in arguments if each is not NoneType]
        either = members[0] if len(members) == 1 else _union(members)
        return optional(either) if NoneType in arguments else either
    if origin is Literal:
        choice = _choice({to_json(each): each for each in arguments if each is not None})
        return optional(choice) if None in arguments else choice
    if not isinstance(origin, type):
        raise Unconvertible(f"{annotation!r} is not a type")
    if origin in _SIMPLE:
        return Converter(*_SIMPLE[origin])
    if origin in _COLLECTIONS:
        return _collection(origin, arguments, enclosing)
    if origin in (dict, abc.Mapping, abc.MutableMapping):
        return mapping_of(*(converter_for(each, enclosing) for each in arguments or (Any, Any)))
    if origin is timedelta:
        return Converter(Shape(), _duration)
    if issubclass(origin, PathLike):
        from pathlib import Path

        return Converter(Shape("path"), Path if origin is PathLike else origin)
    if issubclass(origin, Enum):
        by_value = {m.value: m for m in origin if isinstance(m.value, str | int | float)}
        by_name = {m.name: m for m in origin if not isinstance(m.value, str)}
        return _choice(
            by_name | by_value, tuple((m.name, v) for v, m in by_value.items() if m.name in by_name)
        )
    if dataclasses.is_dataclass(origin) or issubclass(origin, msgspec.Struct) or hasattr(origin, "__total__"):
        return _record(origin, enclosing)
    if hasattr(origin, "model_validate"):
        return _model(origin)
    if is_secret_type(origin) and origin.__name__ != "SecretBytes":
        return Converter(Shape("str"), lambda text: annotation(Secret(text)))
    if isinstance(msgspec.inspect.type_info(origin), msgspec.inspect.CustomType):
        raise Unconvertible(f"{origin.__name__} cannot be made from JSON or text")
    return Converter(Shape(), _by_msgspec(annotation))


def optional(inner: Converter) -> Converter:
    shape = replace(inner.shape, optional=True)
    return Converter(
        shape, (lambda value: None if value is None else inner.build(value)) if inner.builds else None
    )


def _union(members: list[Converter]) -> Converter:
    def build(value: Any) -> Any:
        if any(type(value) in member.unchanged for member in members):
            return value
        misfits = []
        for member in members:
            try:
                return member.convert(value)
            except Misfit as misfit:
                misfits.append(misfit)
        for deeper in misfits:
            if deeper.path or not deeper.got:
                raise deeper
        raise Misfit("must be " + " or ".join(m.complaint.removeprefix("must be ") for m in misfits), value)

    return Converter(Shape(), build)


def _choice(values: dict[Any, Any], aliases: tuple[tuple[str, Any], ...] = ()) -> Converter:
    return Converter(Shape("choice", choices=tuple(values), aliases=aliases), values.__getitem__)


def _duration(value: Any) -> timedelta:
    with suppress(InvalidInput):
        return timedelta(seconds=to_seconds(value))
    try:
        return msgspec.convert(value, timedelta)  # ISO 8601, which is how a client sends a timedelta.
    except (ValueError, msgspec.ValidationError):
        raise Misfit("must be a duration such as '90s' or '1h30m'", value) from None


def _collection(origin: type, arguments: tuple[Any, ...], enclosing: tuple[Any, ...]) -> Converter:
    if origin is tuple and arguments and arguments[-1] is not ...:
        places = [converter_for(each, enclosing) for each in arguments]

        def build_fixed(values: list[Any]) -> tuple[Any, ...]:
            if len(values) != len(places):
                raise Misfit(f"must have {len(places)} items, not {len(values)}")
            return tuple(apply_at(index, places[index].convert, each) for index, each in enumerate(values))

        return Converter(Shape("list"), build_fixed)
    return collection_of(_COLLECTIONS[origin], converter_for(arguments[0] if arguments else Any, enclosing))


def collection_of(kind: type, item: Converter) -> Converter:
    def build(values: list[Any]) -> Any:
        return _construct(kind, [apply_at(index, item.build, each) for index, each in enumerate(values)])

    return Converter(Shape("list", item=item.shape), build if item.builds or kind is not list else None)


def mapping_of(key: Converter, item: Converter) -> Converter:
    def build(values: dict[str, Any]) -> dict[Any, Any]:
        return {apply_at(k, key.convert, k): apply_at(k, item.build, each) for k, each in values.items()}

    return Converter(
        Shape("dict", item=item.shape), build if item.builds or str not in key.unchanged else None
    )


def _record(record: type, enclosing: tuple[Any, ...]) -> Converter:
    try:
        hints = get_type_hints(record, include_extras=True)
    except Exception as error:
        raise Unconvertible(f"an annotation in {record.__name__} cannot be resolved: {error}") from None
    fields, builders = [], {}
    for key, attribute, default in _fields(record, hints):
        hint = hints[attribute]
        hint = hint.type if isinstance(hint, dataclasses.InitVar) else hint
        converter = converter_for(hint, enclosing)
        fields.append(describe_parameter(key, hint, converter.shape, default))
        builders[key] = attribute, converter.build

    def build(values: dict[str, Any]) -> Any:
        built = {builders[key][0]: apply_at(key, builders[key][1], each) for key, each in values.items()}
        return _construct(lambda given: record(**given), built)

    return Converter(Shape("record", fields=tuple(fields)), build)


def _model(model: Any) -> Converter:
    """A pydantic model. Its data comes by field name, and as JSON, which a strict model would refuse."""
    takes = inspect.signature(model.model_validate).parameters
    options = {name: value for name, value in (("strict", False), ("by_name", True)) if name in takes}
    shape = Shape() if getattr(model, "__pydantic_root_model__", False) else Shape("dict")
    return Converter(shape, lambda value: _construct(partial(model.model_validate, **options), value))


def _fields(record: Any, hints: dict[str, Any]) -> Iterator[tuple[str, str, object]]:
    """Each field's key in JSON, its attribute, and its default (None where that is made on demand)."""
    if issubclass(record, msgspec.Struct):
        for info in msgspec.structs.fields(record):
            default = None if info.default is msgspec.NODEFAULT else info.default
            yield info.encode_name, info.name, NO_DEFAULT if info.required else default
    elif dataclasses.is_dataclass(record):
        only_init = [
            f for n, f in record.__dataclass_fields__.items() if isinstance(hints[n], dataclasses.InitVar)
        ]
        for field in (*dataclasses.fields(record), *only_init):
            unstated = NO_DEFAULT if field.default_factory is dataclasses.MISSING else None
            if field.init:
                yield (
                    field.name,
                    field.name,
                    unstated if field.default is dataclasses.MISSING else field.default,
                )
    else:
        for key, hint in hints.items():
            # With postponed annotations, `__required_keys__` does not see these two markers.
            marked = {Required: True, NotRequired: False}.get(get_origin(hint))
            required = key in record.__required_keys__ if marked is None else marked
            yield key, key, NO_DEFAULT if required else None


def _by_msgspec(annotation: Any) -> Callable[[Any], Any]:
    return lambda value: _construct(lambda given: msgspec.convert(given, annotation, strict=False), value)


def _construct(make: Callable[[Any], Any], value: Any) -> Any:
    """A type's own validation, such as a `__post_init__`, refuses by raising."""
    try:
        return make(value)
    except (ValueError, TypeError, msgspec.ValidationError) as error:
        cause = str(error)
        if hasattr(error, "error_count"):  # pydantic's own text quotes the input, or its two ends.
            faults = error.errors()  # type: ignore[union-attr]
            cause = "; ".join(f"{format_place(it['loc'])}: {it['msg']}".removeprefix(": ") for it in faults)
        raise Misfit(f"is not valid: {Masker(secrets_in(value)).text(cause)}") from None
