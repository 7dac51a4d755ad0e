"""`tasklets trigger`. `http.client` uses no proxy and follows no redirect, so the token goes to one place."""

from __future__ import annotations

import json
import os
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from ...model.errors import InvalidInput, Unavailable
from ...model.remote import remote_url
from .. import output
from ..context import Context
from ..parsing import named_values
from ..quick_json import JsonObject
from ..views.jobs import ending
from .running import show_result

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...model.jobs import JobView

_CONNECTS_WITHIN = 15


def trigger(
    context: Context, id: str, arg: list[str], url: str | None, sync: bool, async_: bool, verbose: bool
) -> int:
    if sync and async_:
        raise InvalidInput("Give --sync or --async, not both")
    parameters = named_values(arg)
    url, waits = url or os.environ.get("TASKLETS_URL"), sync if sync or async_ else None
    if url and remote_url(url):
        answer = Context(url).request("trigger", id=id, parameters=parameters, sync=waits, verbose=verbose)
    else:
        url, token = _destination(context, url)
        query = ({} if waits is None else {"sync": json.dumps(waits)}) | (
            {"verbose": "true"} if verbose else {}
        )
        path = f"/trigger/{quote(os.fsencode(id), safe='')}?{urlencode(query)}"
        answer = _post(url, path.removesuffix("?"), token, parameters)
    job: JobView = answer["job"]
    if answer.get("log") and not context.json:
        output.note(answer["log"].removesuffix("\n"))
    if job.finished_at and not async_:
        output.note(ending(job))
        show_result(context, job, answer)
    else:
        context.show(answer, [str(job.id)])
    return int(answer["return_code"])


def _destination(context: Context, url: str | None) -> tuple[str, str]:
    """The home's token opens everything, so it is sent to the home's own web admin alone."""
    token = os.environ.get("TASKLETS_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidInput("TASKLETS_TOKEN must be printable ASCII")
    if url and token:
        return url, token
    from ..web_address import owner_token, web_url

    foreign = InvalidInput("That address is not this home's web admin. Put its token in TASKLETS_TOKEN")
    try:
        own = web_url(context)
    except Unavailable:
        if url:
            raise foreign from None
        raise
    if url and url.rstrip("/").replace("//localhost:", "//127.0.0.1:") != own:
        raise foreign
    return own, token or owner_token(context)


def _connection(url: str) -> tuple[HTTPConnection, str]:
    """With the path that the address has, as it may behind a reverse proxy."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and not (parts.username or parts.query):
            kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
            connection = kind(parts.hostname, parts.port or kind.default_port, timeout=_CONNECTS_WITHIN)
            return connection, quote(parts.path.rstrip("/"), safe="/%")
    except (ValueError, HTTPException):
        pass
    raise InvalidInput("The web admin's address must look like http://HOST:PORT or https://HOST")


def _post(url: str, path: str, token: str, parameters: dict[str, str]) -> dict[str, Any]:
    connection, base = _connection(url)
    place = f"{connection.host}:{connection.port}"
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    try:
        connection.connect()
        connection.sock.settimeout(None)  # A synchronous trigger takes as long as its job.
        connection.request("POST", base + path, json.dumps(parameters), headers)
        response = connection.getresponse()
        body = response.read()
    except (OSError, HTTPException, UnicodeError) as error:
        raise Unavailable(f"No answer from {place}: {error}") from None
    finally:
        connection.close()
    if location := response.getheader("Location"):
        raise Unavailable(f"{place} redirects to {location[:200]}; if you trust that, give it with --url")
    try:
        answer = json.loads(body, object_hook=JsonObject)
    except (ValueError, RecursionError):
        answer = None
    match answer:
        case {"return_code": code, "error": why}:
            raise (InvalidInput if code == InvalidInput.code else Unavailable)(str(why))
        case {"return_code": int(), "job": {"id": int(), "finished_at": _}}:
            return dict(answer)
    raise Unavailable(f"{place} did not take the trigger: {response.status} {response.reason}")
