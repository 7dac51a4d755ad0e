"""Start-up, boot, stop and service jobs: added and claimed in one step, by the node whose host needs them."""

from ..model.jobs import ClaimedRun
from ..model.policy import Policy
from . import claims, intake
from .catalog import Lane, TaskletKey
from .database import Database
from .schema import RUNNING
from .transaction import Transaction

_POLICY = Policy(pinned=True)


def begin(
    tx: Transaction,
    key: TaskletKey,
    purpose: str,
    owner: int,
    node: str,
    sole: bool,
    arguments: bytes = b"{}",
) -> ClaimedRun | None:
    """None where it must be the `sole` run of its tasklet with these arguments in the store, and is not."""
    lane = Lane(*key, "pinned")
    if sole and arguments in running(tx.db, key).values():
        return None
    [job] = intake.add(tx, [intake.NewJob(lane, arguments)], purpose).ids
    run, _ = claims.in_full(tx, job)
    claims.take(tx, [run], owner, node, _POLICY)
    return run


def running(db: Database, key: TaskletKey) -> dict[int, bytes]:
    """The tasklet's pinned jobs that are running on any node, with their arguments."""
    rows = db.run(
        f"SELECT id, arguments FROM jobs WHERE state = {RUNNING} AND lane IN"
        " (SELECT id FROM lanes WHERE profile = ? AND tasklet = ? AND origin = 'pinned')",
        *key,
    )
    return dict(rows)
