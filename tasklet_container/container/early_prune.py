"""Pruning ahead of its schedule, when jobs finish so fast that ten minutes' worth would fill the disk."""

from ..config.container import KeepSettings
from ..store import intake, retention
from ..store.catalog import Lane
from ..store.transaction import Transaction
from .plugins.builtins import PROFILE

_PRUNE = Lane(PROFILE, "housekeeping.prune", "demand")
#: A prune that fails, say for want of room for the archive, is not tried more often than this.
_AT_MOST_EVERY = 10.0


def prune_if_crowded(tx: Transaction, keep: KeepSettings) -> None:
    if not tx.catalog.is_suspended(_PRUNE[:2]) and (setting := retention.limit_passed(tx, keep)):
        # After the delay, the batches that have just crowded the store may go too.
        job = intake.NewJob(
            _PRUNE, b"{}", delay=retention.TIME_TO_FETCH, unique="early", unique_for=_AT_MOST_EVERY
        )
        if not intake.add(tx, [job], setting).borrowed:
            tx.memory.bytes_added = 0
