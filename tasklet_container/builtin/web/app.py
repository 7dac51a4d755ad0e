"""The routes, and what applies to all of them."""

from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tasklet_container import BadToken, ContainerError

from . import actions, api, monitoring, pages, signing_in, triggers
from .access import SignInNeeded, admit_reader, is_known_host
from .refusals import as_refusal
from .rendering import render
from .sessions import HEADER
from .settings import Settings
from .site import Site

Endpoint = Callable[[Request], Awaitable[Response]]

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_RAW_HEADERS = [(name.lower().encode(), value.encode()) for name, value in _HEADERS.items()]
_PAGES: dict[str, Endpoint] = pages.PAGES | {"/metrics": monitoring.metrics}


def make_app(site: Site) -> Starlette:
    app = Starlette(
        routes=[
            Route("/healthz", monitoring.health),
            Route("/trigger", triggers.trigger, methods=["POST"]),
            Route("/trigger/{id:path}", triggers.trigger, methods=["POST"]),
            Route("/sign-in", signing_in.sign_in, methods=["GET", "POST"]),
            Route("/sign-out", signing_in.sign_out, methods=["POST"]),
            Route("/actions/{action}", actions.act, methods=["POST"]),
            *(Route(path, _for_readers(page)) for path, page in _PAGES.items()),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ],
        middleware=[Middleware(_Guard, site.settings)],
        exception_handlers={ContainerError: _refuse, HTTPException: _refuse, SignInNeeded: _ask_to_sign_in},
    )
    app.state.site = site
    return app


def _for_readers(page: Endpoint) -> Endpoint:
    async def guarded(request: Request) -> Response:
        await admit_reader(request)
        return await page(request)

    return guarded


def _is_from_a_person(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


async def _ask_to_sign_in(request: Request, _: Exception) -> Response:
    if HEADER in request.headers:
        return await _refuse(request, BadToken("Your session has ended. Sign in again."))
    if _is_from_a_person(request):
        return render(request, "shell")
    why = "Sign in, or send a token as the header Authorization: Bearer TOKEN"
    return _refuse_plainly(request, BadToken(why))


async def _refuse(request: Request, error: Exception) -> Response:
    if _is_from_a_person(request) and not _is_trigger(request):
        refusal = as_refusal(error)
        return render(request, "refusal", refusal.status_code, refusal=refusal)
    return _refuse_plainly(request, error)


def _is_trigger(request: Request) -> bool:
    return f"{request.scope['path']}/".startswith("/trigger/")


def _refuse_plainly(request: Request, error: Exception) -> Response:
    refusal = as_refusal(error)
    if _is_trigger(request):
        return triggers.refuse(request, refusal)
    return PlainTextResponse(f"{refusal.detail}\n", refusal.status_code, refusal.headers)


class _Guard:
    """Checks the Host of each request, and adds the security headers to each response."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._is_known_host = app, lru_cache(64)(partial(is_known_host, settings=settings))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, app = Request(scope, receive), self._app
        caching = b"no-cache" if scope["path"].startswith("/static/") else b"no-store"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_RAW_HEADERS, (b"cache-control", caching)]
            await send(message)

        host = request.headers.get("host", "")
        if scope["path"] != "/healthz" and not self._is_known_host(host):
            why = (
                f"This server does not answer to {host[:100]!r}. Add it to web.allowed_hosts in tasklets.yaml"
            )
            app = _refuse_plainly(request, HTTPException(400, why))
        elif scope["path"].startswith(api.PATH):  # The router's layers would cost it a fifth of its rate.
            app = await api.respond(request)
        await app(scope, receive, send_with_headers)
