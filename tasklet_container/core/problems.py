"""Finding what needs a person, from the store and from what one node knows."""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from ..model.jobs import iso
from ..model.problems import Problem, ProblemKey, ProblemKind
from ..model.reporting import counted
from ..model.secrets import mask_text
from ..model.text import format_duration, harmless
from ..store import descriptions, events, inbox, owners, problems, views
from ..store.catalog import TaskletKey
from ..store.database import Database
from ..store.problems import Backlog, Ended
from ..store.transaction import Transaction
from .tasklets import LoadedTasklets, PoolKey

#: How long a tasklet that fails now and then must go without a failure.
CALM = 900.0
#: These kinds come and go in ordinary work, so each must last this long before it counts.
MUST_LAST: dict[ProblemKind, float] = {"starved": 60.0, "stranded": 10.0}
#: Any node that has the tasklet can tell whether one of these is over. The others are one node's own.
_IN_THE_STORE = ("failing", "overdue", "missed", "stranded")
_LONGEST_MESSAGE = 500


class NodeView(Struct):
    """What only the node knows."""

    owner: int
    tasklets: LoadedTasklets
    #: Its plugins and profiles that are not loaded, its flapping services, and its disk.
    found: list[Problem]
    #: Profiles and plugins that are loading or broken, so that their tasklets are not known.
    #: A whole profile has an empty plugin.
    unknown: set[tuple[str, str]]
    #: The pools with no free thread, and the tasklets that hold their threads.
    full_pools: Mapping[PoolKey, list[str]]
    #: A node that has just started cannot yet tell that a service is steady, or that a pool has room.
    is_new: bool
    #: Since when each problem of `MUST_LAST` has been seen, with the same job.
    seen_since: Mapping[tuple[ProblemKey, int | None], float]


