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

from .reading import read_form
from .sessions import HEADER, same
from .settings import Settings
from .site import site_of

CHALLENGE = {"WWW-Authenticate": "Bearer"}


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


def _has_token(request: Request, token: str | None) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return bool(token) and scheme.lower() == "bearer" and same(given.strip(), token or "")


def session_of(request: Request) -> str | None:
    return site_of(request).sessions.find(request.headers.get(HEADER, ""), time())


def admit_trigger(request: Request) -> None:
    """A session does not count here."""
    site = site_of(request)
    if not (_has_token(request, site.token) or _has_token(request, site.settings.trigger_token)):
        raise HTTPException(
            401, "Send web.trigger_token as the header Authorization: Bearer TOKEN", CHALLENGE
        )


def admit_owner(request: Request) -> None:
    site = site_of(request)
    if _has_token(request, site.token):
        return
    if _has_token(request, site.settings.trigger_token):
        raise HTTPException(403, "The trigger token opens only /trigger")
    if session_of(request) is None:
        raise SignInNeeded


def refuse_other_sites(request: Request) -> None:
    headers = request.headers
    if (relation := headers.get("sec-fetch-site")) is not None:
        is_own = relation in ("same-origin", "none")
    else:
        is_own = "origin" not in headers or headers["origin"].partition("://")[2] == headers["host"]
    if not is_own:
        raise HTTPException(403, "This form was sent from another site")


async def owners_form(request: Request) -> FormData:
    """The form of a request that may change something."""
    admit_owner(request)
    refuse_other_sites(request)
    return await read_form(request)
