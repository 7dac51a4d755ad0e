"""One client's connection: requests in, replies out, and no way to hurt another client."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from ...model.errors import BadToken, ContainerError, InvalidInput, public_kind
from ...model.signals import Cancelled
from ...model.text import format_size
from ...model.tokens import hash_of
from ...store.database import StoreError
from ..channel import Channel
from ..commands import permissions, table
from ..commands.call import Served
from ..tasks import Alarm

#: A message may hold this many times `limits.size`, so that a batch can carry large items.
MESSAGE_FACTOR = 16
#: What a client may send before it has signed in, and how many seconds it has for that.
LONGEST_GREETING, SIGNS_IN_WITHIN = 4096, 10.0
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


#: Makes the channel, given what to call on data and at the end of input.
OpenChannel = Callable[[Callable[[], None], Callable[[], None]], Channel]


class Connection:
    def __init__(
        self,
        node: Served,
        open_channel: OpenChannel,
        user: str | None,
        owners_token: str | None,
        on_change: Callable[["Connection"], None],
    ) -> None:
        """`owners_token` is None where it does not count. `on_change` hears of a sign-in and a close."""
        self._node, self._owners_token, self._on_change = node, owners_token, on_change
        #: None until it has shown a token.
        self.user = user
        #: None for the owner.
        self.token_hash: str | None = None
        #: Called if the client goes away while the container is running.
        self.on_hang_up: dict[object, Callable[[], object]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._reading = asyncio.Semaphore(2)
        self._drained = asyncio.Event()
        self._searched = 0
        self._paused = self._ended = self._discarding = self._is_signing_in = False
        self._check = Alarm(self._close_if_gone)
        self._channel = open_channel(self._take_requests, self._end_of_input)
        self._channel.on_drained = self._caught_up
        self._cut_off = Alarm(self.close)
        self._cut_off.set(None if user else SIGNS_IN_WITHIN)

    @property
    def is_closed(self) -> bool:
        return self._channel.closed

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
        return (
            self._is_signing_in
            or len(self._tasks) >= MOST_IN_FLIGHT
            or len(self._channel.unsent) > MOST_UNSENT
        )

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
        # Nothing more is read during a sign-in, as what follows it depends on how it ends.
        self._is_signing_in = request.method == "login" or not self.user
        self._tasks.add(asyncio.get_running_loop().create_task(self._answer(request, self._is_signing_in)))
        return None

    async def _sign_in(self, request: _Request) -> bool:
        from hmac import compare_digest

        try:
            given = msgspec.json.decode(request.params, type=dict[str, str]).get("token", "")
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            given = ""
        if request.method != "login" or not given:
            raise BadToken("Call login with a token first")
        if self._owners_token and compare_digest(given.encode(), self._owners_token.encode()):
            self.user, self.token_hash = self.user or "token", None
        else:
            self.user = (await permissions.find_token(self._node, hash_of(given))).label
            self.token_hash = hash_of(given)
        self._is_signing_in = False
        self._cut_off.set(None)
        self._on_change(self)
        return True

    async def _answer(self, request: _Request, is_sign_in: bool) -> None:
        try:
            if is_sign_in:
                result = await self._sign_in(request)
            else:
                result = await table.perform(
                    self._node, self, request.method, request.params, self.token_hash
                )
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
            if is_sign_in and self._is_signing_in:  # It has failed.
                self.close()
            elif self._paused or self._ended:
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
        message = str(error).encode(errors="replace").decode()
        code = code or getattr(error, "rpc_code", None) or getattr(error, "code", 8)
        data: dict[str, object] = {"kind": public_kind(error)}
        if isinstance(error, StoreError) and self._node.parts.store.is_shared:
            data["try_another_node"] = True
        self._send(request, "error", {"code": code, "message": message, "data": data})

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
            self._cut_off.set(None)
            self._on_change(self)
            for task in self._tasks:
                task.cancel()
            for callback in self.on_hang_up.values() if not self._node.parts.is_stopping else ():
                callback()
