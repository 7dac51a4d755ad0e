"""What a plugin's tests hold: the ordinary client, with a hand on the clock and on the container."""

import json
import os
from collections.abc import Iterable, Mapping, MutableMapping
from concurrent.futures import Future
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..client.container import Container
from ..client.jobs import Job, Record
from ..client.values import Values
from ..model.durations import Duration, to_seconds
from ..model.errors import InvalidInput, LoadError
from ..model.home import Home
from ..model.jobs import Outcome
from ..model.messages import Code
from ..schedules.when import read_moment
from ..schedules.zones import find_zone, to_instant
from .clock import Clock
from .driver import LONGEST_WAIT, Driver
from .engine import Engine
from .node import PROFILE, Node
from .runs import FakeTimeRun, output_in_logs
from .sources import Source, find

Instant = str | datetime
Options = Mapping[str, Any]


class _Transport:
    def __init__(self, driver: Driver, run: FakeTimeRun | None) -> None:
        self._driver, self._run = driver, run

    def request(self, method: str, parameters: dict[str, Any]) -> Any:
        return self._driver.request(method, parameters, self._run)

    def send(self, method: str, parameters: dict[str, Any], for_run: bool = True) -> Future[Any]:
        if parameters.get("wait"):
            job = self.request(method, parameters | {"wait": False})
            method, parameters = "wait", {"id": job["id"], "timeout": None}
        if method not in ("wait", "batch") or parameters.get("timeout", 0) is not None:
            future: Future[Any] = Future()
            future.set_result(self.request(method, parameters))
            return future
        future = self._driver.ask(method, parameters, self._run if for_run else None)
        if self._run is None:
            self._driver.run_until()
        return future

    def close(self) -> None:
        pass


class _Client(Container):
    def __init__(self, driver: Driver, run: FakeTimeRun | None = None) -> None:
        super().__init__(_Transport(driver, run), PROFILE)
        self._driver = driver


