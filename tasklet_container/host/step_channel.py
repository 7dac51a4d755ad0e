"""Steps on their way to the store. They travel on the host's own channel, and so share rounds and syncs."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from itertools import count
from typing import TYPE_CHECKING

from ..model import messages as m
from ..model.errors import ClaimLost
from ..model.flows import Step, StepWrite

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

#: A thread that waits for the store looks up this often, or a forced stop could not reach it.
_LOOK_UP_EVERY = 0.5


class StepChannel:
    def __init__(self, send: Callable[[m.FromHost], None]) -> None:
        self._send, self._tickets = send, count(1)
        self._unanswered: dict[int, Saving] = {}
        #: Steps that have begun, by job and position. Most end before it is time to report them.
        self._running: dict[tuple[int, int], StepWrite] = {}
        #: What each event loop's tasks have saved in its current turn.
        self._unsent: dict[AbstractEventLoop, list[StepWrite]] = {}

    def save(self, job: int, claim: int, steps: list[Step]) -> Saving | None:
        if steps[0].state == "running":
            self._running[job, steps[0].position] = StepWrite(job, claim, steps)
            return None
        self._running.pop((job, steps[0].position), None)
        ticket = next(self._tickets)
        saving = self._unanswered[ticket] = Saving(self, StepWrite(job, claim, steps, ticket))
        return saving

    def report_running(self) -> None:
        if writes := [write for key in list(self._running) if (write := self._running.pop(key, None))]:
            self.send(writes)

    def send(self, writes: list[StepWrite]) -> None:
        self._send(m.SaveSteps(writes))

    def send_soon(self, write: StepWrite, loop: AbstractEventLoop) -> None:
        if loop not in self._unsent:
            self._unsent[loop] = []
            loop.call_soon(lambda: self.send(self._unsent.pop(loop)), context=Context())
        self._unsent[loop].append(write)

    def hear(self, answer: m.StepsSaved) -> None:
        futures: dict[AbstractEventLoop, list[Future[None]]] = {}
        for ticket in answer.refused:
            self._unanswered[ticket].is_refused = True
        for saving in map(self._unanswered.pop, answer.tickets):
            if saving.future:
                futures.setdefault(saving.future.get_loop(), []).append(saving.future)
            else:
                saving.answered.release()
        for loop, waiting in futures.items():
            with suppress(RuntimeError):  # A loop of the flow's own may have been closed.
                loop.call_soon_threadsafe(_settle, waiting)


def _settle(futures: list[Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


class Saving:
    """One write. A thread blocks on it, or a task awaits it, until it is on disk."""

    answered: threading.Lock
    future: Future[None] | None = None
    is_refused = False

    def __init__(self, channel: StepChannel, write: StepWrite) -> None:
        self._channel, self._write = channel, write

    def block(self) -> None:
        self.answered = threading.Lock()
        self.answered.acquire()
        self._channel.send([self._write])
        while not self.answered.acquire(timeout=_LOOK_UP_EVERY):
            pass
        self._check()

    async def wait(self) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        self.future = loop.create_future()
        self._channel.send_soon(self._write, loop)
        await self.future
        self._check()

    def _check(self) -> None:
        if self.is_refused:
            raise ClaimLost(f"Job {self._write.job} has been given to another run")
