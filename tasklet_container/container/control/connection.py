"""One client's connection: requests in, replies out, and no way to hurt another client."""

import asyncio
import logging
import socket
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from ...model.errors import ContainerError, InvalidInput
from ...model.signals import Cancelled
from ...model.text import format_size
from ..channel import Channel
from ..commands import table
from ..commands.call import Served
from ..tasks import Alarm

#: A message may hold this many times `limits.size`, so that a batch can carry large items.
MESSAGE_FACTOR = 16
LONGEST_GREETING = 4096
#: Past either, the client's further requests are left unread until it has caught up.
MOST_IN_FLIGHT, MOST_UNSENT = 10_000, 1 << 20
_STEP = 64
#: How often a client that is not being read is checked for having gone away.
_CHECK_EVERY = 1.0
PARSE_ERROR, INVALID_REQUEST = -32700, -32600
_log = logging.getLogger("container")
_encode = msgspec.json.Encoder().encode


class _Request(Struct):
    method: str
    params: Raw = Raw(b"{}")
    id: int | str | UnsetType | None = UNSET


_decode = msgspec.json.Decoder(_Request).decode


class Connection:
    def __init__(
        self, node: Served, peer: socket.socket, user: str | None, token: str, on_close: Callable[[Any], None]
    ) -> None:
        self._node, self._token, self._on_close = node, token, on_close
        #: None until it has shown the token.
        self.user = user
        #: Called if the client goes away while the container is running.
        self.on_hang_up: dict[object, Callable[[], object]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._reading = asyncio.Semaphore(2)
        self._drained = asyncio.Event()
        self._searched = 0
        self._paused = self._ended = self._discarding = False
        self._check = Alarm(self._close_if_gone)
        self._channel = Channel(peer, self._take_requests, self._end_of_input)
        self._channel.on_drained = self._caught_up

    def _take_requests(self) -> None:
        if self._channel.closed:
            return None
        received, most = self._channel.received, self._node.parts.settings.limits.size * MESSAGE_FACTOR
        for _ in range(_STEP):
            end = received.find(b"\n", self._searched)
            self._searched = len(received) if end < 0 else 0
            if (len(received) if end < 0 else end) > (
                most if self.user else LONGEST_GREETING
            ) or self._discarding:
                self._discard(end, most)
            elif end >= 0:
                line = received[:end]
                del received[: end + 1]
                if line and not line.isspace():
                    self._serve(line)
            if end < 0 or not received or self._channel.closed:
                if not self._is_behind():
                    return self._pause(False)
                break
            if self._is_behind():
                break
        self._pause(True)
        if self._is_behind():
            self._check.set(_CHECK_EVERY)
        else:  # Other clients get their turn first.
            asyncio.get_running_loop().call_soon(self._take_requests)
        return None

    def _close_if_gone(self) -> None:
        if self._channel.peer_is_gone():
            self.close()
        elif self._paused or self._ended:
            self._check.set(_CHECK_EVERY)

    def _is_behind(self) -> bool:
        return len(self._tasks) >= MOST_IN_FLIGHT or len(self._channel.unsent) > MOST_UNSENT

    def _pause(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            self._channel.pause() if paused else self._channel.resume()

    def _caught_up(self) -> None:
        self._drained.set()
        if self._paused and not self._is_behind():
            self._take_requests()
        elif self._ended and not self._tasks and not self._channel.unsent:
            self.close()

    def _discard(self, end: int, most: int) -> None:
        if not self.user:
            return self.close()
        if not self._discarding:
            refusal = f"The message is over {format_size(most)}, which is {MESSAGE_FACTOR} times limits.size"
            self._refuse(None, InvalidInput(refusal), INVALID_REQUEST)
        del self._channel.received[: end + 1 or None]
        self._discarding, self._searched = end < 0, 0
        return None

    def _serve(self, line: bytearray) -> None:
        try:
            request = _decode(line)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            code = INVALID_REQUEST if isinstance(error, msgspec.ValidationError) else PARSE_ERROR
            self._refuse(None, InvalidInput(f"Not a JSON-RPC request: {error}"), code)
            return None if self.user else self.close()
        if request.method == "login" or not self.user:
            return self._login(request)
        task = asyncio.get_running_loop().create_task(self._answer(request))
        self._tasks.add(task)
        return None

    def _login(self, request: _Request) -> None:
        from hmac import compare_digest

        try:
            given = msgspec.json.decode(request.params, type=dict[str, str]).get("token", "")
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            given = ""
        if request.method == "login" and compare_digest(given.encode(), self._token.encode()):
            self.user = self.user or "token"
            self._send(request.id, "result", True)
        else:
            self._refuse(request.id, InvalidInput("Call login with the token in .tasklets/token first"))
            self.close()

    async def _answer(self, request: _Request) -> None:
        try:
            result = await table.perform(self._node, self, request.method, request.params)
            if self._channel.unsent:
                await self._until_read()
            self._send(request.id, "result", result)
        except (ContainerError, Cancelled) as error:
            self._refuse(request.id, error)
        except Exception as error:
            _log.exception("Internal error in %s", request.method)
            self._refuse(
                request.id, ContainerError(f"Internal error: {error!r}; see .tasklets/container.log")
            )
        finally:
            self._tasks.discard(asyncio.current_task())
            if self._paused or self._ended:
                self._caught_up()

    async def read(self, work: Callable[[Any], Any]) -> Any:
        """A client gets few reads at a time, and none while it leaves replies unread."""
        async with self._reading:
            await self._until_read()
            return await self._node.parts.store.read(work)

    async def _until_read(self) -> None:
        while len(self._channel.unsent) > MOST_UNSENT:
            self._drained.clear()
            await self._drained.wait()

    def _refuse(self, request: object, error: BaseException, code: int | None = None) -> None:
        kind = next(
            kind for kind in type(error).__mro__ if kind.__module__.startswith("tasklet_container.model")
        )
        message = str(error).encode(errors="replace").decode()
        code = code or getattr(error, "rpc_code", None) or getattr(error, "code", 8)
        self._send(request, "error", {"code": code, "message": message, "data": {"kind": kind.__name__}})

    def _send(self, request: object, key: str, value: object) -> None:
        if request is not UNSET:
            self._channel.send(_encode({"jsonrpc": "2.0", "id": request, key: value}) + b"\n")

    def _end_of_input(self) -> None:
        """A client that has only stopped sending, as `nc` does, still gets its replies."""
        if self._channel.peer_is_gone():
            return self.close()
        self._ended = True
        self._check.set(_CHECK_EVERY)
        if self._channel.received:
            self._channel.received += b"\n"
            self._take_requests()
        return self._caught_up()

    def close(self) -> None:
        if not self._channel.closed:
            self._channel.close()
            self._check.set(None)
            self._on_close(self)
            for task in self._tasks:
                task.cancel()
            for callback in self.on_hang_up.values() if not self._node.parts.is_stopping else ():
                callback()
