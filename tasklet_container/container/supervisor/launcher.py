"""Hosts as real processes, each with a socket, an output pipe, a journal and a lifeline."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import FileIO

import msgspec

from ...model import messages as m
from ...model.home import Home
from ...model.jobs import ClaimedRun
from ...model.journal import Journal
from ...model.replies import ProcessUsage
from ...model.secrets import mask_text
from ...system.files import shared_file
from ...system.marks import run_mark
from ..channel import Channel
from ..logbook import PluginLog
from ..tasks import Pulse, on_a_thread
from . import survivors
from .fork_servers import ForkServers
from .process import ServerProcess, kill_tree, pipe_files
from .usage import Usage, busy_threads
from .version import Version

_OUTPUT_KEPT = 64 * 1024
_decode = msgspec.msgpack.Decoder(m.FromHost).decode


class ProcessLauncher:
    takes_batches = True

    def __init__(self, home: Home, first: ServerProcess | None) -> None:
        self._home, self._servers = home, ForkServers(home, first)

    def launch(
        self,
        version: Version,
        log: PluginLog,
        on_message: Callable[[m.FromHost], None],
        on_exit: Callable[[], None],
        lease_ends: float,
    ) -> "_Process":
        ours, theirs = (FileIO(each.detach(), "r+") for each in socket.socketpair())
        (output, their_output), (their_lifeline, lifeline) = pipe_files(), pipe_files()
        journal = shared_file("journal")
        process = _Process(self._home, version, log, Journal(journal.fileno()), on_message, on_exit)
        # The fork server looks right after the fork, and never again at a host that has no lease then.
        process.journal.lease_ends = lease_ends
        request = m.ForkHost(version.label, os.fsencode(version.path))
        self._servers.fork(version.env, request, [theirs, journal, their_output, their_lifeline], process)
        process.connect(ours, output, lifeline)
        return process


class _Process:
    def __init__(
        self,
        home: Home,
        version: Version,
        log: PluginLog,
        journal: Journal,
        on_message: Callable[[m.FromHost], None],
        on_death: Callable[[], None],
    ) -> None:
        self._home, self._secrets, self._log, self.journal = home, version.setup.secrets, log, journal
        self._on_message, self._on_death = on_message, on_death
        self._loop = asyncio.get_running_loop()
        #: Zero until the fork server has answered.
        self.pid = 0
        self.output = self.cause_of_death = ""
        self._has_printed, self._usage, self._unsent = Pulse(), Usage(0), list[m.ToHost]()

    def connect(self, messages: FileIO, output: FileIO, lifeline: FileIO) -> None:
        self._messages = Channel(messages, self._received, lambda: None)
        self._output = Channel(output, self._printed, lambda: None)
        self._lifeline = lifeline

    def born(self, pid: int) -> None:
        self.pid, self._usage = pid, Usage(pid)
        survivors.record(self._home, pid)

    def died(self, cause: str) -> None:
        self.kill(with_strays=False)
        self._messages.read_to_end()
        self._output.read_to_end()
        self.cause_of_death = cause
        self._printed(last=True)
        self._on_death()
        survivors.forget(self._home, self.pid)
        # These refer back to this object, which would keep its code and journal until a full collection.
        del self._on_message, self._on_death

    def kill(self, with_strays: bool) -> None:
        if self.pid and not self.cause_of_death:
            kill_tree(self.pid, with_strays)
        self._lifeline.close()  # This also ends one that has yet to be forked.

    def send(self, message: m.ToHost) -> None:
        """All that a round gives to this host goes in one frame."""
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append(message)

    def _flush(self) -> None:
        messages, self._unsent = self._unsent, []
        if not self.cause_of_death:
            self._messages.send(m.frame(messages))

    def send_from_thread(self, message: m.StepsSaved) -> bool:
        return self._messages.send_from_thread(m.frame([message]))

    def read_messages(self) -> None:
        self._messages.read_all()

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

    async def dump_stacks(self) -> str:
        self.output = ""
        self._signal(m.DUMP_SIGNAL)
        if await self._has_printed.until(lambda: self.output or self.cause_of_death, 1):
            await asyncio.sleep(0.05)  # The rest of the dump follows within moments.
        return self.output

    def _signal(self, number: int) -> None:
        if self.pid and not self.cause_of_death:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    async def end_processes(self, runs: Iterable[ClaimedRun], grace: float, number: int) -> None:
        marks = [run_mark(self._home.root, run.job, run.claim) for run in runs]

        def end() -> None:
            from ...system.processes import ProcessTree

            ProcessTree(marks).end(grace, number)

        await on_a_thread(end)

    async def busy_threads(self) -> set[int]:
        return await on_a_thread(lambda: busy_threads(self.pid))

    def usage(self) -> ProcessUsage:
        return self._usage.sample()
