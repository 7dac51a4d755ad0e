"""This node's lease on its claims, and the release of other owners' claims once they fall silent."""

import logging
import os
from contextlib import suppress

from ..core.round import NodeProcess
from ..model.errors import ContainerError
from ..model.home import Home
from ..store import owners
from ..store.transaction import Transaction
from .store_driver import StoreDriver
from .supervisor.supervisor import Supervisor
from .tasks import spawn

_log = logging.getLogger("container")
#: A process can be killed before it has released its predecessor's claims, so the home remembers several.
_LIVES_KEPT = 100


def this_process(home: Home, lease: float, started_at: float) -> NodeProcess:
    """Note the process in the home, and read who held its lock before. A copied home has another lock."""
    machine, former = os.uname().nodename, []
    name = f"{machine}:{os.getpid()}"
    with suppress(OSError), open(home.in_state("life"), "a+") as file:
        lock = os.stat(home.lock).st_ino
        file.seek(0)
        for line in file.read().splitlines()[-_LIVES_KEPT:]:
            with suppress(ValueError):
                former_lock, former_start, former_name = line.split(" ", 2)
                if int(former_lock) == lock and former_name.rpartition(":")[0] == machine:
                    former.append((former_name, float(former_start)))
        file.truncate(0)
        file.writelines(f"{lock} {start!r} {process}\n" for process, start in [*former, (name, started_at)])
    # Others wait twice as long as this node does before it stops its own runs.
    return NodeProcess(name, started_at, 2 * lease, tuple(former))


class NodeLease:
    """A node that is alone with its store needs no lease, and only watches its clients' sessions."""

    def __init__(self, store: StoreDriver, supervisor: Supervisor, seconds: float) -> None:
        self._store, self._supervisor, self._seconds = store, supervisor, seconds
        self._now = store.clock.monotonic
        self._has_clients = True
        self._is_renewing = self._is_releasing = False
        #: True while the lease's own connection fails, say because the server has no place for it.
        self._renewer_fails = False
        #: Since when this node would have heard from other nodes, and from clients, without a break.
        self._hears_nodes_since = self._hears_clients_since = self._ticked_at = self._now()
        if store.is_shared:
            supervisor.extend_lease(self._now() + seconds)

    @property
    def needs_renewal_in_round(self) -> bool:
        return self._supervisor.lease_has_lapsed or self._renewer_fails

    def expect_clients(self) -> None:
        self._has_clients = True

    def tick(self) -> None:
        store, now = self._store, self._now()
        # Clients renew through the loop and the writer, so they cannot be heard while either is held up.
        if store.trouble or max(now - self._ticked_at, store.take_longest_round()) > self._seconds / 2:
            self._hears_clients_since = now
        self._ticked_at = now
        self._stop_runs_if_lapsed()
        if store.is_shared:
            store.look_again()  # In case a notification was lost.
            if store.owner and not self._is_renewing:
                self._is_renewing = True
                spawn(self._renew(store.owner))
        if (store.is_shared or self._has_clients) and not (self._is_releasing or store.trouble):
            self._is_releasing = True
            spawn(self._release_silent_owners())

    async def _renew(self, owner: int) -> None:
        asked_at = self._now()
        try:
            if await self._store.connections.renew_lease(owner):
                self.extend(asked_at)
            self._renewer_fails = False
        except ContainerError:
            self._renewer_fails = True
            self._hears_nodes_since = self._now()
        finally:
            self._is_renewing = False

    def extend(self, asked_at: float) -> None:
        """The lease counts from when the renewal was asked for, however late the answer came."""
        if self._stop_runs_if_lapsed():
            self._store.ask_for_round()
        self._supervisor.extend_lease(asked_at + self._seconds)

    async def _release_silent_owners(self) -> None:
        clock, asked_at, patience = self._now, self._now(), self._seconds / 2
        hearing_nodes = 0 if self._supervisor.lease_has_lapsed else asked_at - self._hears_nodes_since
        hearing_clients = asked_at - self._hears_clients_since

        def release(tx: Transaction) -> tuple[list[str], bool]:
            # Whatever has held this write up may have kept others from being heard too.
            is_late = clock() - asked_at > patience
            released = [] if is_late else owners.release_silent(tx, hearing_nodes, hearing_clients)
            return released, owners.any_clients(tx.db)

        try:
            released, self._has_clients = await self._store.try_write(release, may_be_concurrent=True)
        except ContainerError:
            return
        finally:
            self._is_releasing = False
        for owner in released:
            _log.warning("Released the claims of %s, which fell silent", owner)

    def _stop_runs_if_lapsed(self) -> bool:
        if has_lapsed := self._supervisor.lease_has_lapsed:
            self._hears_nodes_since = self._now()
            self.stop_runs()
        return has_lapsed

    def stop_runs(self) -> None:
        # Any host but a main one holds an actor, or is starting for a job that has been claimed.
        hosts = [host for host in self._supervisor.hosts.values() if host.runs or host.role != "main"]
        if any(not host.killed_for for host in hosts):
            _log.error("The lease could not be renewed in time, so this node stops its runs")
        for host in hosts:
            host.kill("its node lost touch with the store")
