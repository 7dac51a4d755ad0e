"""Bodies, forms and numbers from a request, within limits."""

import asyncio
import re
from urllib.parse import parse_qsl

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from tasklet_container import InvalidInput

from ...model.text import format_size

ARRIVES_WITHIN = 60
LARGEST_FORM = 1 << 20
_MOST_FIELDS = 2000


async def read_body(request: Request, most: int, setting: str | None = None) -> bytes:
    too_large = HTTPException(
        413, f"The body is over the limit of {format_size(most)}" + (f" ({setting})" if setting else "")
    )
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(ARRIVES_WITHIN):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The body did not arrive whole within {ARRIVES_WITHIN} s") from None
    return bytes(body)


async def read_form(request: Request, most: int = LARGEST_FORM) -> FormData:
    body = await read_body(request, most)
    try:
        return FormData([*parse_qsl(body.decode(), True, errors="strict", max_num_fields=_MOST_FIELDS)])
    except ValueError as error:
        raise InvalidInput(f"The form cannot be read: {error}") from None


def whole_number(text: str, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise InvalidInput(f"{what} must be a whole number, got {text[:60]!r}")
    return int(text)


def query_number(request: Request, name: str) -> int | None:
    return whole_number(text, name) if (text := request.query_params.get(name)) else None
