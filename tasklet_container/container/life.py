"""This node's life as an owner of claims: its beginning, its lease, and the release of dead owners."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from ..model.errors import ContainerError
from ..store import owners
from ..store.transaction import Transaction
from .tasks import spawn

if TYPE_CHECKING:
    from .node import Node

_log = logging.getLogger("container")


class Life:
    def __init__(self, node: Node) -> None:
        self._node, self._lease, self._shared = node, node.settings.lease, node.engine.shared
        self.name = f"{os.uname().nodename}:{os.getpid()}"
        #: On the monotonic clock. A node that is alone with its store has no lease, which reads as zero.
        self.lease_ends = monotonic() + self._lease if self._shared else 0.0
        self.has_clients = True
        self._renewing = False
        self._awake_since = monotonic()
        self._former = self._former_life()
        node.engine.on_lease_lost = self._lost

    def _former_life(self) -> str | None:
        """Who last held this home's lock, and so is dead. A copy of the home has another lock."""
        lock = self._node.home.lock
        mark, former = f"{os.stat(lock).st_ino} {os.uname().nodename}:", None
        with suppress(OSError), open(self._node.home.in_state("life"), "a+") as file:
            file.seek(0)
            if (line := file.read()).startswith(mark):
                former = line.partition(" ")[2]
            file.truncate(0)
            file.write(f"{mark}{os.getpid()}")
        return former

    def begin(self, tx: Transaction) -> int:
        for node in owners.nodes(tx.db, tx.now):
            if not self._shared or node["name"] in (self._former, self.name):
                owners.release(tx, node["id"], "its container was killed")
        return owners.add(tx, "node", self.name, 2 * self._lease)

    @property
    def has_lapsed(self) -> bool:
        return 0 < self.lease_ends < monotonic()

    def tick(self) -> None:
        if self.has_lapsed:
            self._awake_since = monotonic()
            if any(host.runs for host in self._node.supervisor.hosts):
                _log.error("The lease could not be renewed in time, so this node stops its runs")
                self._kill_runs()
        if (self._shared or self.has_clients) and not self._renewing:
            self._renewing = True
            spawn(self._renew())

    async def _renew(self) -> None:
        engine, asked = self._node.engine, monotonic()

        def renew(tx: Transaction) -> tuple[list[str], bool]:
            owners.renew(tx, tx.owner, "node")
            listening_for = (
                0 if engine.trouble else monotonic() - max(engine.healthy_since, self._awake_since)
            )
            return owners.release_silent(tx, listening_for, tx.owner), owners.any_clients(tx.db)

        try:
            if self._shared:
                engine.look_outside()  # The slow poll behind the notifications.
            released, self.has_clients = await engine.attempt(renew)
        except ContainerError:
            return
        finally:
            self._renewing = False
        for owner in released:
            _log.warning("Released the claims of %s, which fell silent", owner)
        if self._shared:
            if self.has_lapsed:
                self._kill_runs()
                engine.poke()
            self.lease_ends = asked + self._lease
            for host in self._node.supervisor.hosts:
                host.journal.lease_ends = self.lease_ends

    def _kill_runs(self) -> None:
        for host in list(self._node.supervisor.hosts):
            if host.runs or host.actor:
                host.kill("its node lost touch with the store")

    def _lost(self) -> None:
        self._node.engine.writer.owner = 0
        self._kill_runs()

    def end(self, tx: Transaction) -> None:
        self._node.engine.writer.measures.save(tx)
        owners.release(tx, tx.owner, "its container stopped")
