"""The container's side of one host process."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal, Protocol

import msgspec

from ...model import journal
from ...model import messages as m
from ...model.errors import LoadError
from ...model.jobs import ClaimedRun, Ending, Outcome
from ...model.secrets import mask_text
from ...model.tasklets import Tasklet
from ..channel import Channel
from ..dispatch.takers import Pool, Taker
from ..logbook import PluginLog
from ..tasks import Pulse, on_exit, settle
from .process import HostProcess, kill_tree

if TYPE_CHECKING:
    from .version import Version

Role = Literal["main", "alone", "actor"]
_STDERR_KEPT = 64 * 1024
_decode = msgspec.msgpack.Decoder(m.FromHost).decode


class Listener(Protocol):
    def on_news(self, host: Host, news: m.News) -> None: ...
    def on_stopping(self, host: Host, answer: m.Stopping) -> None: ...
    def on_exit(self, host: Host) -> None: ...


class Turn(msgspec.Struct, eq=False):
    """One hand-over: a thread's worth of jobs, and the pool slot that it holds."""

    pool: Pool | None
    pinned: bool = False
    alone: bool = False
    #: While its run waits for other jobs, the slot is given up.
    waits: list[asyncio.Future[Any]] = []
    ended: asyncio.Future[Ending] | None = None


class Halt:
    """A run that has been told to stop."""

    def __init__(self, outcome: Outcome, reason: str) -> None:
        self.outcome, self.reason = outcome, reason
        self.stack: str | None = None
        self.force_at: float | None = None
        self.answer_by: float | None = None
        self.abandon_at: float | None = None
        self.blocks_loop = self.abandoned = False


class Host:
    def __init__(
        self,
        process: HostProcess,
        version: Version,
        role: Role,
        actor: str | None,
        log: PluginLog,
        listener: Listener,
    ) -> None:
        loop = asyncio.get_running_loop()
        self.version, self.role, self.actor, self.log, self._listener = version, role, actor, log, listener
        self.state: Literal["importing", "starting", "serving", "draining", "stopping", "gone"] = "importing"
        self.started = monotonic()
        self.loaded: asyncio.Future[list[Tasklet] | LoadError] = loop.create_future()
        self.exited: asyncio.Future[None] = loop.create_future()
        self.changed = Pulse()
        self.turns: dict[int, Turn] = {}
        #: Every job handed over and not yet reported, started or not.
        self.runs: dict[int, tuple[ClaimedRun, Taker, Turn]] = {}
        self.halts: dict[int, Halt] = {}
        self.beats: dict[int, m.Beat] = {}
        #: Runs that have been reported as slow, with why; that is empty while one is moving again.
        self.flagged: dict[int, str] = {}
        #: Why the container killed it, which tells a kill from a crash.
        self.killed_for: str | None = None
        #: When its runs are interrupted, once it is draining.
        self.drain_by: float | None = None
        self.retiring: asyncio.Task[None] | None = None
        self.retired_for = ""
        self.has_worked = False
        #: Its own version's tasklets, once it has started.
        self.takers: dict[str, Taker] = {}
        self.stderr = ""
        self._stack_requests: deque[asyncio.Future[list[dict[str, Any]]]] = deque()
        self._process, self._lifeline, self.pid = process.popen, process.lifeline, process.popen.pid
        with process.journal as shared:
            self.journal = journal.Journal(shared.fileno())
        self._channel = Channel(process.socket, self._received, lambda: None)
        self._output = Channel(process.output, self._printed, lambda: None)
        on_exit(self._process).add_done_callback(lambda _: self._died())
        self.send(msgspec.structs.replace(version.setup, actor=actor))

    def send(self, message: m.Message) -> None:
        if not self.exited.done():
            self._channel.send(m.frame(message))

    def _received(self) -> None:
        for body in m.unframe(self._channel.received):
            try:
                message = _decode(body)
            except msgspec.DecodeError:
                self._channel.close()
                return self.signal(signal.SIGABRT)
            match message:
                case m.News():
                    self._listener.on_news(self, message)
                case m.Stopping():
                    self._listener.on_stopping(self, message)
                case m.Loaded():
                    settle(self.loaded, message.tasklets)
                case m.LoadFailed():
                    settle(self.loaded, self.version.error(message.cause, message.file, message.line))
                case m.Stacks():
                    settle(self._stack_requests.popleft(), message.threads)
        return None

    def _printed(self, last: bool = False) -> None:
        received = self._output.received
        end = len(received) if last or len(received) > _STDERR_KEPT else received.rfind(b"\n") + 1
        text = mask_text(received[:end].decode(errors="replace"), self.version.setup.secrets)
        del received[:end]
        self.stderr = (self.stderr + text)[-_STDERR_KEPT:]
        self.log.rationed(logging.INFO, "", text)
        self.changed.fire()

    def stacks(self) -> asyncio.Future[list[dict[str, Any]]]:
        self._stack_requests.append(future := asyncio.get_running_loop().create_future())
        self.send(m.ShowStacks())
        return future

    async def dump(self) -> str:
        """Every thread's stack, from a host that may not be able to answer."""
        self.stderr = ""
        self.signal(m.DUMP_SIGNAL)
        if await self.changed.until(lambda: self.stderr or self.exited.done(), 1):
            await asyncio.sleep(0.05)  # The rest of the dump follows within moments.
        return self.stderr

    def signal(self, number: int) -> None:
        if not self.exited.done():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self, why: str) -> None:
        """End it with its process tree. Runs that were not being stopped are interrupted."""
        if not self.exited.done():
            self.killed_for = self.killed_for or why
            kill_tree(self.pid, with_strays=bool(self.runs))

    def _died(self) -> None:
        kill_tree(self.pid, with_strays=False)
        for channel in (self._channel, self._output):
            for _ in range(1000):
                if channel.closed or not channel.read():
                    break
            channel.close()
        self._printed(last=True)
        self._lifeline.close()
        self.state = "gone"
        self.exited.set_result(None)
        settle(self.loaded, self.version.error(f"its host {self.cause_of_death} while importing it"))
        self._listener.on_exit(self)
        # The channels refer back to the host, which would keep its code and journal until a full collection.
        del self._channel, self._output
        self.changed.fire()

    @property
    def age(self) -> float:
        return monotonic() - self.started

    @property
    def cause_of_death(self) -> str:
        code = self._process.returncode
        if code >= 0:
            return f"exited with code {code}"
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        return f"was killed by {name}"

    @property
    def has_waiting_run(self) -> bool:
        return any(turn.waits for turn in list(self.turns.values()))

    def running(self) -> list[journal.Entry]:
        """The runs that have begun. A thread's page may still name a job that has come back to another."""
        return [e for e in self.journal.running() if e.job in self.runs and e.hand_over in self.turns]

    def live_runs(self) -> list[int]:
        """Those that are worth waiting for."""
        return [job for job in self.runs if not (job in self.halts and self.halts[job].abandoned)]
