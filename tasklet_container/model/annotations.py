"""Reading annotations, and what they say of values at any depth: which are secrets, and which decimals."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from .errors import InvalidInput
from .secrets import Secret

#: The keys that lead from a value to a part of it. None stands for every item of a list or a mapping.
Path = tuple[str | None, ...]


class _Supplied:
    def __repr__(self) -> str:
        return "SUPPLIED"


#: A default for a parameter such as `monitor`, which tells type checkers that callers leave it out.
SUPPLIED: Any = _Supplied()


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """From Python 3.14 on, this evaluates annotations, which may name what only type checkers import."""
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    return inspect.signature(function, follow_wrapped=follow_wrapped, **options)


def resolve_annotation(function: Any, parameter: inspect.Parameter) -> Any:
    """One at a time, so that a return type imported only for type checkers does no harm."""
    if parameter.annotation is parameter.empty:
        return None
    is_class = isinstance(function, type)
    inner = inspect.unwrap(function.__init__ if is_class else getattr(function, "func", function))
    owner = function if is_class else getattr(function, "__self__", None)
    classes = reversed((owner if isinstance(owner, type) else type(owner)).__mro__)
    nested = {name: each for cls in classes for name, each in vars(cls).items() if isinstance(each, type)}
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return get_type_hints(holder, getattr(inner, "__globals__", {}), nested, include_extras=True)["hint"]
    except Exception as error:
        raise InvalidInput(
            f"the annotation of {parameter.name} cannot be resolved ({error}); "
            "import or define it at the top level, outside `if TYPE_CHECKING`"
        ) from None


def secret_paths(annotation: Any) -> tuple[Path, ...]:
    """Where a value of this type has a `Secret`, or pydantic's `SecretStr`."""
    return tuple(dict.fromkeys(path for path, kind in _classes_in(annotation) if is_secret_type(kind)))


def is_secret_type(kind: type) -> bool:
    return issubclass(kind, Secret) or hasattr(kind, "get_secret_value")


def holds_decimals(annotation: Any) -> bool:
    return any(issubclass(kind, Decimal) for _, kind in _classes_in(annotation))


def _classes_in(annotation: Any, path: Path = (), enclosing: tuple[Any, ...] = ()) -> list[tuple[Path, type]]:
    """`enclosing` holds the annotations that this one is a part of, so that a recursive type ends."""
    if annotation in enclosing:
        return []
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    found: list[tuple[Path, type]] = []
    parts: list[tuple[Path, Any]]
    if type(annotation).__name__ == "TypeAliasType":
        parts = [(path, annotation.__value__)]
    elif hasattr(annotation, "__supertype__"):
        parts = [(path, annotation.__supertype__)]
    elif origin is Annotated:
        parts = [(path, arguments[0])]
    elif isinstance(origin, type) and origin.__name__ not in ("UnionType", "Union"):
        found.append((path, origin))
        items = arguments[1:] if issubclass(origin, Mapping) else arguments
        parts = [((*path, None), item) for item in items]
        parts += [(path if key is None else (*path, key), hint) for key, hint in _fields(origin)]
    else:
        parts = [(path, member) for member in arguments]
    for place, part in parts:
        found += _classes_in(part, place, (*enclosing, annotation))
    return found


def _fields(record: Any) -> list[tuple[str | None, Any]]:
    """Each key that a field can have in JSON, with its annotation. A pydantic root model's has none."""
    if getattr(record, "__pydantic_root_model__", False):
        return [(None, record.model_fields["root"].annotation)]
    if hasattr(record, "model_fields"):
        return [
            (key, field.annotation)
            for name, field in record.model_fields.items()
            for key in (name, field.validation_alias, *getattr(field.validation_alias, "choices", ()))
            if isinstance(key, str)
        ]
    marks = ("__struct_fields__", "__attrs_attrs__", "__total__")
    if not (dataclasses.is_dataclass(record) or any(hasattr(record, mark) for mark in marks)):
        return []
    try:
        hints = get_type_hints(record)
    except Exception:  # Making its converter reports this.
        return []
    keys = getattr(record, "__struct_fields__", ()), getattr(record, "__struct_encode_fields__", ())
    renamed = dict(zip(*keys, strict=True))
    return [(renamed.get(name, name), hint) for name, hint in hints.items()]
