"""The tasklets that this node has loaded. Nothing here changes once it is made, so any thread may read it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cached_property

from ..model.arguments import Binder
from ..model.jobs import JobView
from ..model.names import matching
from ..model.policy import Policy
from ..model.tasklets import Tasklet, Way
from ..store.catalog import TaskletKey

#: A profile's name, and the name of one of its plugins.
PluginKey = tuple[str, str]
#: A profile's name, and the name of one of its pools.
PoolKey = tuple[str, str]
#: The size of a command's own pool, which keeps a large batch from starting all of its processes at once.
RUNS_OF_A_COMMAND = 32
SCHEDULED_ORIGINS = ("schedule", "overlap")


class LoadedTasklet:
    """A tasklet of one profile, with the operator's overrides applied."""

    def __init__(self, profile: str, tasklet: Tasklet, pools: Collection[str] = ()) -> None:
        """`pools` are the names of the profile's."""
        self.profile, self.tasklet, self.pools = profile, tasklet, pools
        self.key: TaskletKey = profile, tasklet.name
        self.plugin: PluginKey = profile, tasklet.plugin
        self.policy = Policy(
            tasklet.retries, tasklet.backoff, tasklet.at_most_once, retry_on=tasklet.retry_on
        )
        #: The name under which its starts are counted for its rate, in the whole store.
        self.rate_key = f"group {tasklet.rate_group}" if tasklet.rate_group else "/".join(self.key)
        self.is_limited = bool(tasklet.rate or tasklet.concurrency)
        self.way: Way = "process" if tasklet.isolated else "coroutine" if tasklet.is_async else "thread"
        #: A shell command that names no pool takes no slot of the profile's. It has a pool to itself.
        self.own_pool: PoolKey | None = self.key if tasklet.program and not tasklet.pool else None

    @cached_property
    def binder(self) -> Binder:
        return Binder(self.tasklet)

    def pool(self, origin: str, topic: str | None) -> PoolKey:
        """The pool in which such a job runs. The topic of a submitted job is the pool that it prefers."""
        if self.own_pool:
            return self.own_pool
        if topic and origin == "demand" and topic in self.pools and not self.tasklet.pool:
            return self.profile, topic
        return self.profile, self.tasklet.pool or (
            "scheduled" if origin in SCHEDULED_ORIGINS else "on_demand"
        )


class LoadedTasklets:
    """Every loaded tasklet, by its name and by the queues that it reads."""

    def __init__(self, tasklets: Iterable[LoadedTasklet] = ()) -> None:
        self.by_key = {loaded.key: loaded for loaded in tasklets}
        #: Each queue's readers, with the one topic that each takes, or None for all.
        self.by_queue: dict[str, list[tuple[LoadedTasklet, str | None]]] = {}
        for loaded in self.by_key.values():
            for binding in loaded.tasklet.queues:
                self.by_queue.setdefault(binding.queue, []).append((loaded, binding.topic))
        self._named: dict[TaskletKey, list[LoadedTasklet]] = {}

    def named(self, profile: str, name: str) -> list[LoadedTasklet]:
        """Those that a name of any form can mean. Answers are remembered, which no thread can tell."""
        if found := self._named.get((profile, name)):
            return found
        own = (loaded.tasklet for loaded in self.by_key.values() if loaded.profile == profile)
        if matches := [self.by_key[profile, each.name] for each in matching(name, own)]:
            self._named[profile, name] = matches
        return matches

    @cached_property
    def longest_periods(self) -> dict[str, float]:
        """For how long the starts under each `rate_key` matter to one of the tasklets."""
        periods: dict[str, float] = {}
        for loaded in self.by_key.values():
            if rate := loaded.tasklet.rate:
                periods[loaded.rate_key] = max(rate[1], periods.get(loaded.rate_key, 0))
        return periods

    def replacing(self, old: Iterable[LoadedTasklet], new: Iterable[LoadedTasklet]) -> LoadedTasklets:
        gone = set(old)
        return LoadedTasklets([*(loaded for loaded in self.by_key.values() if loaded not in gone), *new])

    def readers(self, queue: str, topic: str | None) -> list[LoadedTasklet]:
        return [loaded for loaded, wanted in self.by_queue.get(queue, ()) if wanted in (None, topic)]

    def able_to_run(self, job: JobView) -> list[LoadedTasklet]:
        if job.queue:
            return self.readers(job.queue, job.topic)
        loaded = self.by_key.get((job.profile or "", job.tasklet or ""))
        return [loaded] if loaded else []
