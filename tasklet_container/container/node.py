"""The container's parts, put together. A sandbox makes the same node, with other clocks, hosts and files."""

import asyncio
import logging
import os

from ..config.container import ContainerSettings
from ..core.run_times import RunTimes
from ..core.runs import Runs
from ..model.errors import ContainerError
from ..model.home import Home
from ..store import owners, queues
from ..store.database import StoreError
from ..store.transaction import Transaction
from .alerts import Alerts
from .clock import Clock
from .inbox import Inbox
from .lease import NodeLease, this_process
from .logbook import Logbook
from .plugins.absences import record_absences
from .plugins.actors import Actors
from .plugins.parts import Parts
from .plugins.profiles import Profiles, ProfileSource
from .problems import ProblemWatch
from .rounds import Rounds
from .scheduler.scheduler import Scheduler
from .store_driver import PATIENCE, Connections, StoreDriver
from .supervisor.host_handle import Launcher
from .supervisor.supervisor import Supervisor
from .tasks import keep_going, spawn, within
from .watchers import Watchers

_STOPPED = "the container stopped"
_log = logging.getLogger("container")


class Node:
    def __init__(
        self,
        home: Home,
        settings: ContainerSettings,
        clock: Clock,
        connections: Connections,
        launcher: Launcher,
        source: ProfileSource,
    ) -> None:
        store, runs = StoreDriver(connections, clock), Runs(RunTimes(launcher.takes_batches))
        process = this_process(home, settings.lease, clock.wall())
        supervisor = Supervisor(runs, store, launcher, process.name, settings.limits)
        scheduler = Scheduler(settings, store, runs.times)
        self.parts = Parts(home, settings, process, clock, store, runs, supervisor, scheduler)
        self.lease = NodeLease(store, supervisor, settings.lease)
        self.watchers = Watchers(store.ask_for_round)
        self.profiles = Profiles(self.parts, source)
        self.actors = Actors(self.parts)
        self.inbox = Inbox(self.parts, self.profiles)
        store.rounds = Rounds(self.parts, self.profiles, self.actors, self.watchers, self.lease)
        self.problems = ProblemWatch(self.parts, self.profiles)
        self.alerts = Alerts(self.parts, self.profiles, self.problems)
        self.logbook = Logbook()
        self.control_port: int | None = None
        self.remote_port: int | None = None
        self.stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def start(self) -> None:
        declared = self.parts.settings.queues
        self.parts.store.write_until_stored(lambda tx: queues.create(tx, declared))
        spawn(self.profiles.run())
        spawn(keep_going(self.problems.run, "looking for problems"))
        spawn(record_absences(self.parts, self.profiles.by_name))

    def serve_store_only(self) -> None:
        """In place of `start`: answer commands from the store, and load nothing."""
        self.parts.is_stopping = True
        self.profiles.list_without_loading()
        self.parts.store.ask_for_round()

    def notice_clock_step(self) -> None:
        """Timers run on the monotonic clock, which knows nothing of a step of the wall clock, or of sleep."""
        self.parts.scheduler.tick()
        self.parts.store.set_alarm()

    def stop(self, force: bool = False, drain: bool = False) -> None:
        """With `drain`, runs take as long as they need. A second call can only shorten the wait."""
        patience = None if drain else self.parts.settings.limits.stop
        if not self.parts.is_stopping:
            self.parts.is_stopping = True
            self.parts.scheduler.stop()
            _log.info("Stopping")
            spawn(self._stop(patience))
        elif not self.stopped.done():
            spawn(self.profiles.stop(_STOPPED, patience))
        if force:
            self.parts.supervisor.kill_all("the container was stopped by force")

    async def _stop(self, patience: float | None) -> None:
        store = self.parts.store
        try:
            await self.profiles.stop(_STOPPED, patience)
            await self.alerts.finish(PATIENCE)
            if not await within(ended := store.try_write(_end_life), 2 * PATIENCE):
                ended.cancel()
                raise StoreError("the store does not answer")
            ended.result()
        except ContainerError as error:
            _log.error("The last runs are not on record, and will run again: %s", error)
        finally:
            store.connections.close()
            _log.info("Stopped (pid %d)", os.getpid())
            self.stopped.set_result(None)


def _end_life(tx: Transaction) -> None:
    tx.save_measures()
    owners.release(tx, tx.owner, "its container stopped")