class Sandbox(_Client):
    """One plugin, loaded and started. Time passes only in `advance`, and while the test waits for a job.

    `plugin` is a path, a module, or the name of an entry point. `settings` are the plugin's, and `overrides`,
    `pools` and `calendars` are written as under `tasklets:`, `pools:` and `calendars:` in the settings files.
    """

    def __init__(
        self,
        plugin: Source,
        *,
        settings: Options | None = None,
        overrides: Mapping[str, Options] | None = None,
        tz: str = "UTC",
        start: Instant = "2027-01-04 00:00",
        pools: Mapping[str, int] | None = None,
        calendars: Mapping[str, Options] | None = None,
        queues: Iterable[str] = (),
        extensions: Iterable[Source] = (),
        services: bool = False,
    ) -> None:
        self._plugin, self._extensions, self._services = plugin, list(extensions), services
        #: Changes to these two take effect at the next start.
        self.settings, self.overrides = dict(settings or {}), dict(overrides or {})
        self._pools, self._zone = pools or {}, find_zone(tz)
        self._clock = Clock(self._instant(start))
        self._folder = TemporaryDirectory(prefix="tasklets-sandbox-")
        self._home = Home(self._folder.name)
        _write(self._home.settings, {"timezone": tz, "calendars": calendars or {}, "queues": list(queues)})
        self._engine = Engine(os.path.join(self._home.root, "store.db"), self._clock)
        super().__init__(Driver(self._engine))
        self._is_closed = False
        try:
            self.start()
        except BaseException:
            self.kill()
            self.close()
            raise

    def call(self, tasklet: str, /, *args: Any, **kwargs: Any) -> Any:
        """Run a tasklet, let the time that it needs pass, and return its result. Raises `JobFailed`."""
        return self.tasklet(tasklet).call(*args, **kwargs)

    def submit(self, tasklet: str, /, *args: Any, **kwargs: Any) -> Job:
        """The job gets as far as it can with no time passing."""
        return self.tasklet(tasklet).submit(*args, **kwargs)

    def ran(self, tasklet: str | None = None) -> list[Job]:
        """The jobs that have started, oldest first."""
        return [job for job in self.jobs(profile=PROFILE, tasklet=tasklet, limit=None)[::-1] if job.attempts]

    def passed(self, tasklet: str) -> list[Record]:
        """Stretches of slots that made no job, oldest first: kind, reason, first, last and count."""
        schedules = self.tasklet(tasklet).info().schedules
        return sorted(
            (Record(each) for one in schedules for each in one["passed"]), key=lambda each: each.first
        )

    @property
    def values(self) -> MutableMapping[str, Any]:
        """What its tasklets see as `monitor.values`."""
        return Values(self, {"profile": PROFILE, "plugin": self._driver.node.name})

    @property
    def module(self) -> Any:
        """The plugin as imported at the latest start, to look into or to patch."""
        return self._driver.node.module

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._clock.wall, self._zone)

    def advance(self, duration: Duration = 0, **parts: float) -> None:
        """Let time pass, and run all that falls due up to and including its end."""
        self._driver.run_until(seconds=to_seconds(duration) + timedelta(**parts).total_seconds())

    def advance_to(self, instant: Instant) -> None:
        if (seconds := self._instant(instant) - self._clock.wall) < 0:
            raise InvalidInput(f"{instant} is before {self.now}; to go back, use set_clock")
        self._driver.run_until(seconds=seconds)

    def set_clock(self, instant: Instant) -> None:
        """Step the wall clock with no time passing, as NTP does, or a machine that wakes from sleep."""
        step = self._instant(instant) - self._clock.wall
        self._clock.wall += step
        if step < 0 and self._engine.is_open:
            self._driver.node.clock_went_back(step)
        self._driver.run_until()

    def _instant(self, instant: Instant) -> float:
        return to_instant(
            self._zone, read_moment(instant, "the time") if isinstance(instant, str) else instant
        )

    def start(self) -> None:
        """Import the plugin afresh, run its start-up tasklets, and catch up. Raises `LoadError`."""
        if self._engine.is_open:
            raise InvalidInput("The sandbox is already started")
        code, driver = Code(find(self._plugin), [find(each) for each in self._extensions]), self._driver
        profile = {
            "settings": {code.plugin.name: self.settings},
            "tasklets": self.overrides,
            "pools": self._pools,
        }
        _write(os.path.join(self._home.profile(PROFILE), "profile.yaml"), profile)
        node = driver.node = Node(self._home, code, self._engine, lambda run: _Client(driver, run))
        with output_in_logs():
            runs = node.begin()
        driver.run_until(lambda: not node.runs, LONGEST_WAIT)
        for run in runs:
            if not run.ending or run.ending.error:
                error, tasklet = run.ending and run.ending.error, run.taker.tasklet
                why = (error.traceback or error.message) if error else "it never ends; make it a @service"
                self.kill()
                raise LoadError(f"start-up tasklet {tasklet.name} failed: {why}", tasklet.file, tasklet.line)
        node.accepting, node.runs_services = True, self._services
        node.put_schedules(first_runs=True)
        driver.run_until()

    def stop(self) -> None:
        """As `tasklets stop`: runs get 30 s of fake time, and then the stop tasklets run."""
        if not self._engine.is_open:
            return
        node = self._driver.node
        node.accepting, node.stopping = False, True
        self._drain(Outcome.INTERRUPTED, "the container stopped")
        with output_in_logs():
            node.start_stop_tasklets()
        self._drain(Outcome.HUNG, "still running at the end of limits.stop")
        node.end(in_good_order=True)

    def _drain(self, outcome: Outcome, reason: str) -> None:
        node = self._driver.node
        self._driver.run_until(lambda: not node.runs, node.settings.limits.stop)
        for run in node.runs:
            run.halt(outcome, reason)
        self._driver.run_until()

    def kill(self) -> None:
        """As `kill -9`: no stop tasklet runs, and jobs that were cut off run again at the next start."""
        if self._engine.is_open:
            self._driver.node.end(in_good_order=False)

    def restart(self, downtime: Duration = 0) -> None:
        self.stop()
        self.advance(downtime)
        self.start()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self.stop()
            self._engine.close()
            self._folder.cleanup()


def _write(path: str, settings: Options) -> None:
    """JSON is YAML, so the real readers check and convert these as they would an operator's."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(settings, default=str, ensure_ascii=False), encoding="utf-8")
