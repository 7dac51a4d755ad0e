"""Finding a command by its name, and checking its parameters."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import msgspec

from ...model.encoding import exact_decoder
from ...model.errors import InvalidInput, NotFound, did_you_mean
from .call import HANDLERS, Call, Envelope

if TYPE_CHECKING:
    from ..control.connection import Connection
    from ..node import Node

#: Imported as far as needed, which spares the first job the rest.
_MODULES = (
    "submitting",
    "waiting",
    "container",
    "jobs",
    "tasklets",
    "profiles",
    "queues",
    "actors",
    "upkeep",
)


class UnknownMethod(NotFound):
    rpc_code = -32601


class BadParameters(InvalidInput):
    rpc_code = -32602


def perform(node: Node, connection: Connection, method: str, parameters: msgspec.Raw) -> Awaitable[Any]:
    handler, decode, names = _look_up(method)
    try:
        given = decode(parameters)
    except (msgspec.DecodeError, ValueError) as error:
        raise BadParameters(f"{method}: {str(error)[:500]}") from None
    except RecursionError:
        raise BadParameters(f"{method}: the parameters are nested too deeply (limits.depth)") from None
    return handler(Call(node, connection, given), *msgspec.structs.astuple(given)[:names])


@cache
def _look_up(method: str) -> tuple[Callable[..., Awaitable[Any]], Callable[[Any], Any], int]:
    for module in _MODULES:
        if method not in HANDLERS:
            import_module(f"{__package__}.{module}")
    if method not in HANDLERS:
        raise UnknownMethod(f"There is no method {method[:100]!r}{did_you_mean(method[:100], HANDLERS)}")
    _, *parameters = inspect.signature(HANDLERS[method], eval_str=True).parameters.values()
    fields: list[Any] = [
        (p.name, p.annotation) if p.default is p.empty else (p.name, p.annotation, p.default)
        for p in parameters
    ]
    shape = msgspec.defstruct("Parameters", fields, bases=(Envelope,))
    return HANDLERS[method], exact_decoder(shape), len(fields)
