"""Actors' hosts. One is started for an actor's first job, and swapped between jobs when the code changes."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ...model.errors import ContainerError, LoadError
from ...store import actors
from ..dispatch.plan import Parcel
from ..tasks import spawn, within
from . import lifecycle
from .host import Host

if TYPE_CHECKING:
    from ..node import Node
    from ..plugins.plugin import Plugin


class Actors:
    def __init__(self, node: Node) -> None:
        self._node = node
        #: By id, with the life of the actor that it was started for.
        self.hosts: dict[str, tuple[int, Host]] = {}
        #: Whether some actor is stopping or can expire.
        self.need_watching = True
        self._sweeping = False
        self._ending: set[str] = set()

    def run(self, plugin: Plugin, parcel: Parcel) -> None:
        assert parcel.actor
        actor, life = parcel.actor
        known_life, host = self.hosts.get(actor, (0, None))
        if host and known_life == life and host.state == "serving" and host.version is plugin.version:
            self._node.dispatcher.hand_over(host, parcel)
        else:
            self._node.dispatcher.in_transit.add(parcel)
            spawn(self._start(plugin, parcel, actor, life))

    async def _start(self, plugin: Plugin, parcel: Parcel, actor: str, life: int) -> None:
        await self._end_host(actor, "the plugin was reloaded")
        await plugin.changed.until(lambda: plugin.version or plugin.closed)
        host = None
        # If the lease was lost meanwhile, the job has been claimed anew, and that claim starts the host.
        if plugin.version and not plugin.closed and parcel.owner == self._node.engine.writer.owner:
            try:
                host = await plugin.start_host(plugin.version, "actor", actor)
                self.hosts[actor] = life, host
            except LoadError as error:
                plugin.log.error("Actor %s could not be started: %s", actor, error)
        is_usable = host is not None and host.state == "serving"
        self._node.dispatcher.hand_over(
            host if is_usable else None, parcel, delay=lifecycle.HOSTLESS_DELAY * (not plugin.closed)
        )

    async def _end_host(self, actor: str, why: str) -> None:
        if actor in self.hosts:
            await within(lifecycle.retire(self._node, self.hosts[actor][1], why), None)
            self.hosts.pop(actor, None)

    def sweep(self) -> None:
        """End the actors that are spent, and let go of those whose plugin is no longer here."""
        if not self._sweeping and (self.need_watching or self._node.engine.shared or self._orphans()):
            self._sweeping = True
            spawn(self._sweep())

    def _orphans(self) -> list[str]:
        takers = self._node.dispatcher.takers.by_key
        return [
            actor
            for actor, (_, host) in self.hosts.items()
            if host.state == "gone" and not any(taker.key in takers for taker in host.takers.values())
        ]

    async def _sweep(self) -> None:
        engine = self._node.engine
        for actor in self._orphans():
            del self.hosts[actor]
            engine.insist(partial(actors.set_owner, actor=actor, owner=None))
        try:
            spent, self.need_watching = await engine.attempt(
                lambda tx: (actors.spent(tx, tx.owner), actors.need_watching(tx.db))
            )
        except ContainerError:
            return
        finally:
            self._sweeping = False
        for actor in set(spent) - self._ending:
            self._ending.add(actor)
            spawn(self._end(actor))

    async def _end(self, actor: str) -> None:
        await self._end_host(actor, f"actor {actor} was stopped")
        await self._node.engine.insist(lambda tx: actors.remove(tx, actor))
        self._ending.discard(actor)
