"""From a template and its values to a response."""

import re
from functools import partial
from pathlib import Path
from time import time
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from ...model.schedule_options import SCHEDULE_OPTIONS
from ...model.text import harmless
from . import timeline, wording
from .callers import current_caller

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True, auto_reload=False,
    undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True,
)  # fmt: skip
_templates.filters.update(wording.FILTERS, stretches=timeline.stretches)
_templates.globals.update(link=wording.link, tasklet_link=wording.tasklet_link, clock=time)
_templates.globals.update(
    person=partial(current_caller.get, None), FATES=timeline.FATES, SCHEDULE_OPTIONS=SCHEDULE_OPTIONS
)


def compile_templates() -> None:
    """Spares each page's first visitor the wait."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def is_refresh(request: Request) -> bool:
    """Whether a page that is already open asks for its present state."""
    return "x-refresh" in request.headers


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    page = _templates.get_template(f"{template}.html").render(
        section=request.url.path.split("/")[1], query=request.query_params, **values
    )
    # One pass over the whole page, so that no text of a user's can be forgotten.
    return HTMLResponse(harmless(page), status)


def local_path(path: str) -> str:
    """The path if a browser would stay on this site for it, else the overview's."""
    return path if re.fullmatch(r"/(?!/)[!-\[\]-~]*", path) else "/"
