"""What every request shares."""

import asyncio
from collections.abc import Callable, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from msgspec import json, structs
from starlette.requests import Request

from tasklet_container import BadToken, Container

from ...client.endpoint import Endpoint
from ...model.home import Home
from .callers import Caller, current_caller
from .relay import Relay
from .sessions import Sessions
from .settings import Settings

T = TypeVar("T")


class Gateway:
    """Requests to the container as the current caller, on threads that no other gateway can use up."""

    def __init__(self, container: Container, name: str, threads: int) -> None:
        self._container = container
        self._threads = ThreadPoolExecutor(threads, name)

    async def __call__(self, method: str, /, **parameters: Any) -> Any:
        parameters["as_token"] = current_caller.get().token_hash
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
        self.triggers = Gateway(container, "web triggers", 16)
        self.relay = Relay(Endpoint(Home.find().root, patience=60))
        #: The holders of tokens that were in force when last asked about, by hash.
        self.known_callers: dict[str, Caller] = {}
        self._methods: dict[str, Any] = {}
        #: `limits.size`, which holds for as long as the container runs.
        self.size_limit: int = container.request("limits")["size"]
        self.closing = asyncio.Event()

    async def identify(self, token_hash: str) -> Caller:
        try:
            answer = await self.relay.ask("whoami", {"as_token": token_hash})
        except BadToken:
            self.known_callers.pop(token_hash, None)
            raise
        caller = structs.replace(json.decode(answer, type=Caller), token_hash=token_hash)
        self.known_callers[token_hash] = caller
        return caller

    async def methods(self) -> dict[str, Any]:
        """The container's command table, which holds for as long as the container runs."""
        self._methods = self._methods or json.decode(await self.relay.ask("commands", {}))
        return self._methods

    def close(self) -> None:
        self.relay.close()
        for gateway in (self.read, self.triggers):
            gateway.close()


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def asker(request: Request, door: str) -> str:
    """For a job's record of who asked. Behind a proxy the address is a header's, and so may be any text."""
    address = request.client.host if request.client else ""
    return f"{door} from {address[:60]}" if address and address.isprintable() else door
