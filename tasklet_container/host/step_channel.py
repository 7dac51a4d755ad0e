"""Steps on their way to the store. They travel on the host's own channel, and so share rounds and syncs."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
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
        #: While one message is unanswered, further writes gather, as they could only join the next round.
        self._unsent: deque[StepWrite] = deque()
        self._awaits_answer = False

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
            self._send(m.SaveSteps(writes))
        self._flush()  # In case a forced stop has cut a thread off while it was sending.

    def send(self, write: StepWrite) -> None:
        self._unsent.append(write)
        if not self._awaits_answer:
            self._flush()

    def _flush(self) -> None:
        writes = []
        while self._unsent:
            try:
                writes.append(self._unsent.popleft())
            except IndexError:  # Another thread is flushing too.
                break
        if writes:
            self._awaits_answer = True
            self._send(m.SaveSteps(writes))

    def hear(self, answer: m.StepsSaved) -> None:
        self._awaits_answer = False
        self._flush()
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
        self._channel.send(self._write)
        while not self.answered.acquire(timeout=_LOOK_UP_EVERY):
            pass
        self._check()

    async def wait(self) -> None:
        import asyncio

        self.future = asyncio.get_running_loop().create_future()
        self._channel.send(self._write)
        await self.future
        self._check()

    def _check(self) -> None:
        if self.is_refused:
            raise ClaimLost(f"Job {self._write.job} has been given to another run")
