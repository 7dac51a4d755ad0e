"""Long waits on behalf of a caller."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import Request

from tasklet_container import Unavailable

from .site import site_of

T = TypeVar("T")


async def outwait(request: Request, answer: Awaitable[T]) -> T:
    """The wait also ends when the caller hangs up, or the service stops. The body must have been read."""
    answering = asyncio.ensure_future(answer)
    hang_up, closing = map(asyncio.ensure_future, (request.receive(), site_of(request).closing.wait()))
    try:
        await asyncio.wait((answering, hang_up, closing), return_when=asyncio.FIRST_COMPLETED)
        if not answering.done():
            raise Unavailable("the web plugin is stopping")
        return answering.result()
    finally:
        for wait in (answering, hang_up, closing):
            wait.cancel()
