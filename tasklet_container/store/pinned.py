"""Start-up, stop and service jobs: added and claimed in one step, by the node whose host needs them."""

from ..model.jobs import ClaimedRun
from ..model.policy import Policy
from . import claims, intake
from .catalog import Lane, TaskletKey
from .transaction import Transaction

_POLICY = Policy(pinned=True)


def begin(
    tx: Transaction, key: TaskletKey, purpose: str, owner: int, node: str, sole: bool
) -> ClaimedRun | None:
    """None where it must be the `sole` run of its tasklet in the store, and is not."""
    lane = Lane(*key, "pinned")
    if sole and claims.running_by_lane(tx).get(tx.lane(lane)):
        return None
    [job] = intake.add(tx, [intake.NewJob(lane, b"{}")], purpose).ids
    run, _ = claims.in_full(tx, job)
    claims.take(tx, [run], owner, node, _POLICY)
    return run
