"""A node whose database is far away claims a few quick jobs ahead of its free slots."""

import pytest

from tests.cluster.nodes import marks, open_gate, prepare, sql
from tests.cluster.proxy import Proxy
from tests.support.rig import until

WORK = """
    def work(monitor, n):
        with alone("slot"):
            mark("started", n)
            time.sleep(0.02)
            if n == 1:
                await_gate(monitor)

    @tasklet
    def quick(monitor, n: int):
        work(monitor, n)

    @tasklet(at_most_once=True)
    def careful(monitor, n: int):
        work(monitor, n)
"""


@pytest.fixture
def far(make_rig, postgres, database):
    proxy = Proxy(postgres.port, delay=0.003)
    node = prepare(make_rig(database.replace(f":{postgres.port}/", f":{proxy.port}/")), WORK)
    node.profile("pools: {on_demand: 1}")
    node.start()
    yield node
    node.stop()
    proxy.close()


def run_until_stuck(node, tasklet):
    """Eight jobs for the one slot, of which the second waits at the gate."""
    batch = node.client.tasklet(f"work.{tasklet}").submit_many([{"n": n} for n in range(8)])
    until(lambda: ["1"] in marks(node, "started"))
    return batch


def behind_the_stuck_job(database, batch):
    return sql(database, "SELECT state, claim, attempts FROM jobs WHERE id > %s ORDER BY id", batch.id + 2)


def test_jobs_behind_a_run_that_turns_slow_go_back_unharmed_and_keep_their_order(far, database):
    batch = run_until_stuck(far, "quick")
    until(lambda: behind_the_stuck_job(database, batch)[0][1] > 0)
    until(lambda: {(state, tries) for state, _, tries in behind_the_stuck_job(database, batch)} == {(0, 0)})
    open_gate(far)
    batch.wait(30)
    assert marks(far, "started") == [[str(n)] for n in range(8)] and not marks(far, "overlaps")
    assert sql(database, "SELECT DISTINCT attempts FROM jobs WHERE batch = %s", batch.id) == [(1,)]


def test_a_job_that_must_run_at_most_once_is_claimed_only_for_a_free_slot(far, database):
    batch = run_until_stuck(far, "careful")
    until(lambda: sql(database, "SELECT state FROM jobs WHERE id = %s", batch.id + 1) == [(3,)])
    assert behind_the_stuck_job(database, batch) == [(0, 0, 0)] * 6
    open_gate(far)
