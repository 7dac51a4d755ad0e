"""The one owner of this node's runs, its pools' slots, and its runs' waits for other jobs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import count

from msgspec import Struct

from ..model.flows import StepWrite
from ..model.jobs import ClaimedRun, Ending, Error, Outcome
from ..model.messages import Beat, LogChunk
from ..model.tasklets import Way
from ..store.catalog import TaskletKey
from ..store.rates import Settlement
from .assignments import Assignment, Run
from .claiming import Slots
from .reports import LastWords, Reports
from .run_times import RunTimes
from .tasklets import LoadedTasklet, PoolKey
from .waits import Wait, WaitGraph

#: A tasklet with this many waiting runs starts no more, so that free slots go to what they wait for.
CROWD = 100
#: While nothing at all is working, a crowded tasklet may still start a job this often. What a wait needs
#: is known only so far, and the rest could be among that tasklet's jobs.
TRICKLE_EVERY = 1.0
#: Once the job that a run waits for has ended, a slot is kept for that run this long.
KEPT_FOR = 0.05
#: The runs that hold a pool's slots may be waiting for a lock or an executor's thread that a resuming run
#: holds. So after this long, one resuming run may go on beside them.
SQUEEZE_IN_AFTER = 2.0


class Pool(Struct):
    size: int
    busy: int = 0


class Runs:
    """An assignment takes its slot in `accept`, and gives it up in `release` or while its run waits.

    Other parts read these fields, and change them only through the methods.
    """

    def __init__(self, times: RunTimes) -> None:
        self.times = times
        self.pools: dict[PoolKey, Pool] = {}
        #: The free slots of each pool that has any. It is kept current because each shell command has a
        #: pool of its own, so there can be too many to count in each round.
        self._free: dict[PoolKey, int] = {}
        self.waits: set[Wait] = set()
        #: By host, then by job. After a lost lease, a job can be in a dying host and a new one at once.
        self._by_host: dict[int, dict[int, Run]] = {}
        #: By host, then by id. Those whose host is still starting are under zero.
        self._assignments: dict[int, dict[int, Assignment]] = {0: {}}
        #: Waits that are over, oldest first: since when, and what to call once their run has a slot again.
        self._resuming: dict[Wait, tuple[float, Callable[[], object]]] = {}
        #: Waits that are about to be over, and until when a slot is kept for each.
        self._kept: dict[Wait, float] = {}
        #: Assignments whose jobs were taken back from a stalled host, until that host answers.
        self.recalled: set[Assignment] = set()
        #: Batches of a tasklet with a limit, until none of their jobs waits behind another.
        self._limited: dict[Assignment, LoadedTasklet] = {}
        self._reports = Reports()
        self._ids = count(1)
        self._trickled_at = 0.0

    # Looking

    def __iter__(self) -> Iterator[Run]:
        return (run for runs in self._by_host.values() for run in runs.values())

    def find(self, job: int | None) -> Run | None:
        return next((runs[job] for runs in reversed(self._by_host.values()) if job in runs), None)

    def assignments_in(self, host: int) -> Mapping[int, Assignment]:
        return self._assignments.get(host, {})

    def in_hosts(self) -> Iterator[Assignment]:
        return (each for host, placed in self._assignments.items() if host for each in placed.values())

    def holds(self, assignment: Assignment) -> bool:
        return assignment.id in self.assignments_in(assignment.host)

    def stalled_ways(self, host: int) -> set[Way]:
        return {assignment.way for assignment in self.recalled if assignment.host == host}

    def held_jobs(self) -> set[int]:
        """Every job that this node knows it has claimed."""
        without_host = {run.job for assignment in self._assignments[0].values() for run in assignment.runs}
        return without_host.union(*self._by_host.values())

    def wait_graph(self) -> WaitGraph:
        endless = [wait for wait in self.waits if not wait.has_timeout]
        return WaitGraph(endless, {wait.run.job: wait.run.loaded.key for wait in endless})

    # Hosts and pools

    def add_host(self, host: int) -> Mapping[int, Run]:
        """Returns a live view of the host's runs, by job."""
        self._assignments[host] = {}
        return self._by_host.setdefault(host, {})

    def remove_host(self, host: int, last_words: list[LastWords]) -> None:
        """Call `end` for its runs first."""
        self._reports.last_words += last_words
        self.release(host, list(self._assignments[host]))
        del self._by_host[host], self._assignments[host]

    def resize(self, pool: PoolKey, size: int) -> None:
        self.pools.setdefault(pool, Pool(size)).size = size
        self._add_busy(pool, 0)

    # The life of an assignment

    def accept(self, assignment: Assignment, now: float) -> None:
        assignment.id, assignment.given_at = next(self._ids), now
        self._assignments[0][assignment.id] = assignment
        self._count_slot(assignment, +1)
        if loaded := assignment.limited_batch:
            self._limited[assignment] = loaded

    def place(self, assignment: Assignment, host: int, now: float) -> None:
        assignment.host, assignment.given_at, lanes = host, now, assignment.lanes
        self._assignments[host][assignment.id] = self._assignments[0].pop(assignment.id)
        self._by_host[host].update(
            {run.job: Run(run, lanes[run.lane][0], assignment) for run in assignment.runs}
        )

    def give_back(self, assignment: Assignment, delay: float = 0) -> None:
        """No host could take it. Its jobs are ready again after `delay`."""
        self.release(0, [assignment.id])
        assignment.ended = assignment.unstarted = len(assignment.runs)
        self._reports.endings += [
            Ending(run.job, run.claim, _if_unstarted(run), delay=delay) for run in assignment.runs
        ]

    def note_output(self, host: int, logs: list[LogChunk], beats: list[Beat]) -> None:
        for beat in beats:
            if run := self._by_host[host].get(beat.job):
                run.beat, run.flag = beat, run.flag and ""
        self._reports.add_output(logs, beats)

    def note_steps(self, host: int, writes: list[StepWrite]) -> None:
        for write in writes:
            write.host = host
        self._reports.steps += writes

    def end(self, host: int, endings: list[Ending]) -> list[tuple[Run, Error]]:
        """Returns the runs that ended with an error."""
        runs, failed = self._by_host[host], []
        took: dict[LoadedTasklet, list[float]] = defaultdict(list)
        for ending in endings:
            run = runs.get(ending.job)
            if run is None or run.claimed.claim != ending.claim:
                continue  # It was recalled. The store refuses an ending whose claim is over.
            del runs[ending.job]
            run.assignment.ended += 1
            if ending.started and ending.finished:
                took[run.loaded].append(ending.finished - ending.started)
            elif ending.outcome is Outcome.UNSTARTED:
                ending.outcome = _if_unstarted(run.claimed)
                run.assignment.unstarted += 1
                self.times.stop_presuming(run.loaded.key)
            if ending.error:
                failed.append((run, ending.error))
            if run.assignment.on_end:
                run.assignment.on_end(ending)
        for loaded, seconds in took.items():
            self.times.measure(loaded.key, sum(seconds) / len(seconds))
        self._reports.endings += endings
        return failed

    def release(self, host: int, assignments: list[int]) -> None:
        """The host is done with these assignments."""
        for done in map(self._assignments[host].pop, assignments):
            self.release_slot(done)
            self.recalled.discard(done)

    def recall(self, assignment: Assignment) -> None:
        self.release_slot(assignment)
        self.recalled.add(assignment)

    def release_slot(self, assignment: Assignment) -> None:
        if not assignment.waits:
            self._count_slot(assignment, -1)
        assignment.pool = None

    def take_slot(self, assignment: Assignment, pool: PoolKey) -> None:
        """For one that was claimed ahead."""
        assignment.pool = pool
        self._count_slot(assignment, +1)

    def _count_slot(self, assignment: Assignment, change: int) -> None:
        if assignment.pool:
            self._add_busy(assignment.pool, change)

    def _add_busy(self, key: PoolKey, change: int) -> None:
        pool = self.pools[key]
        pool.busy += change
        if pool.busy < pool.size:
            self._free[key] = pool.size - pool.busy
        else:
            self._free.pop(key, None)

    def to_cancel(self, jobs: Mapping[int, object]) -> list[Run]:
        """The runs of those jobs. One that has no host yet is marked, and never gets one."""
        for assignment in self._assignments[0].values():
            assignment.is_cancelled |= any(run.job in jobs for run in assignment.runs)
        return [runs[job] for runs in self._by_host.values() for job in jobs.keys() & runs.keys()]

    # Waits

    def begin_wait(self, wait: Wait) -> None:
        """Raises `InvalidInput` for a wait that could never end."""
        if wait.obstacles.caller:
            self.wait_graph().refuse_if_endless(wait)
        assignment = wait.run.assignment
        if not assignment.waits:
            self._count_slot(assignment, -1)
        assignment.waits += 1
        self.waits.add(wait)

    def ask_for_slot(self, wait: Wait, on_slot: Callable[[], object], now: float) -> None:
        """The wait is over. `free_slots` ends it once the pool has room, ahead of any new job."""
        self._resuming[wait] = now, on_slot
        self._kept.pop(wait, None)

    def end_wait(self, wait: Wait) -> None:
        """The run goes on now, whether or not its pool has room."""
        self._resuming.pop(wait, None)
        self._kept.pop(wait, None)
        if wait in self.waits:
            self.waits.remove(wait)
            wait.run.assignment.waits -= 1
            wait.run.assignment.has_resumed = True
            if not wait.run.assignment.waits:
                self._count_slot(wait.run.assignment, +1)

    def interrupt_waits(self, run: Run) -> None:
        for wait in [wait for wait in self.waits if wait.run is run] if run.assignment.waits else ():
            wait.interrupt()

    # For a round

    def take_reports(self) -> Reports:
        reports, self._reports = self._reports, Reports()
        for batch in [each for each in self._limited if not each.in_line]:
            key, starts = self._limited.pop(batch).rate_key, len(batch.runs) - batch.unstarted
            if batch.reservation:
                reports.settlements.append(Settlement(key, batch.reservation, starts))
        return reports

    def put_back(self, reports: Reports) -> None:
        """The round that took them has failed."""
        reports.absorb(self._reports)
        self._reports = reports

    def free_slots(self, now: float) -> Slots:
        """What the next round may fill. Runs resume only here, so no slot is given out twice."""
        in_line: dict[tuple[int, TaskletKey], int] = defaultdict(int)
        for batch, loaded in self._limited.items():
            in_line[batch.owner, loaded.key] += batch.in_line
        if not self.waits:
            return Slots(self._free.copy(), in_line=in_line)
        self._resume(now)
        unmet = [wait for wait in self.waits if wait not in self._resuming]
        free, awaited = self._free.copy(), {key for wait in unmet for key in wait.may_need}
        for wait in self._about_to_end(unmet, now):
            if (pool := wait.run.assignment.pool) and free.get(pool):
                free[pool] -= 1
        change_in = KEPT_FOR if self._kept else SQUEEZE_IN_AFTER if self._resuming else None
        return Slots(free, awaited, self._lent_slots(unmet), self._crowded(now), change_in, in_line)

    def _resume(self, now: float) -> None:
        tried_squeezing = set()
        for wait, (since, on_slot) in list(self._resuming.items()):
            assignment = wait.run.assignment
            pool = assignment.pool and self.pools[assignment.pool]
            if pool and pool.busy >= pool.size and assignment.waits == 1:
                if now - since < SQUEEZE_IN_AFTER or (assignment.host, assignment.pool) in tried_squeezing:
                    continue
                tried_squeezing.add((assignment.host, assignment.pool))
                beside = self._assignments[assignment.host].values()
                holders = [each for each in beside if each.pool == assignment.pool and not each.waits]
                if not holders or pool.busy > pool.size or any(each.has_resumed for each in holders):
                    continue
            self.end_wait(wait)
            on_slot()

    def _about_to_end(self, unmet: list[Wait], now: float) -> list[Wait]:
        """Otherwise the round that records a job's end would give the waiter's slot to a new job."""
        if ended := {each.job for each in self._reports.endings}:
            single = (wait for wait in unmet if len(wait.obstacles.awaited) == 1)
            self._kept |= {
                wait: now + KEPT_FOR for wait in single if ended.issuperset(wait.obstacles.awaited)
            }
        self._kept = {wait: until for wait, until in self._kept.items() if until > now}
        return list(self._kept)

    def _lent_slots(self, waits: list[Wait]) -> dict[TaskletKey, int]:
        """A waiting run lends its slot to the tasklets that it needs, unless they already hold one."""
        lent = Counter(key for wait in waits for key in wait.needs)
        for assignments in self._assignments.values() if lent else ():
            for assignment in assignments.values():
                if assignment.pool and not assignment.waits:
                    lent.subtract({loaded.key for loaded, _ in assignment.lanes.values()})
        return +lent

    def _crowded(self, now: float) -> dict[TaskletKey, int]:
        """How many jobs each tasklet with a crowd of waiting runs may start."""
        if len(self.waits) < CROWD:
            return {}
        needs: dict[TaskletKey, set[TaskletKey]] = {}
        for wait in self.waits:
            needs.setdefault(wait.run.loaded.key, set()).update(wait.needs)
        waiting = Counter(run.loaded.key for run in {wait.run for wait in self.waits})
        is_idle = not any(pool.busy for pool in self.pools.values())
        trickles = is_idle and now - self._trickled_at >= TRICKLE_EVERY
        if trickles or not is_idle:
            self._trickled_at = now
        return {key: int(trickles) for key, n in waiting.items() if n >= CROWD and not _recurses(key, needs)}


def _if_unstarted(run: ClaimedRun) -> Outcome:
    """An unstarted run takes its attempt back. But a flow that has waited began that attempt earlier."""
    return Outcome.WAITING if run.history and run.history.is_resumed else Outcome.UNSTARTED


def _recurses(key: TaskletKey, needs: Mapping[TaskletKey, set[TaskletKey]]) -> bool:
    """Whether the tasklet's waiting runs need, directly or not, more runs of the same tasklet."""
    reached = set(needs[key])
    while more := {further for each in reached for further in needs.get(each, ())} - reached:
        reached |= more
    return key in reached
