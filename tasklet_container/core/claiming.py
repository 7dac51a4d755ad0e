"""Claiming the ready jobs that this node has room for."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from heapq import heapify, heappop, heappush
from itertools import takewhile
from math import inf
from operator import attrgetter
from random import shuffle
from typing import Literal

from msgspec import Struct

from ..model.jobs import ClaimedRun
from ..model.policy import Policy
from ..model.tasklets import Way
from ..store import actors, claims, steps, topics
from ..store.catalog import Lane, Origin, TaskletKey
from ..store.transaction import Transaction
from .assignments import Assignment
from .limits import UNLIMITED, Limits
from .mixed_versions import VersionFilter
from .run_times import batch_size
from .tasklets import SCHEDULED_ORIGINS, LoadedTasklet, LoadedTasklets, PluginKey, PoolKey

#: Which jobs a plugin takes: all, those of schedules and those that runs wait for, or only the last kind.
Accepts = Literal["all", "scheduled", "awaited"]
#: A lane that has ready jobs, and a tasklet that could run them.
Candidate = tuple[int, LoadedTasklet]

#: A large pool is filled over several rounds, so that hosts begin while the rest is being claimed.
_MOST_AT_ONCE = 1000
#: To read so many jobs in vain costs less than a second query.
_CHEAP_TO_READ = 64


class Offer(Struct, frozen=True):
    """What one plugin's hosts can take."""

    accepts: Accepts
    #: The ways to run for which it has no host at the moment.
    closed_ways: frozenset[Way] = frozenset()
    #: How many more jobs that are under suspicion of a crash.
    suspects: int = 0


class Slots(Struct):
    #: For each pool that has any, or that may claim ahead.
    free: Mapping[PoolKey, int]
    #: The tasklets whose jobs runs are waiting for.
    awaited: Collection[TaskletKey] = ()
    #: How many of the free slots go to each of those tasklets before any other.
    lent: Mapping[TaskletKey, int] = {}
    #: How many jobs may start, for tasklets with a crowd of waiting runs.
    crowded: Mapping[TaskletKey, int] = {}
    #: After so many seconds these may change, although nothing else has.
    change_in: float | None = None
    #: For each owner and limited tasklet: how many claimed jobs wait behind another in their assignment.
    in_line: Mapping[tuple[int, TaskletKey], int] = {}
    #: How many more assignments may wait for each pool's slots, if their runs take no longer than `quick`.
    ahead: Mapping[PoolKey, int] = {}
    quick: float = 0

    def to_fill(self, pool: PoolKey) -> int:
        """How many assignments one round may make for the pool. Its free slots count first."""
        return min(self.free.get(pool, 0) + self.ahead.get(pool, 0), _MOST_AT_ONCE)


class Capacity(Struct):
    """What this node could start, as a round began."""

    node: str
    tasklets: LoadedTasklets
    slots: Slots
    #: The plugins that have a host to take work.
    offers: Mapping[PluginKey, Offer]
    #: How many seconds each tasklet's runs take.
    estimates: Mapping[TaskletKey, float] = {}
    is_stopping: bool = False


class Claims(Struct):
    assignments: list[Assignment] = []
    #: The store's time at which a job that a limit held back may go.
    again_at: float = inf


def claim_ready_jobs(tx: Transaction, capacity: Capacity) -> Claims:
    claimer, slots = _Claimer(tx, capacity), capacity.slots
    for queue in topics.ready_queues(tx) if tx.catalog.topics or tx.memory.parked else ():
        if tx.catalog.topics[queue] > topics.FEW or queue in tx.memory.parked:
            claimer.choose_topics(queue)
    by_pool, for_actors = _candidates(tx, capacity)
    pools = list(by_pool.items())
    shuffle(pools)  # Where pools share a rate group, none always has the first pick.
    for pool, candidates in pools:
        free = slots.to_fill(pool)
        for key, lent in slots.lent.items():
            share = min(lent, free)
            free -= share - claimer.fill(pool, share, [each for each in candidates if each[1].key == key])
        if not claimer.fill(pool, free, candidates) and slots.free[pool] > _MOST_AT_ONCE:
            claimer.limits.again_at = tx.now
    if for_actors:
        claimer.serve_actors(for_actors)
    claimer.limits.record_starts(claimer.assignments)
    return Claims(claimer.assignments, claimer.limits.again_at)


