"""A coroutine that waits, as one does for a web service."""

import asyncio

from tasklet_container import tasklet


@tasklet
async def wait(n: int) -> int:
    await asyncio.sleep(0.05)
    return n
