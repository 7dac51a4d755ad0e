"""`POST /api/METHOD`: the container's commands, for curl and for other languages."""

from hashlib import sha256
from typing import Any

from msgspec import DecodeError, Raw, json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tasklet_container import ContainerError, InvalidInput, NotFound

from ...model.errors import did_you_mean, public_kind
from .access import admit_program
from .reading import read_body
from .refusals import as_refusal
from .site import site_of
from .waiting import outwait

PATH = "/api/"
#: These are for a client with a connection of its own: a session's, the owner's or a run's.
_NOT_OVER_HTTP = {"attach", "as_token", "caller"}
_decode = json.Decoder(dict[str, Raw]).decode


async def respond(request: Request) -> Response:
    try:
        return Response(bytes(await _call(request)), media_type="application/json")
    except (ContainerError, HTTPException) as error:
        refusal = as_refusal(error)
        kind = "InvalidInput" if error is refusal else public_kind(error)
        described = {"kind": kind, "message": refusal.detail}
        return JSONResponse({"error": described}, refusal.status_code, refusal.headers)


async def _call(request: Request) -> Raw:
    site, method = site_of(request), request.scope["path"].removeprefix(PATH)
    if request.method != "POST":
        raise HTTPException(
            405, "Send a POST, with the method's parameters as a JSON object", {"Allow": "POST"}
        )
    caller = await admit_program(request)
    if method not in (methods := await site.methods()):
        raise NotFound(f"There is no method {method[:100]!r}{did_you_mean(method[:100], methods)}")
    body = await read_body(request, site.size_limit, "limits.size")
    try:
        parameters: dict[str, Any] = _decode(body or b"{}")
        if (key := request.headers.get("idempotency-key")) is not None:
            parameters |= _receipt_for(key, method, parameters)
    except (DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"The body must be a JSON object of the method's parameters: {error}") from None
    if refused := _NOT_OVER_HTTP & parameters.keys():
        raise InvalidInput(f"{min(refused)} cannot be used over HTTP")
    asking = site.relay.ask(method, parameters | {"as_token": caller.token_hash})
    may_wait = method != "submit" or "wait" in parameters  # Watching for a hang-up costs three tasks.
    return await (outwait(request, asking) if may_wait else asking)


def _receipt_for(key: str, method: str, parameters: dict[str, Raw]) -> dict[str, Any]:
    """The key becomes the sender, and a digest of the request its number. A resend may wait less long."""
    if not key:
        raise InvalidInput("The header Idempotency-Key is empty")
    asked = {name: json.decode(value) for name, value in parameters.items() if name != "timeout"}
    digest = sha256(json.encode([method, asked], order="sorted")).hexdigest()
    return {"sender": sha256(key.encode()).hexdigest(), "number": int(digest[:15], 16), "single_use": True}
