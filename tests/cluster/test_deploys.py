"""Nodes with different code, different versions, and a password to keep."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tasklet_container import Unavailable
from tasklet_container.container.lease import this_process
from tasklet_container.model.home import Home
from tasklet_container.store import schema
from tasklet_container.store.database import open_database
from tests.cluster.nodes import marks, prepare, sql, start_together
from tests.support.rig import is_gone, until

OLD = """
    @tasklet
    def both():
        return HERE

    @tasklet
    def retired():
        return HERE

    @service
    def sole(monitor):
        with alone("sole"):
            mark("sole", HERE, os.getpid())
            monitor.sleep("1h")
"""
NEW = OLD.replace("retired", "added")


def test_in_a_rolling_deploy_each_node_claims_only_what_it_has_loaded(make_rig, database):
    old, new = prepare(make_rig(database, "old"), OLD), prepare(make_rig(database, "new"), NEW)
    old.start()
    until(lambda: marks(old, "sole"))
    new.start()
    assert set(old.client.tasklet("retired").submit_many([()] * 30).results(30)) == {"old"}
    assert set(new.client.tasklet("added").submit_many([()] * 30).results(30)) == {"new"}
    waiting = old.client.tasklet("both").options(delay="1h").submit()

    old.stop()
    assert len(new.client.status()["nodes"]) == 1
    until(lambda: [mark[0] for mark in marks(old, "sole")] == ["old", "new"])
    (waiting := new.client.job(waiting.id)).cancel()
    assert waiting.retry().result(30) == "new"
    assert not marks(old, "overlaps")


def test_a_restarted_node_releases_its_former_claims_without_waiting_for_the_lease(make_rig, database):
    node = prepare(make_rig(database), OLD, "1h")
    node.start()
    until(lambda: marks(node, "sole"))
    node.kill()
    this_process(
        Home(str(node.home)), 60, 1.0
    )  # All that a start does which is killed before its first round.
    node.start()
    until(lambda: len(marks(node, "sole")) == 2)
    assert len(node.client.status()["nodes"]) == 1


def prepare_store(url):
    with closing(open_database(url)) as db:
        schema.prepare(db)


def test_a_migration_runs_once_however_many_nodes_start(database, monkeypatch):
    prepare_store(database)
    step = ("UPDATE meta SET serial = serial + 1", "SELECT pg_sleep(0.2)", "CREATE TABLE added (id KEY)")
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, step])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(prepare_store, [database] * 4))
    assert sql(database, "SELECT version, serial FROM meta") == [(schema.version(), 1)]


def test_an_older_program_refuses_a_newer_schema_and_gives_up_its_runs(make_rig, database):
    [client] = start_together([node := prepare(make_rig(database), OLD, "2s")])
    [*_, [_, host]] = until(lambda: marks(node, "sole"))
    sql(database, "UPDATE meta SET version = version + 1")
    until(lambda: "Upgrade tasklet-container" in (client.status()["store"]["trouble"] or ""))
    until(lambda: is_gone(int(host)))
    node.kill()
    refused = node.run("tasklets", "start")
    assert refused.returncode == 12 and f"has format {schema.version() + 1}" in refused.stderr


@pytest.mark.parametrize(
    "address",
    [
        "tasklets:sesame%40open%2Fsesame@{place}/absent",
        "tasklets@{place}/absent?password=sesame@open/sesame",
        "{place}/absent?user=tasklets&pass%77ord=sesame&sslpassword=sesame",
        "tasklets:sesame@sesame@{place}/absent",
        "tasklets:sesame/sesame@{place}/absent",
        "tasklets:sesame?sesame=1@{place}/absent",
        "tasklets:sesame sesame@{place}/absent",
        "tasklets:sesame%zz@{place}/absent",
        "tasklets:sesame%ff@{place}/absent",
        "tasklets@{place}/absent?password=open&sesame",
    ],
)
def test_a_password_is_in_no_error(postgres, address):
    with pytest.raises(Unavailable, match=r"does not exist|not a PostgreSQL URL") as refusal:
        prepare_store("postgresql://" + address.format(place=f"127.0.0.1:{postgres.port}"))
    assert "sesame" not in str(refusal.value)


def test_a_password_is_in_no_output(make_rig, proxy):
    node = prepare(make_rig(proxy.url.replace("hunter2-", "hunter2%40") + "?password=hunter2"), OLD)
    node.start()
    shown = [node.run("tasklets", "status").stdout]
    proxy.cut()
    shown += [
        until(lambda: node.client.status()["store"]["trouble"]),
        node.run("tasklets", "status", "--json").stdout,
    ]
    shown += [node.tell("jobs").stderr, until(lambda: "ERROR" in node.log and node.log)]
    for text in shown:
        assert f"127.0.0.1:{proxy.port}" in text and "hunter2" not in text
