"""Hosts inside the test's process. They hear and say what a real host does, but move only in `step`."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

from ..authoring.runnable import Runnable
from ..client.container import Container
from ..container.logbook import PluginLog
from ..container.supervisor.version import Version
from ..host import importer, loading
from ..model import messages as m
from ..model.errors import LoadError
from ..model.jobs import ClaimedRun, Outcome
from ..model.journal import Journal, Page
from ..model.replies import ProcessUsage
from ..system.files import shared_file
from .clock import FakeTime, NodeLoop
from .event_loop import FakeTimeLoop
from .runs import FakeTimeRun
from .sources import importable, imported_afresh


class Hosts:
    """The launcher of one life of a sandbox."""

    takes_batches = False

    def __init__(
        self, code: m.Code, time: FakeTime, loop: NodeLoop, client: Callable[[FakeTimeRun], Container]
    ) -> None:
        self.code, self.time, self.loop, self.client = code, time, loop, client
        #: The plugin as its first host imported it, or why that failed.
        self.module: Any = None
        self.load_error: LoadError | None = None
        self._alive: list[_Host] = []
        self._cleanup = ExitStack()

    def launch(
        self,
        version: Version,
        log: PluginLog,
        on_message: Callable[[m.FromHost], None],
        on_exit: Callable[[], None],
        lease_ends: float,
    ) -> "_Host":
        self._alive.append(host := _Host(self, on_message, on_exit))
        return host

    def load(self, settings: dict[str, Any]) -> dict[str, Runnable]:
        """Each further host, such as an actor's, gets modules of its own."""
        is_first = self.module is None
        if is_first:
            self._cleanup.enter_context(importable(self.code))
            self._cleanup.callback(setattr, sys, "argv", sys.argv)
        with nullcontext() if is_first else imported_afresh(self.code):
            runnables = loading.load(self.code, settings).tasklets
            self.module = self.module or importer.import_target(self.code.plugin)
        return runnables

    def step(self) -> bool:
        """Do one thing that is due at this instant. False when nothing is."""
        self._alive = [host for host in self._alive if not host.is_dead]
        return any(host.step() for host in self._alive)

    def close(self) -> None:
        for host in self._alive:
            host.end()
        self._cleanup.close()


class _Host:
    output = ""
    cause_of_death = "was ended"

    def __init__(
        self, hosts: Hosts, on_message: Callable[[m.FromHost], None], on_exit: Callable[[], None]
    ) -> None:
        self._hosts, self._on_exit = hosts, on_exit
        self._on_message = on_message
        self.pid, self.is_dead = os.getpid(), False
        self._inbox: deque[m.ToHost] = deque()
        #: By the id of their assignment.
        self._runs: dict[int, FakeTimeRun] = {}
        self._event_loop = FakeTimeLoop()
        with shared_file("journal") as file:
            self.journal = Journal(file.fileno())
        self._pages: dict[int, Page] = {}
        self._spare_pages: list[Page] = []

    def _say(self, message: m.FromHost) -> None:
        self._hosts.loop.call_soon(self._on_message, message)

    def send(self, message: m.ToHost) -> None:
        self._inbox.append(message)

    def send_from_thread(self, message: m.StepsSaved) -> bool:
        return False

    def kill(self, with_strays: bool) -> None:
        self._inbox.appendleft(m.Exit())

    def read_messages(self) -> None:
        pass

    async def end_processes(self, runs: Iterable[ClaimedRun], grace: float, number: int) -> None:
        pass

    async def busy_threads(self) -> set[int]:
        return set()

    async def dump_stacks(self) -> str:
        return ""

    def usage(self) -> ProcessUsage:
        return {"memory": None, "cpu": None}

    def step(self) -> bool:
        if not any(run.resume_if_due() for run in self._runs.values()):
            if not self._inbox:
                return False
            self._obey(self._inbox.popleft())
        if not self.is_dead:
            self._report()
        return True

    def _obey(self, message: m.ToHost) -> None:
        match message:
            case m.Load():
                self._load(message)
            case m.RunJobs():
                self._start(message)
            case m.Stop():
                for run in self._runs_of(message.job):
                    run.halt(message)
                self._say(m.Stopping(message.job, None, forced=False))
            case m.Flag():
                for run in self._runs_of(message.job):
                    run.flag(message, None)
            case m.ShowHoldings():
                self._say(m.Holdings(has_any=False))
            case m.Exit():
                self.end()
                self._hosts.loop.call_soon(self._on_exit)

    def _runs_of(self, job: int) -> list[FakeTimeRun]:
        return [run for run in self._runs.values() if run.job_id == job]

    def _load(self, setup: m.Load) -> None:
        self._setup = setup
        try:
            self._runnables = self._hosts.load(setup.settings)
        except LoadError as error:
            self._hosts.load_error = error
            self._say(m.LoadFailed(error.cause, error.file, error.line))
        else:
            self._say(m.Loaded.of([runnable.description for runnable in self._runnables.values()]))

    def _start(self, assignment: m.RunJobs) -> None:
        [claimed] = assignment.runs
        name, is_payload = assignment.lanes[claimed.lane]
        run = self._runs[assignment.id] = FakeTimeRun(claimed, name, self._hosts.time, self._hosts.client)
        page = self._spare_pages.pop() if self._spare_pages else self.journal.add_page()
        assert page is not None
        self._pages[assignment.id] = page
        page.open(assignment.id, 0, 0)
        page.start(claimed.job, self._hosts.time.monotonic())
        vars(run)["setup"], runnable = self._setup, self._runnables[name]
        if claimed.history:
            run.take_history(claimed.history)
        call = partial(runnable.call_with_first if is_payload else runnable.call, claimed.arguments, run)
        run.finish_on_loop = self._event_loop.finish
        run.begin((lambda: run.wait_for(call())) if runnable.is_async else call)

    def _report(self) -> None:
        for assignment, run in list(self._runs.items()):
            news = m.News([], run.drain(last=True), [])
            if run.ending:
                run.over, news.endings, news.done = True, [run.ending], [assignment]
                self._spare_pages.append(page := self._pages.pop(assignment))
                page.rest()
                del self._runs[assignment]
            elif run.beat != run.reported and (progress := run.progress()):
                run.reported = run.beat
                news.beats.append(m.Beat(run.job_id, run.claim, progress, self._hosts.time.monotonic()))
            if news.endings or news.logs or news.beats:
                self._say(news)

    def end(self) -> None:
        """Its runs unwind, but can no longer reach the container."""
        if self.is_dead:
            return
        self.is_dead = True
        for run in self._runs.values():
            run.is_cut_off = True
            run.halt(m.Stop(0, run.job_id, Outcome.INTERRUPTED, "its host was killed"))
        while any(run.resume_if_due() for run in self._runs.values()):
            pass
        self._event_loop.end()
