"""The database crashes, loses a reply, or is held up by one node."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tasklet_container import Unavailable
from tasklet_container.client.inbox import inbox
from tests.cluster.nodes import marks, open_gate, prepare, sql, start_together
from tests.conftest import need
from tests.support.postgres import PostgresServer, find_binaries
from tests.support.rig import is_gone, until

WORK = """
    @tasklet
    def long(monitor, name: str):
        mark(name, HERE)
        await_gate(monitor)

    @tasklet
    def short(n: int):
        mark("short", n)
        return os.urandom(8).hex()

    @tasklet(at_most_once=True)
    def once(n: int):
        mark("short", n)
        return os.urandom(8).hex()
"""
#: A batch's transaction lasts for this many seconds, or until the table `gate` has a row.
SLOW_BATCHES = """
    CREATE TABLE gate ();
    CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        WHILE NOT EXISTS (SELECT FROM gate) AND clock_timestamp() < statement_timestamp() + '{}s' LOOP
            PERFORM pg_sleep(0.05);
        END LOOP;
        RETURN NEW;
    END $$;
    CREATE TRIGGER slow BEFORE INSERT ON batches FOR EACH ROW EXECUTE FUNCTION slow()
"""


@pytest.fixture
def own_server():
    need(find_binaries(), "PostgreSQL")
    server = PostgresServer()
    yield server
    server.close()


def test_waits_for_a_job_a_batch_and_an_entry_outlast_an_outage(make_rig, proxy):
    client = (node := prepare(make_rig(proxy.url), WORK, "1m")).start()
    batch = client.tasklet("long").submit_many([("live",)])
    [job], entry = batch.jobs(), client.tasklet("short").enqueue(1)
    proxy.cut()
    requests = {"wait": job.id, "batch": batch.id, "entry": entry.id}
    waits = [client.transport.send(method, {"id": id, "timeout": 60}) for method, id in requests.items()]
    with pytest.raises(Unavailable):  # It has no time to wait, and is read after those above.
        client.transport.send("batch", {"id": batch.id}).result(30)
    open_gate(node)
    proxy.mend()
    of_job, of_batch, of_entry = (wait.result(60) for wait in waits)
    assert of_job["state"] == "succeeded" and of_batch["done"] == 1 and of_entry["job"] == entry.job().id


def test_enqueue_gives_up_a_silent_connection_and_uses_the_file(make_rig, proxy, monkeypatch):
    monkeypatch.setattr(inbox, "_ANSWERS_WITHIN", 0.1)
    short = prepare(make_rig(proxy.url), WORK, "1m").start().tasklet("short")
    entries = [short.enqueue(1)]
    proxy.swallow()
    with ThreadPoolExecutor() as pool:
        try:
            entries.append(pool.submit(short.enqueue, 2).result(30))
        finally:
            proxy.cut()
    proxy.mend()
    assert all(entry.result(60) for entry in entries)


def test_a_plugin_that_is_saved_while_the_lease_is_out_loads(make_rig, proxy):
    client = (node := prepare(make_rig(proxy.url), WORK, "1s")).start()
    client.tasklet("short").call(1)
    [host] = node.hosts()
    proxy.cut()
    until(lambda: is_gone(host))
    prepare(node, WORK.replace("def once", "def added"), "1s")
    until(lambda: "Reloaded" in node.log or "while importing" in node.log)
    proxy.mend()
    assert "while importing" not in node.log
    until(lambda: not client.status()["store"]["trouble"])
    assert client.tasklet("added").call(2)


def test_a_crash_of_the_database_takes_nothing_back(own_server, make_rig):
    # So set, the server loses the last ten seconds of any session that does not ask for synced commits.
    for setting in ("wal_writer_delay = '10s'", "synchronous_commit = off"):
        sql(own_server.url(), f"ALTER SYSTEM SET {setting}")
    sql(own_server.url(), "SELECT pg_reload_conf()")
    nodes = [prepare(make_rig(own_server.url(), name), WORK, "1m") for name in "abc"]
    client = start_together(nodes)[0]
    later = client.tasklet("long").options(delay="300ms").submit("live")  # Its claim has a commit of its own.
    jobs = [client.tasklet(("short", "once")[n % 2]).submit(n) for n in range(20)]
    results = [job.result(30) for job in jobs]
    until(lambda: marks(nodes[0], "live"))

    own_server.stop("immediate")
    try:
        with pytest.raises(Unavailable, match="cannot be used"):
            client.tasklet("short").submit(99)
        for node in nodes:
            until(lambda node=node: node.client.status()["store"]["trouble"])
    finally:
        own_server.start()
    until(lambda: not any(node.client.status()["store"]["trouble"] for node in nodes))

    for n, node in enumerate(nodes, 20):
        node.client.tasklet("short").call(n)
    open_gate(nodes[0])
    later.result(30)
    assert len(marks(nodes[0], "live")) == 1
    assert [nodes[1].client.job(job.id).result(30) for job in jobs] == results
    assert sorted(int(n) for [n] in marks(nodes[0], "short")) == list(range(23))
    assert not any("hunter2" in node.log for node in nodes)


def test_a_commit_whose_answer_is_lost_takes_effect_once(make_rig, proxy):
    node = prepare(make_rig(proxy.url), WORK, "1m")
    client = node.start()
    for n in range(4):
        proxy.cut_after = b"COMMIT"
        client.tasklet(("short", "once")[n % 2]).call(n)
        assert proxy.cut_after is None
    assert marks(node, "short") == [[str(n)] for n in range(4)]
    assert [job.attempts for job in client.jobs(profile="default")] == [1] * 4


def test_a_transaction_that_outlasts_every_lease_costs_no_run_and_no_claim(make_rig, database):
    nodes = [prepare(make_rig(database, name), WORK, "2s") for name in "ab"]
    for node in nodes:
        node.profile("pools: {on_demand: 1}")
    first, second = start_together(nodes)
    runs = [first.tasklet("long").submit(name) for name in "xy"]
    until(lambda: marks(nodes[0], "x") and marks(nodes[0], "y"))
    queue = second.queue("outside", create=True)
    queue.add(1)
    sql(database, SLOW_BATCHES.format(5))
    with queue.claim(timeout=30) as claimed, ThreadPoolExecutor() as pool:
        batch = pool.submit(first.tasklet("short").submit_many, [(1,)])
        until(lambda: sql(database, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        beside = second.tasklet("short").submit(2)
    open_gate(nodes[0])
    assert batch.result().results(30) and beside.result(30)
    assert [job.wait(30).attempts for job in (*runs, claimed)] == [1, 1, 1]
    assert not any(" ERROR " in node.log for node in nodes)


def test_a_node_frozen_inside_a_transaction_does_not_hold_up_the_others(make_rig, database):
    frozen, other = nodes = [prepare(make_rig(database, name), WORK, "1m") for name in "ab"]
    start_together(nodes)
    sql(database, SLOW_BATCHES.format(60))
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(frozen.client.tasklet("short").submit_many, [(1,)])
        until(lambda: sql(database, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            sql(database, "INSERT INTO gate DEFAULT VALUES")
            assert other.client.tasklet("short").submit(2).result(30)
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        with pytest.raises(Unavailable, match="cannot be used"):
            batch.result()
    assert marks(other, "short") == [["2"]]
