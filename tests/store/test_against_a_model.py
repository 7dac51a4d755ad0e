import os
from collections import Counter
from contextlib import closing
from unittest.mock import patch

from tasklet_container.store import topics
from tests.store.trial import Trial

#: For a longer search, set TASKLETS_TRIALS.
TRIALS = int(os.environ.get("TASKLETS_TRIALS", 0))
STEPS = 150
SITUATIONS = {
    "succeeded", "failed", "hung", "cancelled", "crashed", "interrupted", "deferred", "unstarted", "backoff",
    "duplicate", "doomed", "retried", "ahead", "shared assignment", "held by a limit", "outside claim",
    "actor's run",
}  # fmt: skip


def check(addresses):
    seen = Counter()
    for seed, address in enumerate(addresses):
        print("seed", seed)
        # In every other trial, even these few topics are parked.
        with closing(Trial(address, seed)) as trial, patch.object(topics, "FEW", seed % 2 * topics.FEW):
            for _ in range(STEPS):
                trial.step()
            trial.drain()
            seen += trial.seen
    assert set(seen) == SITUATIONS


def test_no_job_is_lost_doubled_or_stuck_and_every_limit_holds_on_sqlite(tmp_path):
    check(str(tmp_path / f"{seed}.db") for seed in range(TRIALS or 6))


def test_no_job_is_lost_doubled_or_stuck_and_every_limit_holds_on_postgresql(postgres):
    check(postgres.new_database() for _ in range(TRIALS or 2))