def _candidates(
    tx: Transaction, capacity: Capacity
) -> tuple[dict[PoolKey, list[Candidate]], dict[int, LoadedTasklet]]:
    """Those of each pool that has room, and those of actors, which need no pool."""
    by_pool: dict[PoolKey, list[Candidate]] = defaultdict(list)
    for_actors: dict[int, LoadedTasklet] = {}
    for lane_id in list(tx.memory.ready):
        lane = tx.catalog.lanes[lane_id]
        if lane.origin == "pinned":
            tx.memory.ready.discard(lane_id)
            continue
        for loaded in _able_to_run(tx, capacity.tasklets, lane):
            is_awaited = loaded.key in capacity.slots.awaited
            if capacity.is_stopping and not is_awaited:
                continue
            if lane.origin == "actor":
                for_actors[lane_id] = loaded
            elif (
                (pool := loaded.pool(lane.origin, lane.topic)) in capacity.slots.free
                and (offer := capacity.offers.get(loaded.plugin))
                and loaded.way not in offer.closed_ways
                and (
                    offer.accepts == "all"
                    or is_awaited
                    or (offer.accepts == "scheduled" and lane.origin in SCHEDULED_ORIGINS)
                )
            ):
                by_pool[pool].append((lane_id, loaded))
    return by_pool, for_actors


def _able_to_run(tx: Transaction, tasklets: LoadedTasklets, lane: Lane) -> list[LoadedTasklet]:
    if not lane.queue:
        return [loaded] if (loaded := tasklets.by_key.get((lane.profile, lane.tasklet))) else []
    if tx.catalog.queues.get(lane.queue, True):  # The queue is suspended or deleted.
        return []
    readers = [
        each for each in tasklets.readers(lane.queue, lane.topic) if not tx.catalog.is_suspended(each.key)
    ]
    shuffle(readers)
    return readers


class _ReadyJobs:
    """The ready jobs of several lanes, in the order in which they should start, read a few at a time."""

    def __init__(
        self, tx: Transaction, lanes: Collection[int], per_lane: int, filtered: dict[int, list[ClaimedRun]]
    ) -> None:
        """`filtered` has, for the lanes of which this node may take only some jobs, all that it may take."""
        self._tx, self._filtered = tx, filtered
        self._rows = claims.peek(tx, [lane for lane in lanes if lane not in filtered], per_lane)
        #: For each lane that may have more than has been read: how many were last asked for.
        self._asked = {lane: per_lane for lane, rows in self._rows.items() if len(rows) == per_lane}
        self._rows |= {lane: rows for lane, rows in filtered.items() if rows}
        self._heads = [rows[0] for rows in self._rows.values()]
        heapify(self._heads)
        self.taken: dict[int, list[ClaimedRun]] = defaultdict(list)

    def pop_first(self) -> ClaimedRun | None:
        """The most urgent job. Its lane is left out from now on, unless `take` follows."""
        return heappop(self._heads) if self._heads else None

    def take(self, first: ClaimedRun, most: int, room_beyond: int) -> list[ClaimedRun]:
        """`first`, and those of its lane that can go with it, as far as they go before other lanes' jobs.

        `most` fit in this assignment, and `room_beyond` more in the slots that are still free.
        """
        lane, heads = first.lane, self._heads
        rows = self._rows[lane]
        before_others = bisect_left(rows, heads[0]) if heads else len(rows)
        runs = list(takewhile(attrgetter("arguments"), rows[: min(before_others, most)]))
        self.taken[lane] += runs
        del rows[: len(runs)]
        if not rows and lane in self._asked and (room := most - len(runs) + room_beyond):
            asked = self._asked[lane] = min(self._asked[lane] * 4, room + 1)
            rows += claims.peek_after(self._tx, lane, (runs[-1].priority, runs[-1].job), asked)
            if len(rows) < asked:
                del self._asked[lane]
        if rows:
            heappush(heads, rows[0])
        elif lane in self._asked:
            heads.clear()  # The rest of this lane is unread, and may go before the other lanes' jobs.
        elif lane not in self._filtered:
            self._tx.memory.ready.discard(lane)
        return runs


