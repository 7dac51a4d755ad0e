"""What this node can run: its loaded tasklets, and the pools that they run in."""

from __future__ import annotations

from functools import cached_property
from typing import Protocol

from ...model.arguments import Binder
from ...model.policy import Policy
from ...model.tasklets import Tasklet
from ...store.catalog import TaskletKey

#: A thread is handed about this much work at once, where jobs are short.
HAND_OVER_SECONDS = 0.004
MOST_AT_ONCE = 512
_OVERHEAD = 5e-6


class Pool:
    def __init__(self, name: str, size: int) -> None:
        self.name, self.size, self.used = name, size, 0


class Provider(Protocol):
    """The plugin that a tasklet belongs to, as far as dispatching is concerned."""

    @property
    def accepting(self) -> bool: ...
    @property
    def pools(self) -> dict[str, Pool]: ...
    async def publish(self) -> None: ...


class Taker:
    """A tasklet as loaded here, with the operator's overrides applied."""

    def __init__(self, profile: str, tasklet: Tasklet, provider: Provider) -> None:
        self.profile, self.tasklet, self.provider = profile, tasklet, provider
        self.key: TaskletKey = profile, tasklet.name
        self.policy = Policy(tasklet.retries, tasklet.backoff, tasklet.at_most_once)
        #: How long its runs take, once one has been measured.
        self.seconds: float | None = None
        #: Until it is measured. A wrong guess costs the jobs behind it one take-back.
        self.is_presumed_short = False
        self._alone = bool(tasklet.at_most_once or tasklet.rate or tasklet.concurrency)

    @cached_property
    def binder(self) -> Binder:
        return Binder(self.tasklet)

    @property
    def at_once(self) -> int:
        """How many of its jobs one thread may be handed."""
        if self._alone:
            return 1
        if self.seconds is None:
            return MOST_AT_ONCE if self.is_presumed_short else 1
        return max(1, min(MOST_AT_ONCE, int(HAND_OVER_SECONDS / (self.seconds + _OVERHEAD))))

    def is_taking(self, seconds: float) -> None:
        """One of its runs has lasted this long, and goes on."""
        self.seconds = max(self.seconds or 0, seconds)

    def measure(self, seconds: float) -> None:
        """Quick to believe that it has turned slow, and slow to believe the opposite."""
        known = self.seconds
        self.seconds = (
            seconds if known is None else known + (seconds - known) * (0.5 if seconds > known else 0.25)
        )

    def pool(self, origin: str) -> Pool | None:
        default = "scheduled" if origin in ("schedule", "overlap") else "on_demand"
        return self.provider.pools.get(self.tasklet.pool or default)


class Takers:
    """Only the event loop changes it. The writer's thread looks things up, and never walks it."""

    def __init__(self) -> None:
        self.by_key: dict[TaskletKey, Taker] = {}
        self.by_queue: dict[str, list[tuple[Taker, str | None]]] = {}

    def readers(self, queue: str, topic: str | None) -> list[Taker]:
        return [taker for taker, wanted in self.by_queue.get(queue, ()) if wanted in (None, topic)]

    def replace(self, old: list[Taker], new: list[Taker]) -> None:
        by_key = self.by_key.copy()
        for taker in old:
            if by_key.get(taker.key) is taker:
                del by_key[taker.key]
        self.by_key = by_key | {taker.key: taker for taker in new}
        by_queue: dict[str, list[tuple[Taker, str | None]]] = {}
        for taker in self.by_key.values():
            for binding in taker.tasklet.queues:
                by_queue.setdefault(binding.queue, []).append((taker, binding.topic))
        self.by_queue = by_queue
