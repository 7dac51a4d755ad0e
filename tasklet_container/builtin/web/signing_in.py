"""Trading the owner's token for a session, and giving that up."""

from time import time

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from .access import CHALLENGE, owners_form, refuse_other_sites, session_of
from .reading import read_form
from .rendering import local_path, render, set_cookie
from .sessions import LIFETIME, same
from .site import site_of

#: Anyone may send this form.
_LARGEST_FORM = 8192


async def sign_in(request: Request) -> Response:
    site, following = site_of(request), local_path(request.query_params.get("next", ""))
    if request.method != "POST":
        return render(request, "sign_in", following=following)
    refuse_other_sites(request)
    form = await read_form(request, _LARGEST_FORM)
    if not same(str(form.get("token", "")).strip(), site.token):
        response = render(request, "sign_in", 401, following=following, refused=True)
        response.headers.update(CHALLENGE)
        return response
    response = RedirectResponse(following, 303)
    set_cookie(request, response, site.sessions.cookie, site.sessions.begin(time()), LIFETIME)
    return response


async def sign_out(request: Request) -> Response:
    site = site_of(request)
    await owners_form(request)
    if session := session_of(request):
        await site.change.run(lambda: site.sessions.end(session, time()))
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(site.sessions.cookie)
    return response
