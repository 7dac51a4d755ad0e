"""Who may use a command, and on what. Every request of a token passes `check`, whichever way it came."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct

from ...model.errors import BadToken, NotAllowed, NotFound
from ...model.jobs import iso
from ...model.tokens import Role, Token
from ...store import actors, tokens
from ...store.reach import EVERYTHING
from .call import Call, Served

Roles = frozenset[Role]
OWNER_ONLY: Roles = frozenset()
OPERATORS: Roles = frozenset({"operator"})
READERS: Roles = OPERATORS | {"viewer"}
SUBMITTERS: Roles = OPERATORS | {"submitter"}
EVERY_ROLE: Roles = READERS | SUBMITTERS

#: What a parameter names. "jobs" is one id or a list, of jobs or of batches.
Kind = Literal["profile", "jobs", "queue", "actor"]
#: A parameter with one of these names is checked, unless its command says that it names something else.
USUAL_KINDS: Mapping[str, Kind | None] = {
    "profile": "profile", "id": "jobs", "ids": "jobs", "batch": "jobs", "queue": "queue", "actor": "actor",
}  # fmt: skip
#: For a command that selects jobs within `call.reach`. Its filters may name a queue or an actor that is gone.
ONLY_FILTERS: Mapping[str, Kind | None] = {"queue": None, "actor": None}


class Permission(Struct, frozen=True):
    """The owner may use every command, on everything."""

    roles: Roles
    kinds: Mapping[str, Kind | None]
    #: For a command that gets a thing or creates it: whether these parameters ask to create.
    creates_if: Callable[[Any], object] | None

    def creates(self, given: Any) -> bool:
        return bool(self.creates_if and self.creates_if(given))


def token_in_force(node: Served, hash: str) -> Token:
    store = node.parts.store
    if (token := store.switches.tokens.get(hash)) is None:
        raise BadToken("That is not a token of this container, or it has been revoked")
    if token.expires_at is not None and token.expires_at <= store.now():
        raise BadToken(f"The token {token.name} expired at {iso(token.expires_at)}")
    return token


async def find_token(node: Served, hash: str) -> Token:
    """As `token_in_force`, but also finds one that this node has yet to hear of."""
    store = node.parts.store
    may_be_behind = store.is_shared or not store.owner
    if (
        may_be_behind
        and hash not in store.switches.tokens
        and await store.read(lambda db: tokens.exists(db, hash))
    ):
        await store.catch_up()
    return token_in_force(node, hash)


async def check(call: Call, token: Token, method: str, permission: Permission, given: Any) -> None:
    """What is out of reach is refused in the same words as what does not exist."""
    creates = permission.creates(given)
    roles = permission.roles & SUBMITTERS if creates else permission.roles
    if token.role not in roles:
        needed = f"the role {' or '.join(sorted(roles, reverse=True))}" if roles else "the container's owner"
        raise NotAllowed(f"{method} is for {needed}, and the token {token.name} has the role {token.role}")
    if call.reach == EVERYTHING:
        return
    for parameter, kind in permission.kinds.items():
        if (value := getattr(given, parameter, None)) is None:
            continue
        if kind == "profile":
            call.require_profile(value)
        elif kind == "jobs":
            await call.require_jobs(value if isinstance(value, list) else [value])
        elif kind and token.profiles is not None:
            is_in_reach = await (_reaches_queue if kind == "queue" else _reaches_actor)(call, value)
            if creates and is_in_reach is False:
                raise NotAllowed(f"The name {value[:100]!r} is not open to the token {token.name}")
            if not (creates or is_in_reach):
                raise NotFound(f"There is no {kind} {value[:100]!r} within reach of the token {token.name}")


async def _reaches_queue(call: Call, name: str) -> bool | None:
    """None where there is no such queue."""
    await call.await_queue(name)
    return call.reach.covers(None, name) if name in call.store.switches.queues else None


async def _reaches_actor(call: Call, id: str) -> bool | None:
    """None where there is no such actor."""
    found = [] if "\0" in id else await call.read(lambda db: actors.describe(db, id))
    return call.reach.covers(found[0]["profile"]) if found else None
