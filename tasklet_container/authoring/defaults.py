"""The built-in behaviour, on the same hooks that plugins use. It comes last, so they can override it."""

import os
from collections.abc import Callable
from copy import deepcopy
from typing import Any, get_args

from ..model.checks import apply_at
from .conversion import converter_for, is_union, strip_annotation
from .declarations import declaration_of
from .hooks import hookimpl
from .monitor import Monitor


@hookimpl(trylast=True)
def tasklet_collect(members: list[object]) -> list[object]:
    return [member for member in members if declaration_of(member)]


@hookimpl(trylast=True)
def tasklet_supply(name: str, annotation: Any, settings: dict[str, Any]) -> Callable[..., Any] | None:
    bare, _ = strip_annotation(annotation)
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
    return apply_at("settings", converter.convert, deepcopy(settings), os.getcwd())
