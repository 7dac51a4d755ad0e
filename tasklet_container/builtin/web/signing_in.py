"""Trading a token for a session, and giving that up."""

from asyncio import to_thread
from time import time

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from .access import admitted_form, holder_of, refuse_other_sites, require_reader, session_of
from .reading import read_form
from .rendering import local_path, render
from .sessions import HEADER
from .site import site_of

#: Anyone may send this form.
_LARGEST_FORM = 8192


async def sign_in(request: Request) -> Response:
    site = site_of(request)
    if request.method != "POST":
        return render(request, "sign_in")
    refuse_other_sites(request)
    form = await read_form(request, _LARGEST_FORM)
    token_hash = require_reader(await holder_of(site, str(form.get("token", "")).strip())).token_hash
    # A browser's tabs share one session, so that signing out in any of them ends it for all.
    is_signed_in = (present := session_of(request)) and present.token_hash == token_hash
    session = request.headers[HEADER] if is_signed_in else site.sessions.begin(time(), token_hash)
    return JSONResponse({"session": session, "next": local_path(request.query_params.get("next", ""))})


async def sign_out(request: Request) -> Response:
    site = site_of(request)
    await admitted_form(request)
    if session := session_of(request):
        await to_thread(site.sessions.end, session.id, time())
    return JSONResponse({"session": "", "next": "/sign-in"})
