"""Commands about tokens and the audit trail."""

import re
from typing import Annotated

from msgspec import Meta

from ...model.durations import to_seconds
from ...model.errors import InvalidInput
from ...model.jobs import iso
from ...model.remote import new_token
from ...model.replies import AuditEntry, TokenView
from ...model.tokens import Role, Token, hash_of
from ...store import audit, tokens
from ...store.listing import NEWEST
from .call import Call, Count, Id
from .names import profile_named
from .permissions import EVERY_ROLE, READERS
from .table import command


def _described(token: Token) -> TokenView:
    return {
        "name": token.name, "role": token.role, "profiles": token.profiles,
        "created_at": iso(token.created_at), "expires_at": iso(token.expires_at),
    }  # fmt: skip


async def _fingerprint_to_pin(call: Call) -> str | None:
    """A certificate from the settings is not pinned, or each renewal would end every token."""
    from ..certificate import fingerprint, own_certificate

    is_named = call.settings.remote and call.settings.remote.certificate
    return None if is_named else fingerprint(await own_certificate(call.store))


@command("whoami", EVERY_ROLE)
async def whoami(call: Call) -> TokenView:
    """The caller's name, role and profiles. Null profiles stand for all."""
    if call.token:
        return _described(call.token)
    return {"name": call.who, "role": "owner", "profiles": None, "created_at": None, "expires_at": None}


@command("token.create")
async def create_token(
    call: Call,
    name: str,
    role: Role,
    profiles: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None,
    expires: float | str | None = None,
) -> TokenView:
    """Make a token. Its text is in this answer, and nowhere else."""
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name, re.ASCII):
        raise InvalidInput(f"A token's name is up to 64 letters, digits and . _ - @; got {name[:100]!r}")
    if expires is not None and not to_seconds(expires):
        raise InvalidInput(
            "expires must be more than 0; leave it out for a token that lasts until it is revoked"
        )
    for profile in profiles or ():
        await profile_named(call, profile)
    now = call.store.now()
    expires_at = None if expires is None else now + to_seconds(expires)
    token = Token(name, role, profiles and tuple(sorted(set(profiles))), now, expires_at)
    text = new_token(name, await _fingerprint_to_pin(call))
    # Only the hash passes through the write, since its result is kept for resends.
    if await call.write(lambda tx: tokens.add(tx, hash_of(text), token)) != hash_of(text):
        raise InvalidInput(f"The token {name} was made, but its text was lost. Revoke it, and make it again.")
    return _described(token) | {"token": text}


@command("tokens", audit="never")
async def list_tokens(call: Call) -> list[TokenView]:
    """Every token that has not been revoked, without its text."""
    await call.store.catch_up()  # Another node may have made one a moment ago.
    return [_described(token) for token in sorted(call.store.switches.tokens.values(), key=lambda t: t.name)]


@command("token.revoke")
async def revoke_token(call: Call, name: str) -> None:
    """End a token, with its connections and web sessions, on every node."""
    await call.write(lambda tx: tokens.revoke(tx, name))


@command("audit", READERS)
async def audit_trail(
    call: Call,
    since: float | str | None = None,
    who: Annotated[str, Meta(pattern=r"^[^\x00]*$")] | None = None,
    limit: Count = 100,
    before: Id = NEWEST,
) -> list[AuditEntry]:
    """Who changed what, the newest first. `since` is a duration. Pass the last id as `before` for more."""
    start = 0.0 if since is None else call.store.now() - to_seconds(since)
    profiles = call.reach.profiles
    await call.store.catch_up()  # Entries that are on their way are stored first.
    return await call.read(lambda db: audit.newest(db, start, who, profiles, limit, before))
