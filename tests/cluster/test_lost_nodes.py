"""A node is lost under load, and comes back."""

import os
import signal
from collections import Counter

import pytest

from tasklet_container import Unavailable
from tests.cluster.nodes import marks, open_gate, prepare, start_together
from tests.support.rig import is_gone, until

WORK = """
    @tasklet
    def long(monitor, name: str):
        with alone(name):
            mark(name, HERE, os.getpid())
            await_gate(monitor)
        return HERE

    @tasklet(pool="load")
    def short(monitor, n: int):
        time.sleep(0.02)
        return [n, monitor.attempt]

    @tasklet
    def where():
        return HERE

    @service
    def sole(monitor):
        with alone("sole"):
            mark("sole", HERE)
            monitor.sleep("1h")

    @run_every("500ms", overlap="allow", missed="all")
    def tick(monitor):
        mark("slots", monitor.scheduled_for.timestamp(), monitor.job_id)
"""
#: A healthy node on a loaded machine must not miss it.
LEASE = "3s"


def signal_all(pids, number):
    for pid in pids:
        if not is_gone(pid):
            os.kill(pid, number)


@pytest.mark.parametrize("fault", ["killed", "frozen", "frozen with its hosts", "cut off", "black-holed"])
def test_a_lost_nodes_work_moves_to_the_others(make_rig, database, proxy, fault):
    victim = prepare(make_rig(proxy.url, "victim"), WORK, LEASE)
    # Whatever the fault, the others see only silence. So one case is enough for two to race for the work.
    others = [prepare(make_rig(database, name), WORK, LEASE) for name in ("bc" if fault == "killed" else "b")]
    victim.profile("pools: {on_demand: 1, load: 2}")
    for node in others:
        node.profile("pools: {load: 2}")
    victim.start()
    stranded = victim.client.tasklet("long").submit("stranded")
    assert victim.client.actor("one", plugin="work", create=True).tasklet("where").call() == "victim"
    until(lambda: marks(victim, "stranded") and marks(victim, "sole"))
    client = start_together(others)[0]
    healthy = client.tasklet("long").submit("healthy")
    load = victim.client.tasklet("short").submit_many([(n,) for n in range(100)])
    until(lambda: load.progress["done"] and marks(victim, "healthy"))

    hosts = victim.hosts()
    frozen = {"frozen": [victim.process.pid], "frozen with its hosts": [victim.process.pid, *hosts]}.get(
        fault, []
    )
    try:
        signal_all(frozen, signal.SIGSTOP)
        {"killed": victim.kill, "cut off": proxy.cut, "black-holed": proxy.swallow}.get(fault, int)()
        if fault == "black-holed":
            with pytest.raises(Unavailable, match="cannot be used"):
                victim.client.tasklet("where").submit()
        until(lambda: len(marks(victim, "stranded")) == 2 and len(marks(victim, "sole")) == 2)
        assert client.actor("one").tasklet("where").call() in "bc"
        assert len(client.status()["nodes"]) == len(others)
        open_gate(victim)  # So a run that wakes up has a late result to offer.
    finally:
        signal_all(frozen[::-1], signal.SIGCONT)
    proxy.mend()
    if fault == "killed":
        victim.start()
    until(lambda: len(client.status()["nodes"]) == len(others) + 1)
    until(lambda: not victim.client.status()["store"]["trouble"])
    until(lambda: all(map(is_gone, hosts)))

    stranded, load = client.job(stranded.id), client.batch(load.id)
    assert stranded.result(30) == marks(victim, "stranded")[1][0] != "victim"
    assert [run.outcome for run in stranded.runs()] == ["interrupted", "succeeded"]
    assert healthy.result(30) and len(marks(victim, "healthy")) == 1
    load.wait(30)
    jobs = client.jobs(batch=load.id, limit=None)[::-1]
    assert load.results(0) == [[n, job.attempts] for n, job in enumerate(jobs)]
    assert max(Counter(slot for slot, _ in set(map(tuple, marks(victim, "slots")))).values()) == 1
    if fault != "frozen with its hosts":  # A stopped process keeps its file locks, though it does nothing.
        assert not marks(victim, "overlaps")

    for node in others:
        node.kill()
    assert victim.client.tasklet("where").call() == "victim"


def test_a_host_that_holds_the_gil_ends_with_the_lease_of_its_frozen_container(make_rig, database):
    code = """
    import ctypes

    @tasklet
    def seize():
        mark("seized", os.getpid())
        ctypes.PyDLL(None).sleep(3600)
    """
    node = prepare(make_rig(database, "a"), code, "2s")
    node.start().tasklet("seize").submit()
    host = int(until(lambda: marks(node, "seized"))[-1][0])
    node.process.send_signal(signal.SIGSTOP)
    until(lambda: is_gone(host))


def test_a_job_whose_host_was_still_starting_does_not_run_on_the_node_that_lost_it(make_rig, database, proxy):
    slow_for_actors = """
    @run_on_start
    def begin():
        if HERE == "victim" and os.path.exists("slow"):
            mark("starting", HERE)
            while os.path.exists("slow"):
                time.sleep(0.02)

    @tasklet
    def note():
        mark("notes", HERE)
    """
    victim = prepare(make_rig(proxy.url, "victim"), slow_for_actors, LEASE)
    other = prepare(make_rig(database, "other"), slow_for_actors, LEASE)
    victim.start().tasklet("note").call()
    slow = victim.write("slow", "")
    job = victim.client.actor("one", plugin="work", create=True).tasklet("note").submit()
    until(lambda: marks(victim, "starting"))
    proxy.cut()
    other.start().job(job.id).result(30)
    proxy.mend()
    slow.unlink()
    until(lambda: len(other.client.status()["nodes"]) == 2)
    victim.stop()
    assert marks(victim, "notes") == [["victim"], ["other"]]
