"""A short chaos run keeps every promise, and its checks can fail."""

import pytest

from tests.chaos.promises import Evidence, Stored, Usage, broken_promises
from tests.chaos.soak import report, soak
from tests.conftest import need
from tests.support.postgres import find_binaries

FORGETS_RECEIPTS = """
import sys
if "container.main" in " ".join(sys.orig_argv):
    from tasklet_container.store import receipts
    receipts.once = lambda tx, request, operation: operation(tx)
"""


def broken(seen):
    return {promise for promise, cases in broken_promises(seen).items() if cases}


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_every_promise_is_kept_under_chaos(tmp_path, store):
    need(store == "sqlite" or find_binaries(), "PostgreSQL")
    seen, struck = soak(tmp_path, store, jobs=1000, kills=4, seed=1, longest_outage=0.4)
    assert not broken(seen), "\n".join(report(seen, struck))
    assert len(struck) == 8 and len(seen.acknowledged) >= 1000 and seen.lines("slot")
    assert seen.lines("received")


def test_a_container_that_forgets_its_receipts_is_caught(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FORGETS_RECEIPTS)
    seen, _ = soak(
        tmp_path, "sqlite", jobs=20, kills=0, seed=1, longest_outage=0.1, env={"PYTHONPATH": str(tmp_path)}
    )
    assert broken(seen) == {"a submit makes one job"}


def evidence(more_lines="", **changes):
    lines = f"start 1 7; end 1 7; turn 7; slot 100 8; {more_lines}"
    sound = {
        "acknowledged": {1: "once"},
        "jobs": {1: [Stored(7, "succeeded", 1, None)]},
        "ledger": [line.split() for line in lines.split(";") if line.strip()],
    }
    return Evidence(**sound | changes)


@pytest.mark.parametrize(
    ("seen", "promise"),
    [
        (evidence(), None),
        (evidence(jobs={}), "no acknowledged job is lost"),
        (evidence(jobs={1: [Stored(7, "queued", None, None)]}), "no acknowledged job is lost"),
        (evidence(jobs={1: [Stored(7, "succeeded", 2, None)]}), "no acknowledged job is lost"),
        (evidence(jobs={1: [Stored(7, "failed", None, "crashed")]}), "no acknowledged job is lost"),
        (evidence(ledger=[]), "no acknowledged job is lost"),
        (evidence("start 2 9; start 2 10"), "a submit makes one job"),
        (evidence("overlap job 7"), "no runs of one job, lock or service overlap"),
        (evidence("turn 6"), "a lock keeps its order"),
        (evidence("start 1 7"), "at_most_once starts once"),
        (evidence("slot 100 9"), "a slot makes one job"),
        (evidence("step 1 0; step 1 0; past 1 0; past 1 0; child 1 0 9; child 1 0 9; received 1 1 1"), None),
        (evidence("step 1 0; past 1 0; step 1 0"), "no recorded step runs twice"),
        (evidence("child 1 0 9; child 1 0 10"), "a flow makes each child once"),
        (evidence("received 1 1 2"), "no signal is lost, doubled or out of order"),
        (evidence(cut_off=[(1, "its host was killed by SIGKILL")]), None),
        (
            evidence(cut_off=[(1, "its host did not answer when job 6 had to stop")]),
            "a healthy run is never failed by a neighbour's hang",
        ),
        (evidence(last=Usage(1 << 30, 0)), "memory is flat"),
        (evidence(last=Usage(0, 50)), "descriptors are flat"),
    ],
)
def test_each_check_sees_its_own_kind_of_breach(seen, promise):
    assert broken(seen) == {promise} - {None}
