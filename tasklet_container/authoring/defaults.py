"""The built-in behaviour, on the same hooks that plugins use. It comes last, so they can override it."""

import os
from collections.abc import Callable
from copy import deepcopy
from typing import Any, get_args

from ..model.annotations import secret_paths
from ..model.checks import Misfit, apply_at
from ..model.conversion import converter_for, is_union, strip_annotation
from ..model.secrets import Secret, mark_secrets, secrets_in
from .declarations import declaration_of
from .hooks import hookimpl
from .monitor import Monitor

#: In `Annotated`, it marks a parameter that is the caller's whatever its name.
NOT_SUPPLIED = object()
#: A `Secret` is masked in every run for as long as it exists, so these are kept.
_secrets_in_settings: set[Secret] = set()


@hookimpl(trylast=True)
def tasklet_collect(members: list[object]) -> list[object]:
    return [member for member in members if declaration_of(member)]


@hookimpl(trylast=True)
def tasklet_supply(name: str, annotation: Any, settings: dict[str, Any]) -> Callable[..., Any] | None:
    bare, metadata = strip_annotation(annotation)
    if any(each is NOT_SUPPLIED for each in metadata):
        return None
    if name == "monitor" or bare is Monitor or (is_union(bare) and Monitor in get_args(bare)):
        return lambda monitor: monitor
    if name == "settings":
        converted = convert_settings(settings, annotation)
        return lambda: converted
    return None


@hookimpl(trylast=True)
def tasklet_run(call: Callable[[], Any]) -> Any:
    return call()


def convert_settings(settings: dict[str, Any], annotation: Any) -> Any:
    """Relative paths start from the working folder, which in a host is the home."""
    converter = converter_for(Any if annotation is None else annotation)
    marked = mark_secrets(settings, secret_paths(annotation))
    _secrets_in_settings.update(map(Secret, secrets_in(marked) if marked is not settings else ()))
    try:
        return apply_at("settings", converter.convert, deepcopy(settings), os.getcwd())
    except Misfit as misfit:
        raise misfit.hiding([("settings",)] if marked is not settings else []) from None
