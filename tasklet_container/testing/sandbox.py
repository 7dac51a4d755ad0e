"""What a plugin's tests hold: the ordinary client, with a hand on the clock and on the container."""

import json
import os
from collections.abc import Iterable, Mapping, MutableMapping
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace

from ..client.container import Container
from ..client.jobs import Job
from ..client.records import Record
from ..client.values import Values
from ..container.supervisor import version
from ..model.durations import Duration, to_seconds
from ..model.errors import InvalidInput, LoadError, Unavailable
from ..model.home import Home
from ..model.messages import Code
from ..schedules.when import read_moment
from ..schedules.zones import find_zone, to_instant
from .clock import FakeTime
from .driver import PROFILE, Driver
from .runs import FakeTimeRun
from .sources import Source, find
from .store import ThrowawayFile
from .transport import LONGEST_WAIT, DriverTransport

Instant = str | datetime
Options = Mapping[str, Any]


class Sandbox(Container):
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
        self._time = FakeTime(self._instant(start))
        self._folder = TemporaryDirectory(prefix="tasklets-sandbox-")
        self._home = Home(self._folder.name)
        os.makedirs(self._home.in_state(version.FOLDER))
        _write(self._home.settings, {"timezone": tz, "calendars": calendars or {}, "queues": list(queues)})
        self._db = ThrowawayFile(self._home.store)
        self._current: Driver | None = None
        self._is_started = self._is_closed = False
        super().__init__(DriverTransport(lambda: self._driver), PROFILE)
        try:
            self.start()
        except BaseException:
            self.close()
            raise

    @property
    def _driver(self) -> Driver:
        """While the sandbox is stopped, a node that runs nothing answers the test's requests."""
        if self._is_closed:
            raise Unavailable("The sandbox has been closed")
        if self._current is None:
            self._current = self._new_driver()
            self._current.on_loop(self._current.node.serve_store_only)
        return self._current

    def _new_driver(self) -> Driver:
        def client(run: FakeTimeRun) -> Container:
            return Container(DriverTransport(lambda: driver, run), PROFILE)

        driver = Driver(self._home, self._code, self._db, self._time, client)
        return driver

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
        return Values(self, {"profile": PROFILE, "plugin": self._code.plugin.name})

    @property
    def module(self) -> Any:
        """The plugin as imported at the latest start, to look into or to patch."""
        return self._module

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._time.wall(), self._zone)

    def advance(self, duration: Duration = 0, **parts: float) -> None:
        """Let time pass, and run all that falls due up to and including its end."""
        self._driver.run_until(seconds=to_seconds(duration) + timedelta(**parts).total_seconds())

    def advance_to(self, instant: Instant) -> None:
        if (seconds := self._instant(instant) - self._time.wall()) < 0:
            raise InvalidInput(f"{instant} is before {self.now}; to go back, use set_clock")
        self._driver.run_until(seconds=seconds)

    def set_clock(self, instant: Instant) -> None:
        """Step the wall clock with no time passing, as NTP does, or a machine that wakes from sleep."""
        self._time.set_wall(self._instant(instant))
        self._driver.on_loop(self._driver.node.notice_clock_step)
        self._driver.run_until()

    def _instant(self, instant: Instant) -> float:
        return to_instant(
            self._zone, read_moment(instant, "the time") if isinstance(instant, str) else instant
        )

    def start(self) -> None:
        """Import the plugin afresh, run its start-up tasklets, and catch up. Raises `LoadError`."""
        if self._is_started:
            raise InvalidInput("The sandbox is already started")
        self.kill()
        # The plugin's requirements must be in the test's environment.
        plugin, *extensions = (
            replace(find(each), requirements=()) for each in (self._plugin, *self._extensions)
        )
        self._code = Code(plugin, extensions)
        profile = {"settings": {plugin.name: self.settings}, "tasklets": self.overrides, "pools": self._pools}
        _write(os.path.join(self._home.profile(PROFILE), "profile.yaml"), profile)
        driver = self._current = self._new_driver()
        driver.node.parts.runs_services, driver.node.parts.watches_files = self._services, False
        try:
            driver.on_loop(driver.node.start)
            self._await_load(driver)
        except BaseException:
            self.kill()
            raise
        self._is_started, self._module = True, driver.hosts.module

    def _await_load(self, driver: Driver) -> None:
        profile = driver.node.profiles.get(PROFILE)
        [plugin] = profile.plugins.values()
        if not driver.run_until(lambda: not plugin.phase, LONGEST_WAIT):
            raise LoadError(f"{plugin.name} is still waiting for {plugin.placement.hold_up}")
        if error := driver.hosts.load_error or plugin.error:
            for job in self.jobs(states=["failed"], limit=1) if not driver.hosts.load_error else ():
                error.add_note((job.error and job.error.traceback) or "")
            raise error
        for problem in profile.problems():
            raise LoadError(problem)

    def stop(self) -> None:
        """As `tasklets stop`: runs get 30 s of fake time, and then the stop tasklets run."""
        if self._is_started:
            driver = self._driver
            driver.on_loop(driver.node.stop)
            driver.run_until(driver.node.stopped.done, LONGEST_WAIT)
        self.kill()

    def kill(self) -> None:
        """As `kill -9`: no stop tasklet runs, and jobs that were cut off run again at the next start."""
        if self._current:
            self._current.close()
        self._current, self._is_started = None, False

    def restart(self, downtime: Duration = 0) -> None:
        self.stop()
        self.advance(downtime)
        self.start()

    def close(self) -> None:
        if not self._is_closed:
            self.stop()
            self._is_closed = True
            self._db.close()
            self._folder.cleanup()


def _write(path: str, settings: Options) -> None:
    """JSON is YAML, so the real readers check and convert these as they would an operator's."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(settings, default=str, ensure_ascii=False), encoding="utf-8")
