"""The end of a command's `timeout`, for commands that look at the store again and again until then."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from ...store.database import Database, StoreAway
from .call import Call

T = TypeVar("T")
_READ_AGAIN_AFTER = 0.2


class Deadline:
    def __init__(self, call: Call, timeout: float | None) -> None:
        self._call, self._now = call, call.parts.clock.monotonic
        self._end = None if timeout is None else self._now() + timeout

    @property
    def left(self) -> float | None:
        """None where there is no timeout."""
        return None if self._end is None else max(self._end - self._now(), 0)

    @property
    def has_passed(self) -> bool:
        return self.left == 0

    async def read(self, work: Callable[[Database], T]) -> T:
        """As `Call.read`, but it outlasts a restart of the database, unless the time is up first."""
        while True:
            try:
                return await self._call.read(work)
            except StoreAway:
                if self.has_passed:
                    raise
                await asyncio.sleep(_READ_AGAIN_AFTER)
