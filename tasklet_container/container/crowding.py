"""Pruning ahead of its schedule, when jobs finish so fast that ten minutes' worth would fill the disk."""

from ..store import intake, retention
from ..store.catalog import Lane
from ..store.transaction import Transaction
from .plugins.builtins import PROFILE

_PRUNE = Lane(PROFILE, "housekeeping.prune", "demand")
#: A prune that fails, say for want of room for the archive, is not tried more often than this.
_AT_MOST_EVERY = 10.0


def prune_if_crowded(tx: Transaction, most: int) -> None:
    if retention.is_crowded(tx.db, most) and not tx.catalog.is_suspended(_PRUNE[:2]):
        job = intake.NewJob(_PRUNE, b"{}", unique="housekeeping.prune", unique_for=_AT_MOST_EVERY)
        intake.add(tx, [job], "keep.jobs")