class Review:
    """One look at the store. It writes nothing until `record`."""

    def __init__(self, db: Database, node: NodeView, now: float) -> None:
        self._db, self._node, self._now = db, node, now
        self._before = problems.read(db)
        #: Every problem, as it now stands.
        self.after = dict(self._before)
        self.seen_since: dict[tuple[ProblemKey, int | None], float] = {}
        #: When the passing of time alone may next change something.
        self.again_at = inf
        loaded_by = descriptions.loaded_by(db) if db.shared else {}
        #: The tasklets that another node has, and of which this one has no newer version.
        self._elsewhere = {key for key, owner in loaded_by.items() if owner != node.owner}
        backlogs = problems.backlogs(db)
        found = [*node.found, *self._of_outcomes(), *self._starved(backlogs), *self._stranded(backlogs)]
        lasting = {it.key: it for it in found if not self._is_for_another_node(it) and self._has_lasted(it)}
        nodes = {owner for owner, *_ in owners.processes(db)} - {node.owner}
        for key, problem in lasting.items():
            self._open(problem, self._before.get(key) or Problem(*key), nodes)
        for key, problem in self._before.items():
            if problem.is_open and key not in lasting and self._can_close(problem, nodes):
                self.after[key] = self._closed(problem)
        self.changed = [each for key, each in self.after.items() if each != self._before.get(key)]
        were_open = {key for key, problem in self._before.items() if problem.is_open}
        #: Those that have opened or closed.
        self.turned = [each for each in self.changed if bool(each.is_open) != (each.key in were_open)]

    def record(self, tx: Transaction) -> "Review":
        problems.save(tx, self.changed)
        announce(tx, self.turned)
        return self

    def _open(self, found: Problem, known: Problem, other_nodes: set[int]) -> None:
        if known.is_open and known.owner in other_nodes and found.kind not in _IN_THE_STORE:
            return  # Nodes that word one problem differently would overwrite each other for ever.
        self.after[found.key] = replace(
            found,
            message=harmless(mask_text(found.message)[:_LONGEST_MESSAGE]),
            is_open=True,
            since=known.since if known.is_open else found.since or self._now,
            openings=known.openings + (not known.is_open),
            owner=known.owner if known.is_open and known.owner in other_nodes else self._node.owner,
        )

    def _closed(self, problem: Problem) -> Problem:
        if problem.kind == "failing" and (problem.profile, problem.subject) not in self._node.tasklets.by_key:
            return replace(problem.closed(), mark=0.0)  # Its failure counts again if the tasklet comes back.
        return problem.closed()

    def _is_for_another_node(self, problem: Problem) -> bool:
        """Versions of a tasklet may expect different things of it, so one node alone finds it overdue."""
        key = problem.profile, problem.subject
        if problem.kind in ("failing", "missed"):
            return key in self._elsewhere and key not in self._node.tasklets.by_key
        return problem.kind == "overdue" and key in self._elsewhere

    def _can_close(self, problem: Problem, other_nodes: set[int]) -> bool:
        if self._is_for_another_node(problem):
            return False
        if problem.kind in _IN_THE_STORE and (problem.profile, problem.subject) in self._node.tasklets.by_key:
            return True
        if problem.owner in other_nodes or self._is_unknown(problem.profile, problem.subject):
            return False
        is_inherited = self._node.is_new and problem.owner != self._node.owner
        return not (is_inherited and problem.kind in ("flapping", "starved"))

    def _is_unknown(self, profile: str, name: str) -> bool:
        return not self._node.unknown.isdisjoint({(profile, ""), (profile, name.partition(".")[0])})

    def _has_lasted(self, problem: Problem) -> bool:
        known = self._before.get(problem.key)
        if problem.kind not in MUST_LAST or (known and known.is_open):
            return True
        which = problem.key, problem.job
        since = self.seen_since[which] = self._node.seen_since.get(which, self._now)
        return self._has_come(since + MUST_LAST[problem.kind])

    def _has_come(self, instant: float) -> bool:
        if instant > self._now:
            self.again_at = min(self.again_at, instant)
        return instant <= self._now

    def _of_outcomes(self) -> Iterator[Problem]:
        """The three kinds that a success ends."""
        loaded = self._node.tasklets.by_key
        failures: dict[TaskletKey, Ended] = {
            key[1:]: Ended() for key, known in self._before.items() if key[0] == "failing" and known.is_open
        }
        for lane, ended in problems.latest_failures(self._db):
            tasklet = loaded[lane[:2]].tasklet if lane[:2] in loaded else None
            # A service that fails is flapping, and a start-up that fails leaves its plugin not loaded.
            if tasklet and not (lane.origin == "pinned" and (tasklet.service or tasklet.on_start)):
                failures[lane[:2]] = max(ended, failures.get(lane[:2], ended))
        expected = {key: limit for key, each in loaded.items() if (limit := each.tasklet.expect_success)}
        missed = problems.missed_and_not_made_up(self._db)
        successes = problems.latest_successes(self._db, {*failures, *expected, *missed})
        for key, failure in failures.items():
            if key in loaded:
                yield from self._failing(key, failure, successes.get(key, Ended()))
        for key, limit in expected.items():
            yield from self._overdue(key, limit, successes.get(key, Ended()).at)
        for key, (slot, reason) in missed.items():
            if key in loaded and successes.get(key, Ended()).at < slot:
                yield Problem("missed", *key, f"The slot at {_utc(slot)} was missed: {reason}", since=slot)

    def _failing(self, key: TaskletKey, failure: Ended, success: Ended) -> Iterator[Problem]:
        known = self._before.get(("failing", *key)) or Problem("failing", *key)
        reported = Ended(known.mark, known.job or 0)
        if failure > reported:
            # Where a success has followed before anyone could have mended it, the tasklet is a busy one.
            is_intermittent = success > failure or known.held_until > failure.at
            held_until = failure.at + CALM if is_intermittent else 0.0
            if not self._has_come(held_until) or failure > success:
                error = views.outcome(self._db, failure.job, self._now).error
                cause = ": ".join(dict.fromkeys(filter(None, (error.type, error.message)))) if error else ""
                message = f"Job {failure.job} failed{' (others succeed)' * is_intermittent}: {cause}"
                yield Problem("failing", *key, message, failure.job, failure.at, held_until, since=failure.at)
        elif known.is_open:
            # The hold ends early when the failed job has been retried or deleted.
            is_held = failure == reported and not self._has_come(known.held_until)
            if is_held or reported > success:
                yield known

    def _overdue(self, key: TaskletKey, limit: float, succeeded_at: float) -> Iterator[Problem]:
        known = self.after.setdefault(("overdue", *key), Problem("overdue", *key, mark=self._now))
        if self._has_come(due := (succeeded_at or known.mark) + limit):
            last = f"the last was at {_utc(succeeded_at)}" if succeeded_at else "there has been none"
            message = f"A success is expected every {format_duration(limit)}, and {last}"
            yield Problem("overdue", *key, message, mark=known.mark, since=due)

    def _starved(self, backlogs: list[Backlog]) -> Iterator[Problem]:
        for lane, _, head in backlogs:
            loaded = self._node.tasklets.by_key.get(lane[:2])
            if loaded and head and lane.is_scheduled:
                pool = loaded.pool(lane.origin, lane.topic)
                if holders := self._node.full_pools.get(pool):
                    message = (
                        f"It waits for a thread of pool {pool[1]}, which is busy with {', '.join(holders)}"
                    )
                    yield Problem("starved", *lane[:2], message, head)

    def _stranded(self, backlogs: list[Backlog]) -> Iterator[Problem]:
        waiting: Counter[TaskletKey] = Counter()
        for lane, queued, _ in backlogs:
            if lane[:2] not in self._node.tasklets.by_key and not self._is_unknown(*lane[:2]):
                waiting[lane[:2]] += queued
        for key in waiting.keys() - self._elsewhere:
            yield Problem(
                "stranded", *key, f"It is not loaded, and has {counted(waiting[key], 'job')} queued"
            )
        for key in inbox.waited_for(self._db):
            if key not in waiting and not self._is_unknown(*key):
                yield Problem("stranded", *key, "It is not loaded, and entries wait for it: tasklets inbox")


def announce(tx: Transaction, turned: list[Problem]) -> None:
    """Emit the events of problems that have just opened or closed."""
    events.emit(tx, "problem.opened", [each.shown() for each in turned if each.is_open])
    events.emit(tx, "problem.closed", [each.shown() for each in turned if not each.is_open])


def dismiss(tx: Transaction, tasklets: list[TaskletKey]) -> None:
    """Close each tasklet's `failing` until its next failure."""
    known = problems.read(tx.db)
    closed = [it.closed() for key in tasklets if (it := known.get(("failing", *key))) and it.is_open]
    problems.save(tx, closed)
    announce(tx, closed)


def _utc(instant: float) -> str:
    return f"{iso(instant)}"[:19].replace("T", " ") + " UTC"
