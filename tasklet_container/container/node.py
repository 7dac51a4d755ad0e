"""The container's parts, put together, and the slow tick behind their own timers."""

import asyncio
import logging
import os
from time import monotonic, time

from ..config.container import ContainerSettings
from ..model.errors import ContainerError
from ..model.home import Home
from ..model.text import format_size
from ..store import queues
from ..store.database import StoreError
from ..store.transaction import Transaction
from ..store.writer import Writer
from .crowding import prune_if_crowded
from .dispatch.dispatcher import Dispatcher
from .engine import PATIENCE, Engine
from .life import Life
from .logbook import Logbook
from .plugins.profiles import Profiles
from .scheduler.scheduler import Scheduler
from .supervisor.actors import Actors
from .supervisor.supervisor import Supervisor
from .tasks import Alarm, Pulse, spawn, within
from .waits import Waits

CLEAN_INSTALLS_EVERY = 1800.0
_log = logging.getLogger("container")


class Node:
    def __init__(self, home: Home, settings: ContainerSettings, writer: Writer, logbook: Logbook) -> None:
        self.home, self.settings, self.logbook = home, settings, logbook
        self.started_at = time()
        self.stopping = False
        self.control_port: int | None = None
        self.stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        #: Fires when a profile or a plugin has moved on in its loading.
        self.changed = Pulse()
        self.engine = Engine(writer, settings.store or home.store)
        self.life = Life(self)
        self.supervisor = Supervisor(self)
        self.dispatcher = Dispatcher(self)
        self.waits = Waits(self.engine)
        self.scheduler = Scheduler(self)
        self.actors = Actors(self)
        self.profiles = Profiles(self)
        self._alarm = Alarm(self._tick)
        self._clean_at = monotonic() + 60

    def start(self) -> None:
        self.engine.insist(lambda tx: queues.create(tx, self.settings.queues))
        spawn(self.profiles.run())
        spawn(self._settle_in())
        self._alarm.set(self._pace)

    async def _settle_in(self) -> None:
        def make_room(tx: Transaction) -> None:
            tx.db.make_room()
            tx.sync = True

        await self.changed.until(lambda: self.has_imported)
        self.supervisor.discard_spare()
        self.engine.insist(make_room)

    @property
    def _pace(self) -> float:
        return min(1.0, self.settings.lease / 6)

    @property
    def has_imported(self) -> bool:
        return self.profiles.scanned and not any(plugin.is_importing for plugin in self.profiles.plugins())

    def _tick(self) -> None:
        """While idle, it touches neither the store nor the disk."""
        self._alarm.set(self._pace)
        self.life.tick()
        if self.stopping:
            return
        self.scheduler.tick()
        self.engine.set_alarm()
        self.actors.sweep()
        self._check_memory()
        if self.engine.trouble:
            self.engine.poke()
        elif self.engine.writer.measures and self.engine.round_age < self._pace:
            self.engine.insist(self.engine.writer.measures.save)
            self.engine.insist(lambda tx: prune_if_crowded(tx, self.settings.keep))
        if monotonic() > self._clean_at:
            self._clean_at = monotonic() + CLEAN_INSTALLS_EVERY
            from .discovery.requirements import remove_unused

            spawn(asyncio.to_thread(remove_unused, self.home, self.profiles.sites_in_use()))

    def _check_memory(self) -> None:
        for plugin in self.profiles.plugins():
            if most := plugin.profile.settings.max_memory:
                # One that is too large from its start would only be replaced by another like it.
                grown = [host for host in plugin.all_hosts if host.has_worked or host.age > 60]
                for host in [host for host in grown if host.state == "serving"]:
                    if (used := self.supervisor.usage.of(host.pid)["memory"] or 0) > most:
                        why = f"its host used {format_size(used)}, over max_memory"
                        plugin.log.warning("Replacing host %d: %s", host.pid, why)
                        plugin.replace_host(host, why)

    def stop(self, force: bool = False) -> None:
        """A second call with `force` cuts the first one's wait short."""
        if not self.stopping:
            self.stopping = True
            _log.info("Stopping")
            spawn(self._stop())
        if force:
            self.supervisor.kill_all("the container was stopped by force")

    async def _stop(self) -> None:
        try:
            await self.profiles.stop("the container stopped", self.settings.limits.stop)
            if not await within(ended := self.engine.attempt(self.life.end), 2 * PATIENCE):
                ended.cancel()
                raise StoreError("the store does not answer")
            ended.result()
        except ContainerError as error:
            _log.error("The last runs are not on record, and will run again: %s", error)
        finally:
            self._alarm.set(None)
            self.life.close()
            self.engine.close()
            _log.info("Stopped (pid %d)", os.getpid())
            self.stopped.set_result(None)
