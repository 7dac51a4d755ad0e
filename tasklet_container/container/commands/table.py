"""The one table of commands: declaring one, finding it by name, and checking its parameters."""

import inspect
from collections.abc import Awaitable, Callable
from functools import cached_property
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, TypeVar

import msgspec

from ...model.encoding import exact_decoder
from ...model.errors import InvalidInput, NotFound, did_you_mean
from .call import Call, Client, Envelope, Served

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
#: These modules are tried first, which spares the first job the import of the others.
_MOST_USED = ("submitting", "container")


class UnknownMethod(NotFound):
    rpc_code = -32601


class BadParameters(InvalidInput):
    rpc_code = -32602


class Command:
    def __init__(self, handler: Callable[..., Awaitable[Any]], in_sandbox: bool) -> None:
        self.handler, self.in_sandbox = handler, in_sandbox

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.handler, eval_str=True).parameters.values())[1:]

    @cached_property
    def decode(self) -> Callable[[msgspec.Raw], Any]:
        fields: list[Any] = [
            (p.name, p.annotation) if p.default is p.empty else (p.name, p.annotation, p.default)
            for p in self.parameters
        ]
        return exact_decoder(msgspec.defstruct("Parameters", fields, bases=(Envelope,)))


_COMMANDS: dict[str, Command] = {}


def command(name: str, in_sandbox: bool = True) -> Callable[[Handler], Handler]:
    """Put a function in the table. Its parameters after the first are the method's, by name.

    Turn `in_sandbox` off for a command that needs real processes or files.
    """

    def register(handler: Handler) -> Handler:
        _COMMANDS[name] = Command(handler, in_sandbox)
        return handler

    return register


def every_command() -> dict[str, Command]:
    for module in iter_modules(import_module(__package__).__path__):
        import_module(f"{__package__}.{module.name}")
    return _COMMANDS


def look_up(method: str) -> Command:
    for module in _MOST_USED:
        if found := _COMMANDS.get(method):
            return found
        import_module(f"{__package__}.{module}")
    if found := _COMMANDS.get(method) or every_command().get(method):
        return found
    raise UnknownMethod(f"There is no method {method[:100]!r}{did_you_mean(method[:100], _COMMANDS)}")


def perform(node: Served, client: Client, method: str, parameters: msgspec.Raw) -> Awaitable[Any]:
    found = look_up(method)
    try:
        given = found.decode(parameters)
    except (msgspec.DecodeError, ValueError) as error:
        raise BadParameters(f"{method}: {str(error)[:500]}") from None
    except RecursionError:
        raise BadParameters(f"{method}: the parameters are nested too deeply (limits.depth)") from None
    return found.handler(Call(node, client, given), *msgspec.structs.astuple(given)[: len(found.parameters)])
