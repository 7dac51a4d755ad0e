"""`POST /api/METHOD`: the container's commands, for curl and for other languages."""

from hashlib import sha256
from typing import Any

from msgspec import DecodeError, Raw, json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tasklet_container import InvalidInput, NotFound

from ...model.errors import did_you_mean, public_kind
from .access import admit_program
from .reading import read_body
from .site import site_of
from .waiting import outwait

#: These belong to a connection of the socket protocol, which a caller over HTTP does not have.
_NOT_OVER_HTTP = {"attach", "as_token"}
_decode = json.Decoder(dict[str, Raw]).decode


async def call(request: Request) -> Response:
    site, method = site_of(request), request.path_params["method"]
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
    may_wait = "timeout" in parameters or "wait" in parameters or method != "submit"
    result = await (outwait(request, asking) if may_wait else asking)
    return Response(bytes(result), media_type="application/json")


def _receipt_for(key: str, method: str, parameters: dict[str, Raw]) -> dict[str, Any]:
    """The key becomes the sender, and a digest of the request its number. A resend may wait less long."""
    if not key:
        raise InvalidInput("The header Idempotency-Key is empty")
    asked = {name: json.decode(value) for name, value in parameters.items() if name != "timeout"}
    digest = sha256(json.encode([method, asked], order="sorted")).hexdigest()
    return {"sender": sha256(key.encode()).hexdigest(), "number": int(digest[:15], 16), "single_use": True}


def refuse(error: Exception, refusal: HTTPException) -> Response:
    kind = {401: "BadToken", 403: "NotAllowed", 404: "NotFound"}.get(refusal.status_code, "InvalidInput")
    described = {"kind": kind if error is refusal else public_kind(error), "message": refusal.detail}
    return JSONResponse({"error": described}, refusal.status_code, refusal.headers)
