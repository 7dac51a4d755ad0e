"""What holds across three healthy nodes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tasklet_container import JobCancelled
from tests.cluster.nodes import marks, open_gate, prepare, start_together
from tests.support.rig import Rig, until

WORK = """
    @tasklet
    def hold(monitor, gate: str):
        mark(gate, HERE)
        print("holding")
        await_gate(monitor, gate)
        return HERE

    @tasklet
    def in_turn(n: int):
        with alone("turn"):
            mark("turns", n)
            time.sleep(0.002)

    @tasklet(concurrency=1)
    def single(n: int):
        with alone("single"):
            time.sleep(0.0001 if n % 40 else 0.03)  # Mostly short, so batches form and are given back.

    @tasklet(concurrency=1)
    async def single_coroutine(n: int):
        import asyncio

        with alone("single coroutine"):
            await asyncio.sleep(0 if n % 40 else 0.03)

    @tasklet(rate="400/h")
    def rationed(n: int):
        time.sleep(0 if n % 40 else 0.03)

    @tasklet
    def where():
        return os.getpid()

    @service
    def sole(monitor):
        mark("sole", HERE)
        monitor.sleep("1h")

    @service(everywhere=True)
    def each(monitor):
        mark("each", HERE)
        monitor.sleep("1h")

    @run_every("100ms", overlap="allow", missed="all", times=15)
    def tick(): ...
"""


@pytest.fixture(scope="module")
def nodes(postgres, tmp_path_factory):
    """They start at the same moment on an empty database, so they also race to create its tables."""
    folder, database = tmp_path_factory.mktemp("cluster"), postgres.new_database()
    nodes = [prepare(Rig(folder / name, database), WORK) for name in "abc"]
    try:
        for node in nodes:
            node.profile("pools: {on_demand: 2}")
        start_together(nodes)
        yield nodes
    finally:
        for node in nodes:
            node.close()
    assert not marks(nodes[0], "overlaps")
    assert not [line for node in nodes for line in node.log.splitlines() if " ERROR " in line]


def test_every_node_lists_them_all(nodes):
    names = {node.client.status()["node"] for node in nodes}
    assert len(names) == 3
    for node in nodes:
        assert {each["name"] for each in node.client.status()["nodes"]} == names


def test_nodes_share_the_work_each_up_to_its_own_pool(nodes):
    batch = nodes[0].client.tasklet("hold").submit_many([("shared",)] * 7)
    until(lambda: len(marks(nodes[0], "shared")) == 6)
    assert sorted(marks(nodes[0], "shared")) == [[name] for name in "aabbcc"]
    open_gate(nodes[0], "shared")
    assert len(nodes[2].client.batch(batch.id).results(30)) == 7


def test_a_lock_keeps_its_order_across_nodes(nodes):
    jobs = [nodes[n % 3].client.tasklet("in_turn").options(lock="one").submit(n) for n in range(30)]
    jobs[-1].result(30)
    assert marks(nodes[0], "turns") == [[str(n)] for n in range(30)]
    assert not marks(nodes[0], "overlaps")


def test_a_unique_key_makes_one_job_whichever_nodes_race(nodes):
    together = threading.Barrier(3)

    def submit(node):
        where = node.client.tasklet("where")
        together.wait()
        return [where.options(unique=f"key{n}", delay="1h").submit().id for n in range(15)]

    with ThreadPoolExecutor(3) as pool:
        first, second, third = pool.map(submit, nodes)
    assert first == second == third and len(set(first)) == 15


@pytest.mark.parametrize("name", ["single", "single_coroutine"])
def test_concurrency_is_per_store(nodes, name):
    for batch in [node.client.tasklet(name).submit_many([(n,) for n in range(1, 120)]) for node in nodes]:
        batch.results(30)
    assert not marks(nodes[0], "overlaps")


def test_a_rate_is_per_store(nodes):
    for node in nodes:
        node.client.tasklet("rationed").submit_many([(n,) for n in range(1, 151)])
    until(lambda: len(nodes[0].client.jobs(tasklet="rationed", states="succeeded", limit=None)) >= 400)
    for node in nodes:  # Each has now had a round in which to claim more.
        node.client.tasklet("where").call()
    assert len(nodes[0].client.jobs(tasklet="rationed", states="queued", limit=None)) == 50


def test_a_service_runs_once_unless_it_is_for_everywhere(nodes):
    until(lambda: len(marks(nodes[0], "each")) == 3 and marks(nodes[0], "sole"))
    assert sorted(marks(nodes[0], "each")) == [["a"], ["b"], ["c"]]
    assert len(nodes[1].client.jobs(tasklet="sole")) == 1


def test_an_actor_has_one_host_whichever_node_is_asked(nodes):
    nodes[0].client.actor("one", plugin="work", create=True)
    assert len({node.client.actor("one").tasklet("where").call() for node in nodes * 2}) == 1
    assert nodes[2].client.actor("one").stop()


def test_a_slot_makes_one_job(nodes):
    until(lambda: len(nodes[0].client.jobs(tasklet="tick", states="succeeded")) >= 15)
    slots = sorted(datetime.fromisoformat(job.scheduled_for) for job in nodes[1].client.jobs(tasklet="tick"))
    assert [round((slot - slots[0]).total_seconds() * 10) for slot in slots] == list(range(15))


def test_any_node_follows_and_cancels_a_job(nodes):
    job = nodes[0].client.tasklet("hold").submit("followed")
    [[runner]] = until(lambda: marks(nodes[0], "followed"))
    other = next(node for node in nodes if node.home.name != runner).client
    until(lambda: other.request("follow", id=job.id)["text"] == "holding\n")
    assert other.job(job.id).cancel()
    for node in nodes:
        with pytest.raises(JobCancelled):
            node.client.job(job.id).result(30)
