"""Turning a result's JSON into the type that the tasklet's function says it returns."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ..model.errors import InvalidInput

if TYPE_CHECKING:
    from typing_extensions import ParamSpec, TypeVar

    #: With the defaults, a plain `Job` or `TaskletHandle` is still a whole annotation.
    P = ParamSpec("P", default=...)
    R = TypeVar("R", default=Any, covariant=True)
else:
    from typing import ParamSpec, TypeVar

    P, R = ParamSpec("P"), TypeVar("R")

#: The function that a typed handle was made from, or None for a handle made from a name.
Function = Callable[..., Any] | None


def as_returned_by(function: Function, value: Any) -> Any:
    """Raises `InvalidInput` where the value cannot become the annotated type."""
    if function is None:
        return value
    return result_converter(function)(value)


@lru_cache(maxsize=1024)
def result_converter(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """Made at the first result, by when a forward reference in the annotation has been defined."""
    from inspect import Parameter

    from ..model.annotations import resolve_annotation, signature_of
    from ..model.checks import Misfit, apply_at
    from ..model.conversion import converter_for

    try:
        written = signature_of(function).return_annotation
    except ValueError:  # Some built-in functions have no signature.
        written = Parameter.empty
    annotation = resolve_annotation(function, Parameter("result", Parameter.KEYWORD_ONLY, annotation=written))
    converter = converter_for(Any if annotation in (None, type(None)) else annotation)

    def convert(value: Any) -> Any:
        if type(value) in converter.unchanged:
            return value
        try:
            return apply_at("the result", converter.convert, value)
        except Misfit as misfit:
            raise InvalidInput(str(misfit)) from None

    return convert
