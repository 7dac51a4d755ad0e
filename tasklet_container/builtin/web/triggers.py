"""Starting a tasklet over HTTP."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tasklet_container import ContainerError, Unavailable

from ...model.encoding import encode
from ...model.reporting import return_code
from .access import admit_trigger
from .callers import current_caller
from .reading import read_body
from .refusals import refusal_code
from .site import asker, site_of
from .trigger_formats import from_json, from_xml, to_xml
from .waiting import outwait

#: A job that ends within this long spares a second request. A longer wait holds no thread.
_LINGER = 0.01


async def trigger(request: Request) -> Response:
    await admit_trigger(request)
    site = site_of(request)
    ask = site.triggers
    body = await read_body(request, site.size_limit, "limits.size")
    id, query = request.path_params.get("id"), request.query_params.multi_items()
    asking = {"asked_by": asker(request, "trigger"), "as_token": current_caller.get().token_hash}

    def start() -> tuple[dict[str, Any], bool]:
        order = from_xml(body) if id is None else from_json(id, query, body)
        asked = {"id": order.id, "parameters": order.parameters, "sync": order.sync} | asking
        return site.container.request("trigger", **asked, wait=False, linger=_LINGER), order.verbose

    answer, verbose = await ask.run(start)
    try:
        if answer.pop("sync"):
            job = answer["job"]
            if not job["finished_at"]:
                job = await outwait(request, site.container.arequest("wait", id=job["id"], **asking))
            code = return_code(job["state"], bool(job["warnings"]))
            log = await ask("log", id=job["id"]) if verbose else None
            answer = {"return_code": code, "job": job, "log": log}
    except ContainerError as error:
        why = f"Job {answer['job']['id']} was accepted, so do not resend. Its end is not known: {error}"
        return _respond(request, answer | {"return_code": Unavailable.code, "error": why}, 503)
    return _respond(request, answer)


def refuse(request: Request, refusal: HTTPException) -> Response:
    answer = {"return_code": refusal_code(refusal), "job": None, "log": None, "error": refusal.detail}
    response = _respond(request, answer, refusal.status_code)
    response.headers.update(refusal.headers or {})
    return response


def _respond(request: Request, answer: dict[str, Any], status: int = 200) -> Response:
    if request.scope["path"] == "/trigger":
        return Response(to_xml(answer), status, media_type="application/xml")
    return Response(encode(answer, "the answer"), status, media_type="application/json")