class _Claimer:
    def __init__(self, tx: Transaction, capacity: Capacity) -> None:
        self._tx, self._capacity = tx, capacity
        self.limits = Limits(tx, capacity.tasklets, capacity.slots.crowded, capacity.slots.in_line)
        self.assignments: list[Assignment] = []
        self._suspects: dict[PluginKey, int] = defaultdict(int)

    def _most_jobs(self, loaded: LoadedTasklet, origin: Origin, free: int) -> int:
        """How many of the tasklet's jobs could go into so many slots."""
        slots = min(free, self.limits.assignments_left(loaded))
        return min(
            self.limits.jobs_left(loaded, origin), slots * batch_size(loaded, self._capacity.estimates)
        )

    def choose_topics(self, queue: str) -> None:
        """Have those of the queue's lanes among the ready ones from which its readers could take jobs."""
        tx, jobs = self._tx, 0
        readers = (
            () if tx.catalog.queues.get(queue, True) else self._capacity.tasklets.by_queue.get(queue, ())
        )
        for loaded, _ in readers:
            if free := self._capacity.slots.to_fill(loaded.pool("queue", None)):
                # With mixed versions, any number of the first jobs may be for other nodes.
                jobs += (
                    UNLIMITED if loaded.key in tx.catalog.versions else self._most_jobs(loaded, "queue", free)
                )
        topics.bring_forward(tx, queue, jobs, [topic for _, topic in readers if topic is not None])

    def fill(self, pool: PoolKey, free: int, candidates: list[Candidate]) -> int:
        """Returns how many slots are left. Where several tasklets read one lane, each gets its turn."""
        while candidates and free:
            by_lane: dict[int, LoadedTasklet] = {}
            later = []
            for lane, loaded in candidates:
                if lane in by_lane:
                    later.append((lane, loaded))
                elif self.limits.may_start(loaded, lane):
                    by_lane[lane] = loaded
            if by_lane:
                free = self._fill_from(pool, free, by_lane)
            candidates = later
        return free

    def _read_ready_jobs(self, free: int, by_lane: dict[int, LoadedTasklet]) -> _ReadyJobs:
        tx, lanes = self._tx, self._tx.catalog.lanes
        most = max(self._most_jobs(loaded, lanes[lane].origin, free) for lane, loaded in by_lane.items())
        filtered = {
            lane: versions.peek(lane, most)
            for lane, loaded in by_lane.items()
            if loaded.key in tx.catalog.versions
            and (versions := VersionFilter(tx, loaded, self._capacity.node)).is_needed
        }
        per_lane = max(most // len(by_lane), min(most, _CHEAP_TO_READ // len(by_lane)), 1) + 1
        return _ReadyJobs(tx, by_lane, per_lane, filtered)

    def _fill_from(self, pool: PoolKey, free: int, by_lane: dict[int, LoadedTasklet]) -> int:
        """The last `ahead` of the `free` are not slots, but places in line for one."""
        tx, limits, lanes = self._tx, self.limits, self._tx.catalog.lanes
        ahead = max(self._capacity.slots.to_fill(pool) - self._capacity.slots.free[pool], 0)
        sizes = {loaded: batch_size(loaded, self._capacity.estimates) for loaded in by_lane.values()}
        ready = self._read_ready_jobs(free, by_lane)
        #: The assignment that short jobs join, and the part of it that is empty. There is one for each
        #: limited tasklet, and one for the others of each plugin and way.
        open_batches: dict[Hashable, tuple[Assignment, float]] = {}
        while first := ready.pop_first():
            loaded = by_lane[first.lane]
            if not (allowed := limits.jobs_left(loaded, lanes[first.lane].origin)):
                continue
            size, from_queue = sizes[loaded] if first.arguments else 1, bool(lanes[first.lane].queue)
            slots = min(free - ahead, allowed, limits.assignments_left(loaded)) if size == 1 else 0
            if slots > 1 and first.arguments:
                # Jobs that travel alone are still taken together, as thousands of coroutines may start.
                runs = ready.take(first, slots, free - slots)
                limits.spend(loaded, len(runs), slots=len(runs))
                free, in_lane = free - len(runs), {first.lane: (loaded, from_queue)}
                self.assignments += [
                    Assignment(loaded.plugin, pool, tx.owner, loaded.way, [run], in_lane) for run in runs
                ]
                continue
            kind = loaded if loaded.is_limited else (loaded.plugin, loaded.way)
            assignment, room = open_batches.get(kind, (None, 0.0))
            if size == 1 or assignment is None or not _fitting(room, size):
                if free <= ahead and not (free and self._may_wait(loaded)):
                    break
                if not limits.assignments_left(loaded):
                    open_batches.pop(kind, None)  # Or the tasklet's later jobs would pass this one.
                    continue
                assignment, room = Assignment(loaded.plugin, pool, tx.owner, loaded.way), 1.0
                if not first.arguments and not self._read_in_full(first, loaded, assignment):
                    continue
                assignment.is_ahead = free <= ahead
                free -= 1
                self.assignments.append(assignment)
            runs = ready.take(first, min(allowed, _fitting(room, size)), free * sizes[loaded])
            limits.spend(loaded, len(runs), slots=0 if assignment.runs else 1)
            assignment.add(loaded, runs, from_queue)
            if size > 1:
                open_batches[kind] = assignment, room - len(runs) / size
        self._claim([(by_lane[lane], runs) for lane, runs in ready.taken.items()])
        return free

    def _may_wait(self, loaded: LoadedTasklet) -> bool:
        """Whether its jobs are quick, and nothing counts on their claim to mean a start."""
        tx, capacity = self._tx, self._capacity
        return (
            capacity.estimates.get(loaded.key, inf) <= capacity.slots.quick
            and not (loaded.is_limited or loaded.tasklet.at_most_once)
            and tx.memory.next_expiry > tx.now + 1
        )

    def _read_in_full(self, run: ClaimedRun, loaded: LoadedTasklet, assignment: Assignment) -> bool:
        """Fill in the arguments of a job that travels alone. False for a suspect that must wait."""
        whole, is_suspect = claims.in_full(self._tx, run.job)
        # An isolated job and a command have their own processes in any case.
        if is_suspect and not (loaded.tasklet.isolated or loaded.tasklet.program):
            self._suspects[loaded.plugin] += 1
            if self._suspects[loaded.plugin] > self._capacity.offers[loaded.plugin].suspects:
                return False
            assignment.is_suspect = True
        run.arguments = whole.arguments
        return True

    def serve_actors(self, by_lane: dict[int, LoadedTasklet]) -> None:
        tx = self._tx
        ready = actors.ready_jobs(tx, list(by_lane))
        tx.memory.ready -= by_lane.keys() - {lane for _, lane, *_ in ready}
        for job, lane, actor, life, node in ready:
            if node in (None, tx.owner) and self.limits.may_start(loaded := by_lane[lane], lane):
                run, _ = claims.in_full(tx, job)
                if VersionFilter(tx, loaded, self._capacity.node).leaves(run):
                    continue
                assignment = Assignment(
                    loaded.plugin, None, tx.owner, loaded.way, actor=actor, actor_life=life
                )
                assignment.add(loaded, [run])
                self.limits.spend(loaded, 1, slots=1)
                self.assignments.append(assignment)
                actors.set_owner(tx, actor, tx.owner)
                self._claim([(loaded, assignment.runs)])

    def _claim(self, taken: list[tuple[LoadedTasklet, list[ClaimedRun]]]) -> None:
        """Each list is of one lane. Lanes with the same policy share a statement."""
        tx, node = self._tx, self._capacity.node
        by_policy: dict[Policy, list[ClaimedRun]] = defaultdict(list)
        for loaded, runs in taken:
            if loaded.tasklet.is_flow:
                steps.add_histories(tx, runs)
            if (lane := tx.catalog.lanes[lane_id := runs[0].lane]).queue:
                lane_id = tx.lane(Lane(*loaded.key, "queue", lane.queue, lane.topic))
                claims.take(tx, runs, tx.owner, node, loaded.policy, into=lane_id)
            else:
                by_policy[loaded.policy] += runs
            self.limits.count_claimed(lane_id, len(runs))
        for policy, runs in by_policy.items():
            claims.take(tx, runs, tx.owner, node, policy)


def _fitting(room: float, size: int) -> int:
    """How many jobs fit in that part of an assignment, if `size` fill it. The margin absorbs rounding."""
    return int(room * size + 0.01)
