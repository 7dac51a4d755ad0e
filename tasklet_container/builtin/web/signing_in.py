"""Trading the owner's token for a session, and giving that up."""

from time import time

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from .access import CHALLENGE, owners_form, refuse_other_sites, session_of
from .reading import read_form
from .rendering import local_path, render
from .sessions import HEADER, same
from .site import site_of

#: Anyone may send this form.
_LARGEST_FORM = 8192


async def sign_in(request: Request) -> Response:
    site = site_of(request)
    if request.method != "POST":
        return render(request, "sign_in")
    refuse_other_sites(request)
    form = await read_form(request, _LARGEST_FORM)
    if not same(str(form.get("token", "")).strip(), site.token):
        raise HTTPException(401, "That is not this container's token.", CHALLENGE)
    # A browser's tabs share one session, so that signing out in any of them ends it for all.
    session = request.headers[HEADER] if session_of(request) else site.sessions.begin(time())
    return JSONResponse({"session": session, "next": local_path(request.query_params.get("next", ""))})


async def sign_out(request: Request) -> Response:
    site = site_of(request)
    await owners_form(request)
    if session := session_of(request):
        await site.change.run(lambda: site.sessions.end(session, time()))
    return JSONResponse({"session": "", "next": "/sign-in"})
