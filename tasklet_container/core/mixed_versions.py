"""Which jobs this node leaves to others, while nodes have different versions of a tasklet."""

from math import inf

from ..model.arguments import Binder
from ..model.encoding import exact_decoder
from ..model.jobs import ClaimedRun
from ..model.tasklets import Tasklet
from ..store import claims
from ..store.transaction import PassedOver, Transaction
from .tasklets import LoadedTasklet

#: How much of a lane one round passes over, in jobs, and in the bytes of their arguments.
_MOST_JOBS, _MOST_BYTES = 1000, 1 << 20
#: For how many seconds the jobs that were passed over are not read again: this, and so much for each.
_REST, _REST_PER_JOB = 1.0, 0.001
_read_arguments = exact_decoder()


class VersionFilter:
    """A job is left to another version that takes its arguments, if this node's version does not.

    A flow that last ran on another node is also left to a newer version, as its steps may be that one's.
    A job that no version takes is claimed as usual, and fails with the reason.
    """

    def __init__(self, tx: Transaction, loaded: LoadedTasklet, node: str) -> None:
        self._tx, self._loaded, self._node = tx, loaded, node
        #: The other versions that may have a better claim to a job, each with whether it is the newer.
        self._others: list[tuple[Tasklet, Binder, bool]] = []
        is_newer = True
        for other, owners in tx.catalog.versions.get(loaded.key, ()):
            if tx.owner in owners:
                is_newer = False
            elif other.parameters != loaded.tasklet.parameters or (is_newer and other.is_flow):
                self._others.append((other, Binder(other), is_newer))

    @property
    def is_needed(self) -> bool:
        return bool(self._others)

    def leaves(self, run: ClaimedRun) -> bool:
        """The run must have its arguments."""
        if not self._others:
            return False
        lane, given = self._tx.catalog.lanes[run.lane], _read_arguments(run.arguments)

        def fits(tasklet: Tasklet, binder: Binder) -> bool:
            if not lane.queue:
                return binder.accepts(given)
            reads = any(it.queue == lane.queue and it.topic in (None, lane.topic) for it in tasklet.queues)
            return reads and binder.accepts({first.name: given for first in tasklet.parameters[:1]})

        if not fits(self._loaded.tasklet, self._loaded.binder):
            return any(fits(other, binder) for other, binder, _ in self._others)
        return (
            run.claim > 1
            and any(is_newer and it.is_flow and fits(it, binder) for it, binder, is_newer in self._others)
            and claims.last_run_by(self._tx, run.job) != self._node
        )

    def peek(self, lane: int, limit: int) -> list[ClaimedRun]:
        """The first of a lane's ready jobs that are for this node.

        A long line of others' jobs is not read anew in each round, but only after a rest. By then a job
        for this node may have come in among them.
        """
        tx, key = self._tx, (lane, self._loaded.key)
        tx.db.require_exclusive()  # Or the jobs that it passes over would be hidden from other nodes.
        passed = tx.memory.passed_over.get(key)
        if passed is None or tx.now >= passed.until:
            passed = tx.memory.passed_over[key] = PassedOver()
        taken: list[ClaimedRun] = []
        jobs = size = 0
        after = passed.last
        while len(taken) < limit and (page := claims.peek_after(tx, lane, after, limit + jobs)):
            for run in page:
                whole = run if run.arguments else claims.in_full(tx, run.job)[0]
                after = run.priority, run.job
                if not self.leaves(whole):
                    taken.append(run)
                    continue
                if not taken:
                    passed.last, passed.jobs = after, passed.jobs + 1
                jobs, size = jobs + 1, size + len(whole.arguments)
                if jobs >= _MOST_JOBS or size >= _MOST_BYTES:
                    return taken
        if passed.until == inf:
            passed.until = tx.now + _REST + passed.jobs * _REST_PER_JOB
        return taken
