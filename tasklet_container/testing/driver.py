"""One life of a sandbox: the container's own node, moved from one due thing to the next in fake time."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextvars import Context
from math import inf
from typing import Any, TypeVar

import msgspec

from ..client.container import Container
from ..config.container import load_container_settings
from ..config.profile import load_profile_settings
from ..container.clock import Clock
from ..container.commands import table
from ..container.discovery.scan import Found
from ..container.node import Node
from ..container.plugins.profiles import Known, Reading
from ..model.encoding import decode, encode
from ..model.errors import Unavailable
from ..model.home import Home
from ..model.messages import Code
from ..model.signals import Cancelled
from ..store.database import Database
from ..store.writer import Writer
from .clock import FakeTime, NodeLoop
from .hosts import Hosts
from .runs import FakeTimeRun, output_in_logs
from .store import InlineConnections

T = TypeVar("T")
PROFILE = "default"
#: An idle actor is looked at this many times within its idle time, but at most once a second.
_LOOKS_PER_IDLE = 100


class _OneProfile:
    read_again_after: float | None = None

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def read(self, known: Mapping[str, Known]) -> dict[str, Reading]:
        return {PROFILE: self._reading}

    def watch(self, on_change: Callable[[], None]) -> None:
        pass


class Driver:
    """To the commands, it is the client that asks."""

    user: str | None = "test"

    def __init__(
        self, home: Home, code: Code, db: Database, time: FakeTime, client: Callable[[FakeTimeRun], Container]
    ) -> None:
        settings = load_container_settings(home)
        profile = load_profile_settings(home, PROFILE, settings.limits.settings)
        source = _OneProfile(
            Reading(profile, Found({code.plugin.name: code.plugin}, extensions=code.extensions))
        )
        self._time, self._loop = time, NodeLoop(time)
        self.hosts = Hosts(code, time, self._loop, client)
        self.on_hang_up: dict[object, Callable[[], object]] = {}
        #: Held while the node moves. A run's own threads may make requests at the same time.
        self._moving = threading.RLock()
        self._is_driving = False
        self._asked: dict[asyncio.Task[Any], Future[Any]] = {}
        self._faults: list[BaseException] = []
        self._loop.set_exception_handler(
            lambda _, it: self._faults.append(it.get("exception") or Exception(it))
        )
        connections = InlineConnections(Writer(db, time.wall, settings.limits.queued))
        clock = Clock(time.wall, time.monotonic)
        self.node = self.on_loop(lambda: Node(home, settings, clock, connections, self.hosts, source))

    def on_loop(self, work: Callable[[], T]) -> T:
        async def do() -> T:
            return work()

        result: T = self._begin(do).result()
        return result

    def _begin(self, work: Callable[[], Any]) -> asyncio.Task[Any]:
        with self._moving:
            task = self._loop.create_task(work(), context=Context())
            self._settle()
            return task

    def _settle(self) -> None:
        with self._moving:
            self._loop.settle()
        if self._faults:
            raise self._faults.pop()

    def read(self, work: Callable[[Database], T]) -> Awaitable[T]:
        return self.node.parts.store.read(work)

    def send(self, method: str, parameters: dict[str, Any]) -> Future[Any]:
        """The future is done at once, unless the answer needs a run to move or time to pass."""
        raw = msgspec.Raw(encode(parameters, "the request"))

        async def perform() -> Any:
            try:
                if not table.look_up(method).in_sandbox:
                    raise Unavailable(f"A sandbox does not serve {method!r}; test that on a real container")
                answer = await table.perform(self.node, self, method, raw)
            except (Exception, Cancelled) as error:
                return None, error
            return decode(msgspec.json.encode(answer)), None

        task, future = self._begin(perform), Future[Any]()
        future.add_done_callback(lambda _: self._withdraw(task))
        self._asked[task] = future
        self._answer(task)
        return future

    def _withdraw(self, task: asyncio.Task[Any]) -> None:
        with self._moving:
            if self._asked.pop(task, None) and not self._loop.is_closed():
                task.cancel()

    def _answer(self, task: asyncio.Task[Any]) -> bool:
        """Called off the node's loop, because the future's callbacks may make requests."""
        if not task.done() or (future := self._asked.pop(task, None)) is None:
            return False
        answer, error = task.result()
        future.set_exception(error) if error else future.set_result(answer)
        return True

    def run_until(self, condition: Callable[[], object] = lambda: False, seconds: float = 0) -> bool:
        """Do all that is due now, then let up to `seconds` pass until the condition holds."""
        time, end = self._time, round(self._time.monotonic() + seconds, 6)
        if self._is_driving:  # A job's callback is making a request.
            return bool(condition())
        self._is_driving = True
        try:
            with output_in_logs():
                while True:
                    self._settle()
                    if any(map(self._answer, list(self._asked))) or self.hosts.step():
                        continue
                    if time.next_timer > time.monotonic() and (condition() or time.monotonic() >= end):
                        return bool(condition())
                    self._pass_time(min(time.next_timer, end))
        finally:
            self._is_driving = False

    def _pass_time(self, until: float) -> None:
        """A container sweeps its actors each second, which would make a fake week slow."""
        idle = self.node.actors.shortest_idle
        sweep_at = inf if idle is None else self._time.monotonic() + max(idle / _LOOKS_PER_IDLE, 1)
        self._time.run_to(min(until, sweep_at))
        if idle is not None:
            self._loop.call_soon(self.node.actors.sweep)

    def close(self) -> None:
        """Whatever the node has not yet stored is lost, as after `kill -9`."""
        with output_in_logs():
            self.hosts.close()
        self.node.parts.store.ask_for_round = lambda: None  # type: ignore[method-assign]
        while tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.settle()
        self._loop.close()
        self._asked.clear()
