"""The one table of commands: declaring one, finding it by name, and checking its parameters."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property, partial
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, Literal, TypeVar

import msgspec

from ...core.new_jobs import NoVersionFits
from ...model.encoding import exact_decoder
from ...model.errors import InvalidInput, NotAllowed, NotFound, did_you_mean
from . import auditing, permissions
from .call import Call, Client, Envelope, Served
from .permissions import OWNER_ONLY, USUAL_KINDS, Kind, Permission, Roles

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
Audit = Literal["always", "unless_by_a_job", "never"]
#: These modules are tried first, which spares the first job the import of the others.
_MOST_USED = ("submitting", "container")


class UnknownMethod(NotFound):
    rpc_code = -32601


class BadParameters(InvalidInput):
    rpc_code = -32602


class Command:
    def __init__(
        self, handler: Callable[..., Awaitable[Any]], permission: Permission, audit: Audit, in_sandbox: bool
    ) -> None:
        self.handler, self.permission, self.audit, self.in_sandbox = handler, permission, audit, in_sandbox

    def is_audited(self, call: Call, given: Any) -> bool:
        if self.audit == "never" or (self.audit == "unless_by_a_job" and call.caller):
            return False
        return "viewer" not in self.permission.roles or self.permission.creates(given)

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


def command(
    name: str,
    roles: Roles = OWNER_ONLY,
    *,
    names: Mapping[str, Kind | None] | None = None,
    creates_if: Callable[[Any], object] | None = None,
    audit: Audit = "always",
    in_sandbox: bool = True,
) -> Callable[[Handler], Handler]:
    """Put a function in the table. Its parameters after the first are the method's, by name.

    Tokens with one of the `roles` may use it, on what is within their reach. The parameters in `USUAL_KINDS`
    are checked for that, and `names` says where this command's differ. A listing filters by `call.reach`.

    A command that is open to viewers must change nothing, unless `creates_if` holds for its parameters.
    Any other goes into the audit trail, as far as `audit` says.

    Turn `in_sandbox` off for a command that needs real processes or files.
    """

    def register(handler: Handler) -> Handler:
        permission = Permission(roles, {**USUAL_KINDS, **(names or {})}, creates_if)
        _COMMANDS[name] = Command(handler, permission, audit, in_sandbox)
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


async def perform(
    node: Served, client: Client, method: str, parameters: msgspec.Raw, token_hash: str | None = None
) -> Any:
    """`token_hash` is that of the token with which the client signed in. Without one, it is the owner."""
    found = look_up(method)
    try:
        given = found.decode(parameters)
    except (msgspec.DecodeError, ValueError) as error:
        raise BadParameters(f"{method}: {str(error)[:500]}") from None
    except RecursionError:
        raise BadParameters(f"{method}: the parameters are nested too deeply (limits.depth)") from None
    if given.as_token is not None:
        if token_hash is not None:
            raise NotAllowed("as_token is for the container's owner")
        token_hash = given.as_token
    token = None if token_hash is None else await permissions.find_token(node, token_hash)
    call = Call(node, client, given, token)
    if token:
        await permissions.check(call, token, method, found.permission, given)
    if found.is_audited(call, given):
        call.audit_as(
            method, partial(auditing.summaries, found.permission, found.parameters, given, call.reach)
        )
    arguments = msgspec.structs.astuple(given)[: len(found.parameters)]
    try:
        try:
            answer = await found.handler(call, *arguments)
        except NoVersionFits:
            if not call.store.is_shared:
                raise
            await call.store.catch_up()  # Another node may have loaded a version a moment ago.
            answer = await found.handler(call, *arguments)
    except asyncio.CancelledError:  # The client has hung up, and what it set going goes on.
        call.record_in_audit()
        raise
    call.record_in_audit()
    if token_hash is not None:  # It may have been revoked during a wait.
        permissions.token_in_force(node, token_hash)
    return answer
