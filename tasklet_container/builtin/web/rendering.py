"""From a template and its values to a response."""

import re
from pathlib import Path
from time import time
from typing import Any
from urllib.parse import quote, unquote

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from . import wording
from .access import session_of
from .site import site_of

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True, auto_reload=False,
    undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True,
)  # fmt: skip
_templates.filters.update(wording.FILTERS)
_templates.globals.update(link=wording.link, tasklet_link=wording.tasklet_link, clock=time)
_LONGEST_NOTICE = 300


def compile_templates() -> None:
    """Spares each page's first visitor the wait."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def is_refresh(request: Request) -> bool:
    """Whether a page that is already open asks for its present state."""
    return "x-refresh" in request.headers


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    sessions, session = site_of(request).sessions, session_of(request)
    notice = None if is_refresh(request) else request.cookies.get(sessions.notice_cookie)
    page = _templates.get_template(f"{template}.html").render(
        section=request.url.path.split("/")[1], query=request.query_params,
        csrf=sessions.csrf(session) if session else "", notice=notice and unquote(notice), **values,
    )  # fmt: skip
    response = HTMLResponse(page, status)
    if notice:
        response.delete_cookie(sessions.notice_cookie)
    return response


def redirect(request: Request, path: str, notice: str) -> Response:
    """The notice travels in a cookie, so that no link can put words on a page."""
    response = RedirectResponse(path, 303)
    set_cookie(
        request, response, site_of(request).sessions.notice_cookie, quote(notice[:_LONGEST_NOTICE]), 60
    )
    return response


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    response.set_cookie(
        name, value, seconds, httponly=True, samesite="strict", secure=request.url.scheme == "https"
    )


def local_path(path: str) -> str:
    """The path if a browser would stay on this site for it, else the overview's."""
    return path if re.fullmatch(r"/(?!/)[!-\[\]-~]*", path) else "/"
