"""Hosts as real processes, each with a socket, an output pipe and a journal."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from ...model import journal
from ...model import messages as m
from ...model.environment import CODE_VARIABLE
from ...model.home import Home
from ...model.jobs import Ending
from ...model.secrets import mask_text
from ..channel import Channel
from ..logbook import PluginLog
from ..tasks import Pulse, on_exit
from . import survivors
from .process import StartedProcess, kill_tree
from .usage import Usage
from .version import Version

_OUTPUT_KEPT = 64 * 1024
_decode = msgspec.msgpack.Decoder(m.FromHost).decode


class ProcessLauncher:
    takes_batches = True

    def __init__(self, home: Home, spare: StartedProcess | None) -> None:
        """`spare` is a host that has no plugin yet."""
        self._home, self._spare = home, spare

    def launch(
        self,
        version: Version,
        log: PluginLog,
        on_message: Callable[[m.FromHost], None],
        on_exit: Callable[[], None],
    ) -> "_Process":
        return _Process(self._home, self._process_for(version), version, log, on_message, on_exit)

    def _process_for(self, version: Version) -> StartedProcess:
        """The spare has no profile's environment, and has imported the container's own libraries."""
        if (spare := self._spare) and not (version.env or version.site):
            if spare.give_code(version.path):
                self._spare = None
                return spare
            self.discard_spare()
        return StartedProcess(self._home, version.label, version.env | {CODE_VARIABLE: version.path})

    def discard_spare(self) -> None:
        if self._spare:
            self._spare.discard()
            self._spare = None


class _Process:
    def __init__(
        self,
        home: Home,
        started: StartedProcess,
        version: Version,
        log: PluginLog,
        on_message: Callable[[m.FromHost], None],
        on_death: Callable[[], None],
    ) -> None:
        self._home, self._secrets, self._log = home, version.setup.secrets, log
        self._on_message, self._on_death = on_message, on_death
        self._popen, self._lifeline, self.pid = started.popen, started.lifeline, started.popen.pid
        self.output, self._has_printed, self._is_dead = "", Pulse(), False
        self.usage: Callable[[], dict[str, Any]] = Usage(self.pid).sample
        with started.journal as shared:
            self._journal = journal.Journal(shared.fileno())
        self._messages = Channel(started.socket, self._received, lambda: None)
        self._output = Channel(started.output, self._printed, lambda: None)
        survivors.record(home, self.pid)
        on_exit(self._popen).add_done_callback(lambda _: self._died())

    def send(self, message: m.ToHost) -> None:
        if not self._is_dead:
            self._messages.send(m.frame(message))

    def _received(self) -> None:
        for body in m.unframe(self._messages.received):
            try:
                message = _decode(body)
            except msgspec.DecodeError:
                self._messages.close()
                self._signal(signal.SIGABRT)
                return
            self._on_message(message)

    def _printed(self, last: bool = False) -> None:
        received = self._output.received
        end = len(received) if last or len(received) > _OUTPUT_KEPT else received.rfind(b"\n") + 1
        text = mask_text(received[:end].decode(errors="replace"), self._secrets)
        del received[:end]
        self.output = (self.output + text)[-_OUTPUT_KEPT:]
        self._log.rationed(logging.INFO, "", text)
        self._has_printed.fire()

    def running(self) -> list[journal.Entry]:
        return self._journal.running()

    def unsent_endings(self) -> Iterator[Ending]:
        return (ending for page in self._journal.pages() for ending in page.endings())

    def set_lease(self, ends_at: float) -> None:
        self._journal.lease_ends = ends_at

    async def dump_stacks(self) -> str:
        self.output = ""
        self._signal(m.DUMP_SIGNAL)
        if await self._has_printed.until(lambda: self.output or self._is_dead, 1):
            await asyncio.sleep(0.05)  # The rest of the dump follows within moments.
        return self.output

    def _signal(self, number: int) -> None:
        if not self._is_dead:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self, with_strays: bool) -> None:
        kill_tree(self.pid, with_strays)

    def _died(self) -> None:
        kill_tree(self.pid, with_strays=False)
        for channel in (self._messages, self._output):
            for _ in range(1000):
                if channel.closed or not channel.read():
                    break
            channel.close()
        self._is_dead = True
        self._printed(last=True)
        self._lifeline.close()
        survivors.forget(self._home, self.pid)
        self._on_death()
        # These refer back to this object, which would keep its code and journal until a full collection.
        del self._messages, self._output, self._on_message, self._on_death

    @property
    def cause_of_death(self) -> str:
        code = self._popen.returncode
        if code >= 0:
            return f"exited with code {code}"
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        return f"was killed by {name}"
