"""What every request shares."""

import asyncio
from collections.abc import Callable, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from starlette.requests import Request

from tasklet_container import Container

from .sessions import Sessions
from .settings import Settings

T = TypeVar("T")


class Gateway:
    """Requests to the container, on threads that no other gateway can use up."""

    def __init__(self, container: Container, name: str, threads: int) -> None:
        self._container = container
        self._threads = ThreadPoolExecutor(threads, name)

    async def __call__(self, method: str, /, **parameters: Any) -> Any:
        return await self.run(lambda: self._container.request(method, **parameters))

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._threads.submit(work))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class Site:
    def __init__(
        self, container: Container, settings: Settings, token: str, values: MutableMapping[str, Any]
    ) -> None:
        self.container, self.settings, self.token = container, settings, token
        self.sessions = Sessions(token, values)
        self.read = Gateway(container, "web pages", 8)
        self.change = Gateway(container, "web actions", 8)
        self.triggers = Gateway(container, "web triggers", 16)
        self.health = Gateway(container, "web health", 1)
        #: `limits.size`, which holds for as long as the container runs.
        self.size_limit: int = container.request("limits")["size"]
        self.closing = asyncio.Event()

    def close(self) -> None:
        for gateway in (self.read, self.change, self.triggers, self.health):
            gateway.close()


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def asker(request: Request, door: str) -> str:
    """For a job's record of who asked. Behind a proxy the address is a header's, and so may be any text."""
    address = request.client.host if request.client else ""
    return f"{door} from {address[:60]}" if address and address.isprintable() else door
