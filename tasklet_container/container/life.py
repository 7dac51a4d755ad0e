"""This node's life as an owner of claims: its beginning, its lease, and the release of dead owners."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from time import monotonic, time
from typing import TYPE_CHECKING

from ..model.errors import ContainerError
from ..store import owners
from ..store.transaction import Transaction
from .store_threads import StoreThreads
from .tasks import spawn

if TYPE_CHECKING:
    from .node import Node

_log = logging.getLogger("container")


class Life:
    def __init__(self, node: Node) -> None:
        self._node, self._lease, self._shared = node, node.settings.lease, node.engine.shared
        self.name = f"{os.uname().nodename}:{os.getpid()}"
        #: Tells this process from one of the same name on another machine.
        self._started_at = time()
        #: On the monotonic clock. A node that is alone with its store has no lease, which reads as zero.
        self.lease_ends = monotonic() + self._lease if self._shared else 0.0
        self.has_clients = True
        self._renewing = self._releasing = False
        #: True while the lease's own connection fails, say because the server has no place for it.
        self._renewer_fails = False
        #: Since when this node would have heard from other nodes, and from clients, without a break.
        self._hears_nodes_since = self._hears_clients_since = self._ticked = monotonic()
        self._former = self._former_process()
        # The lease is renewed apart from the writer, so that no long transaction on any node costs it.
        self._renewer = StoreThreads(node.engine.address, 1, "lease")
        node.engine.on_lease_lost = self._lost
        if self._shared:
            node.engine.riders.append(lambda _: _Rejoining(self) if self.needs_renewal_in_round else None)

    def _former_process(self) -> tuple[str, float] | None:
        """Who last held this home's lock, and so is dead. A copy of the home has another lock."""
        lock, former = os.stat(self._node.home.lock).st_ino, None
        with suppress(OSError), open(self._node.home.in_state("life"), "a+") as file:
            file.seek(0)
            with suppress(ValueError):
                inode, started_at, name = file.read().split(" ", 2)
                if int(inode) == lock and name.rpartition(":")[0] == os.uname().nodename:
                    former = name, float(started_at)
            file.truncate(0)
            file.write(f"{lock} {self._started_at!r} {self.name}")
        return former

    def begin(self, tx: Transaction) -> int:
        for owner, *process in owners.processes(tx.db):
            if not self._shared or tuple(process) in (self._former, (self.name, self._started_at)):
                owners.release(tx, owner, "its container was killed")
        return owners.add(tx, "node", self.name, 2 * self._lease, self._started_at)

    @property
    def has_lapsed(self) -> bool:
        return 0 < self.lease_ends < monotonic()

    @property
    def needs_renewal_in_round(self) -> bool:
        return self.has_lapsed or self._renewer_fails

    def tick(self) -> None:
        engine, now = self._node.engine, monotonic()
        # Clients renew through the loop and the writer, so they cannot be heard while either is held up.
        if engine.trouble or max(now - self._ticked, engine.take_longest_round()) > self._lease / 2:
            self._hears_clients_since = now
        self._ticked = now
        self._stop_runs_if_lapsed()
        if self._shared:
            engine.look_outside()  # The slow poll behind the notifications.
            if engine.writer.owner and not self._renewing:
                self._renewing = True
                spawn(self._renew(engine.writer.owner))
        if (self._shared or self.has_clients) and not (self._releasing or engine.trouble):
            self._releasing = True
            spawn(self._release_silent())

    async def _renew(self, owner: int) -> None:
        asked = monotonic()
        try:
            if await self._renewer.run(lambda db: owners.renew_node(db, owner)):
                self.extend_lease(asked)
            self._renewer_fails = False
        except ContainerError:
            self._renewer_fails = True
            self._hears_nodes_since = monotonic()
        finally:
            self._renewing = False

    def extend_lease(self, asked: float) -> None:
        """The lease counts from when the renewal was `asked` for, however late the answer came."""
        if self._stop_runs_if_lapsed():
            self._node.engine.poke()
        self.lease_ends = max(self.lease_ends, asked + self._lease)
        for host in self._node.supervisor.hosts:
            host.journal.lease_ends = self.lease_ends

    async def _release_silent(self) -> None:
        def release(tx: Transaction) -> tuple[list[str], bool]:
            # The next tick has yet to account for whatever has held this round up.
            held_up = max(self._node.engine.round_age, monotonic() - self._ticked) > self._lease / 2
            nodes, clients = monotonic() - self._hears_nodes_since, monotonic() - self._hears_clients_since
            if self.has_lapsed:
                nodes = 0
            return owners.release_silent(tx, nodes, 0 if held_up else clients), owners.any_clients(tx.db)

        try:
            released, self.has_clients = await self._node.engine.attempt(release)
        except ContainerError:
            return
        finally:
            self._releasing = False
        for owner in released:
            _log.warning("Released the claims of %s, which fell silent", owner)

    def _stop_runs_if_lapsed(self) -> bool:
        if lapsed := self.has_lapsed:
            self._hears_nodes_since = monotonic()
            self._kill_runs()
        return lapsed

    def _kill_runs(self) -> None:
        # Any host but a main one holds an actor, or is starting for a job that has been claimed.
        hosts = [host for host in self._node.supervisor.hosts if host.runs or host.role != "main"]
        if any(not host.killed_for for host in hosts):
            _log.error("The lease could not be renewed in time, so this node stops its runs")
        for host in hosts:
            host.kill("its node lost touch with the store")

    def _lost(self) -> None:
        if not self._node.stopping:
            _log.error("Other nodes took this one for dead, and have taken its runs")
        self._node.engine.writer.owner = 0
        self._kill_runs()

    def end(self, tx: Transaction) -> None:
        self._node.engine.writer.measures.save(tx)
        owners.release(tx, tx.owner, "its container stopped")

    def close(self) -> None:
        self._renewer.close()


class _Rejoining:
    """Renews the lease in a round, so that runs go on and hosts accept what the round claims."""

    def __init__(self, life: Life) -> None:
        self._life, self._asked = life, 0.0

    def first(self, tx: Transaction) -> None:
        pass

    def last(self, tx: Transaction) -> None:
        self._asked = monotonic()
        owners.renew_node(tx.db, tx.owner)

    def committed(self, tx: Transaction) -> None:
        self._life.extend_lease(self._asked)

    def failed(self) -> None:
        pass
