"""A short chaos run keeps every promise, and its checks can fail."""

from concurrent.futures import Future
from contextlib import closing

import pytest

from tasklet_container.store.database import open_database
from tests.chaos.audit import breaches
from tests.chaos.promises import Evidence, Stored, Usage, broken_promises
from tests.chaos.soak import report, soak
from tests.conftest import need
from tests.support.postgres import find_binaries
from tests.support.rig import until

FORGETS_RECEIPTS = """
import sys
if "container.main" in " ".join(sys.orig_argv):
    from tasklet_container.store import receipts
    receipts.once = lambda tx, request, operation: operation(tx)
"""


def broken(seen):
    return {promise for promise, cases in broken_promises(seen).items() if cases}


@pytest.mark.parametrize(("store", "kinds_of_fault", "places"), [("sqlite", 8, 1), ("postgres", 11, 3)])
def test_every_promise_is_kept_under_chaos(tmp_path, store, kinds_of_fault, places):
    need(store == "sqlite" or find_binaries(), "PostgreSQL")
    seen, struck = soak(tmp_path, store, jobs=1000, kills=3, seed=1, lease=3, longest_outage=0.4)
    assert not broken(seen), "\n".join(report(seen, struck))
    assert len(struck) == kinds_of_fault and len(seen.acknowledged) >= 1000 and seen.audits > 1
    assert len({place for *_, place in seen.lines("start")} - {"outside"}) == places
    assert all(map(seen.lines, ("slot", "received", "child", "turn", "paced", "failure")))


def test_a_container_that_forgets_its_receipts_is_caught(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FORGETS_RECEIPTS)
    seen, _ = soak(tmp_path, "sqlite", jobs=400, kills=0, seed=1, env={"PYTHONPATH": str(tmp_path)})
    assert broken(seen) == {"a submit makes one job"}


DAMAGE = {
    "UPDATE tallies SET queued = queued + 1": "counts differ from the rows",
    "UPDATE jobs SET blockers = 2 WHERE held = 0 AND ties IS NOT NULL": "blockers differ from the waits",
    "INSERT INTO locks VALUES ('left over', 99)": "blockers differ from the waits",
    "UPDATE batches SET finished_at = 1": "a batch's end is not its jobs' end",
    "UPDATE jobs SET state = 3 WHERE id = 2": "a wait has outlasted its cause",
    "UPDATE jobs SET state = 2 WHERE id = 2": "a running job has no owner",
    "UPDATE jobs SET unique_key = 'same'": "unfinished jobs share a key",
    "INSERT INTO signals SELECT job, name, 1, 0, fingerprint FROM steps": "a flow has not been woken",
}


def test_the_audit_sees_each_kind_of_damage(bare_rig):
    bare_rig.plugin("work", "@tasklet\ndef waits(flow: Flow): flow.receive('go')")
    waits = bare_rig.start().tasklet("waits")
    [cause] = waits.submit_many([()]).jobs()
    waits.options(after=cause, lock="one").submit()
    until(lambda: cause.steps() and cause.refresh().state == "queued")
    bare_rig.stop()
    path = bare_rig.home / ".tasklets/store.db"
    with closing(open_database(str(path))) as db:
        assert not breaches(db)
        for statement, rule in DAMAGE.items():
            db.begin()
            db.run(statement)
            assert rule in breaches(db)
            db.rollback()


def answered(answer):
    (future := Future()).set_result(answer)
    return future


def paced(*starts):
    lines = "".join(f"paced {tag} {start};" for tag, start in enumerate(starts))
    return evidence(lines, jobs={tag: [Stored(7, "succeeded", tag, None)] for tag in range(len(starts))})


def evidence(more_lines="", **changes):
    lines = f"start 1 7 1 a; end 1 7; turn lock 7; slot 100 8; {more_lines}"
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
        (
            evidence("failure 7 9", jobs={1: [Stored(7, "failed", None, "crashed")]}),
            "no acknowledged job is lost",
        ),
        (evidence(ledger=[]), "no acknowledged job is lost"),
        (evidence("start 2 9 1 a; start 2 10 1 a"), "a submit makes one job"),
        (evidence("overlap job 7"), "no runs overlap past a job, lock, key, actor, service or concurrency"),
        (evidence("turn lock 6"), "locks and actors keep their order"),
        (evidence("start 1 7 2 a"), "at_most_once starts once"),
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
        (evidence(stalled=["job 9"]), "every job comes to an end"),
        (evidence("start 2 9 1 a", rolled_back={2}), "a rollback leaves no job"),
        (evidence("start 1 7 1 b", acknowledged={1: "quick"}), "an attempt starts once"),
        (
            evidence(cut_off=[(1, "its container was killed")], undisturbed={1}),
            "no run is cut off without a fault",
        ),
        (evidence(inconsistencies={"a rule": 7}), "the store agrees with itself"),
        (evidence("start 2 9 1 a", causes={2: [1]}), None),
        (evidence("start 2 9 1 a; end 2 9", causes={1: [2]}), "a follower starts after its causes"),
        (paced(0, 0, 0, 0, 0.1), None),
        (paced(0, 0, 0, 0, 0.05), "a rate is kept"),
        (
            evidence(waits=[(7, answered({"finished_at": "noon"})), (9, answered({"done": 2, "total": 2}))]),
            None,
        ),
        *(
            (evidence(waits=[(7, answer)]), "every waiter is answered, once its job or batch has ended")
            for answer in (Future(), answered({"finished_at": None}), answered({"done": 1, "total": 2}))
        ),
        (evidence("failure 7 9"), "a failure makes one event"),
        (evidence("slot 500 9"), "no slot is lost"),
        (evidence("slot 500 9", passed_slots=1), None),
        (evidence(last=Usage(1 << 30, 0)), "memory is flat"),
        (evidence(last=Usage(0, 50)), "descriptors are flat"),
    ],
)
def test_each_check_sees_its_own_kind_of_breach(seen, promise):
    assert broken(seen) == {promise} - {None}
