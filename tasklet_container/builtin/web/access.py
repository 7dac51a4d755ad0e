"""Who may ask for what."""

import re
import socket
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import ip_address
from time import time

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request

from tasklet_container import BadToken, NotAllowed

from ...model.remote import TOKEN_PREFIX
from ...model.tokens import hash_of
from .callers import OWNER, Caller, current_caller
from .reading import read_form
from .sessions import HEADER, Session, same
from .settings import Settings
from .site import Site, site_of


class SignInNeeded(Exception):
    """A request has neither a token nor a session."""


def is_known_host(header: str, settings: Settings) -> bool:
    """A hostile page can point a name of its own at this machine, but not an address."""
    if not re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:[0-9]+)?", header, re.ASCII):
        return False
    name = _without_port(header)
    with suppress(ValueError):
        ip_address(name)
        return True
    known = ("localhost", socket.gethostname(), settings.host.strip("*"), *settings.allowed_hosts)
    return any(fnmatchcase(name, _without_port(each)) for each in known)


def _without_port(host: str) -> str:
    return re.sub(r":[0-9]+$", "", host).strip("[]").removesuffix(".").lower()


def _bearer(request: Request) -> str:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def session_of(request: Request) -> Session | None:
    return site_of(request).sessions.find(request.headers.get(HEADER, ""), time())


async def holder_of(site: Site, token: str) -> Caller:
    """Raises `BadToken` unless it is the owner's token, or one that is in force."""
    if same(token, site.token):
        return OWNER
    if not token.startswith(TOKEN_PREFIX):
        raise BadToken("That is not a token of this container")
    return await site.identify(hash_of(token))


def _is_trigger_token(site: Site, token: str) -> bool:
    return bool(site.settings.trigger_token and same(token, site.settings.trigger_token))


def _refuse_trigger_token(site: Site, token: str) -> None:
    if _is_trigger_token(site, token):
        raise NotAllowed("The trigger token opens only /trigger")


def require_reader(caller: Caller) -> Caller:
    if caller.role == "submitter":
        raise NotAllowed(f"The token {caller.name} has the role submitter, which may not read pages")
    return caller


async def admit_program(request: Request) -> Caller:
    """A session does not count here. The container checks the token again, with the request itself."""
    site, token = site_of(request), _bearer(request)
    if not token:
        raise BadToken("Send a token as the header Authorization: Bearer TOKEN")
    _refuse_trigger_token(site, token)
    return site.known_callers.get(hash_of(token)) or await holder_of(site, token)


async def admit_trigger(request: Request) -> None:
    site, token = site_of(request), _bearer(request)
    if _is_trigger_token(site, token):
        current_caller.set(OWNER)
    elif token.startswith(TOKEN_PREFIX) or same(token, site.token):
        current_caller.set(await admit_program(request))
    else:
        raise BadToken("Send web.trigger_token as the header Authorization: Bearer TOKEN")


async def admit_reader(request: Request) -> None:
    site, token = site_of(request), _bearer(request)
    _refuse_trigger_token(site, token)
    try:
        if session := session_of(request):
            caller = await site.identify(session.token_hash) if session.token_hash else OWNER
        else:
            caller = await holder_of(site, token)
    except BadToken:
        raise SignInNeeded from None
    current_caller.set(require_reader(caller))


def refuse_other_sites(request: Request) -> None:
    headers = request.headers
    if (relation := headers.get("sec-fetch-site")) is not None:
        is_own = relation in ("same-origin", "none")
    else:
        is_own = "origin" not in headers or headers["origin"].partition("://")[2] == headers["host"]
    if not is_own:
        raise HTTPException(403, "This form was sent from another site")


async def admitted_form(request: Request) -> FormData:
    """The form of a request that may change something."""
    await admit_reader(request)
    refuse_other_sites(request)
    return await read_form(request)
