"""Actors' hosts. One is started for an actor's first job, and swapped between jobs when the code changes."""

from functools import partial

from ...core.assignments import Assignment
from ...model.errors import ContainerError, LoadError
from ...store import actors
from ...store.transaction import Transaction
from ..supervisor import lifecycle
from ..supervisor.host_handle import HostHandle
from ..tasks import spawn, within
from .host_group import HostGroup
from .parts import Parts


class Actors:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self.hosts: dict[str, HostHandle] = {}
        #: The life of the actor that each host was started for.
        self._lives: dict[str, int] = {}
        #: The shortest idle time of any actor: zero if one is stopping, and None if none can expire.
        self.shortest_idle: float | None = 0
        self._is_sweeping = False
        self._ending: set[str] = set()

    def run(self, group: HostGroup, assignment: Assignment) -> None:
        assert assignment.actor
        host = self.hosts.get(actor := assignment.actor)
        is_current = host and host.state == "serving" and host.version is group.version
        if is_current and self._lives[actor] == assignment.actor_life:
            self._parts.supervisor.assign(host, assignment)
        else:
            spawn(self._start(group, assignment, actor))

    async def _start(self, group: HostGroup, assignment: Assignment, actor: str) -> None:
        await self._end_host(actor, "the plugin was reloaded")
        await group.changed.until(lambda: group.version or group.is_closed)
        host = None
        # If the lease was lost meanwhile, the job has been claimed anew, and that claim starts the host.
        if group.version and not group.is_closed and assignment.owner == self._parts.store.owner:
            try:
                host = await group.start_host(group.version, "actor", actor)
                self.hosts[actor], self._lives[actor] = host, assignment.actor_life
            except LoadError as error:
                group.log.error("Actor %s could not be started: %s", actor, error)
        delay = 0 if group.is_closed else lifecycle.HOSTLESS_DELAY
        await self._parts.supervisor.assign_late(
            host if host and host.state == "serving" else None, assignment, delay
        )

    async def _end_host(self, actor: str, why: str) -> None:
        if actor in self.hosts:
            await within(lifecycle.retire(self._parts.supervisor, self.hosts[actor], why), None)
            self._forget(actor)

    def _forget(self, actor: str) -> None:
        self.hosts.pop(actor, None)
        self._lives.pop(actor, None)

    def watch(self) -> None:
        """An actor has been made or told to stop, so sweeps must look at the store again."""
        self.shortest_idle = 0

    def sweep(self) -> None:
        """End the actors that are spent, and let go of those whose plugin is no longer here."""
        is_needed = self.shortest_idle is not None or self._parts.store.is_shared or self._orphans()
        if is_needed and not self._is_sweeping:
            self._is_sweeping = True
            spawn(self._sweep())

    def _orphans(self) -> list[str]:
        loaded = self._parts.tasklets.by_key
        return [
            actor
            for actor, host in self.hosts.items()
            if host.state == "gone" and not any(each.key in loaded for each in host.tasklets.values())
        ]

    async def _sweep(self) -> None:
        store = self._parts.store
        for actor in self._orphans():
            self._forget(actor)
            store.write_until_stored(partial(actors.set_owner, actor=actor, owner=None))
        try:
            spent, self.shortest_idle = await store.try_write(_spent_actors, may_be_concurrent=True)
        except ContainerError:
            return
        finally:
            self._is_sweeping = False
        for actor in set(spent) - self._ending:
            self._ending.add(actor)
            spawn(self._end(actor))

    async def _end(self, actor: str) -> None:
        await self._end_host(actor, f"actor {actor} was stopped")
        await self._parts.store.write_until_stored(lambda tx: actors.remove(tx, actor))
        self._ending.discard(actor)


def _spent_actors(tx: Transaction) -> tuple[list[str], float | None]:
    """It writes only if some actor can end by itself, because that holds up other nodes."""
    if actors.shortest_idle(tx.db) is None:
        return [], None
    return actors.spent(tx, tx.owner), actors.shortest_idle(tx.db)
