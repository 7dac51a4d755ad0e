"""A rolling deploy: while nodes have different versions of a plugin, no event, job or slot is lost."""

import textwrap
from contextlib import closing

import pytest

from tasklet_container import InvalidInput, JobFailed
from tasklet_container.core import mixed_versions
from tasklet_container.core.mixed_versions import VersionFilter
from tasklet_container.core.problems import NodeView, Review
from tasklet_container.core.tasklets import LoadedTasklet, LoadedTasklets
from tasklet_container.model.tasklets import Parameter, Tasklet
from tasklet_container.store import cursors, descriptions, events, intake, owners
from tasklet_container.store.catalog import Control, Lane
from tests.cluster.nodes import MARKS, marks, prepare, sql
from tests.store.conftest import Store
from tests.support.rig import until

OLD = """
    from dataclasses import dataclass

    @dataclass
    class Bill:
        total: int

    @run_on_queue("bills")
    def pay(bill: Bill):
        return HERE

    @tasklet
    def send(to: str, fax: bool = False):
        return HERE

    @run_on_event("signed")
    def greet(event):
        return HERE

    @run_on_event("faxed")
    def retired(event): ...

    @tasklet
    def order(flow: Flow):
        flow.receive("go")
        return HERE

    @run_every("1h")
    def hourly(): ...
"""
NEW = (
    OLD.replace("fax:", "urgent:")
    .replace("total: int", "total: int\n        tax: int = 0")
    .replace('@run_on_event("signed")', '@run_on_event("signed")\n    @run_on_event("paid")')
    .replace("greet(event)", "greet(happening)")
    .replace('@run_on_event("faxed")\n    def retired', "@tasklet\n    def added")
    .replace("order(flow: Flow)", "order(flow: Flow, gift: bool = False)")
    .replace("1h", "2h")
)
COMMANDS = 'commands:\n  dump: {run: basename "$PWD" >> ../dump.marks, parameters: {%s}}'


def test_a_node_that_has_yet_to_hear_of_a_new_version_accepts_its_arguments(make_rig, database):
    node = prepare(make_rig(database), OLD)
    send = node.start().tasklet("send")
    send.call("first")
    for parameter, submit in (("urgent", send.submit), ("signed", lambda **item: send.submit_many([item]))):
        with pytest.raises(InvalidInput, match=f"no parameter '{parameter}'"):
            submit(to="a", **{parameter: True})
        # As another node's reload does, but with no notification.
        sql(
            database,
            """WITH added AS (INSERT INTO tasklets SELECT profile, name, plugin, listens,
            convert_to(replace(convert_from(description, 'UTF8'), 'fax', %s), 'UTF8'), schedules,
            (SELECT max(owner) + 1 FROM tasklets), 'elsewhere', %s,
            (SELECT max(version) + 1 FROM tasklets), state
            FROM tasklets WHERE name = 'work.send' AND home <> 'elsewhere')
            UPDATE meta SET epoch = epoch + 1""",
            *[parameter] * 2,
        )
        assert submit(to="a", **{parameter: True}).id


def test_each_kind_of_work_reaches_a_node_that_can_take_it(make_rig, database):
    old, new = prepare(make_rig(database, "old"), OLD), prepare(make_rig(database, "new"), NEW)
    old.write("profiles/default/ops.commands.yaml", COMMANDS % "DB: shop")
    new.write("profiles/default/ops.commands.yaml", COMMANDS % "DB: shop, ZIP: fast")
    old.start()
    [(old_cursor,)] = until(lambda: sql(database, "SELECT id FROM cursors"))
    new.start()
    assert (old_cursor,) in sql(database, "SELECT id FROM cursors")
    old.stop()
    client = old.start()
    assert [job.result(30) for job in client.emit("paid")] == ["new"]
    assert [job.result(30) for job in client.emit("signed")] == ["new"]

    items = [{"to": "a", "urgent": True}, {"to": "b", "fax": True}] * 50
    assert new.client.tasklet("send").submit_many(items).results(30) == ["new", "old"] * 50
    assert old.tell("run", "dump", "ZIP=best").returncode == 0 and marks(old, "dump") == [["new"]]
    with pytest.raises(InvalidInput, match="no parameter 'colour'"):
        client.tasklet("send").submit("a", colour=1)
    with pytest.raises(JobFailed, match="total"):
        client.queue("bills").add({}).result(30)
    with pytest.raises(InvalidInput, match="still loaded on another node"):
        new.client.request("rename", old="work.retired", new="work.added")

    # The only node with the new code restarts. Its work waits, and holds up nothing else.
    flow = new.client.tasklet("order").submit(gift=True)
    until(lambda: flow.refresh().state == "queued" and flow.started_at)
    sql(database, "UPDATE jobs SET arguments = '{}' WHERE id = %s", flow.id)  # Either version could take it.
    new.stop()
    (flow := client.job(flow.id)).signal("go")
    send = client.tasklet("send")
    waiting = [flow, *client.emit("paid"), client.queue("bills").add({"total": 1, "tax": 2})]
    waiting += [send.submit("x" * 40_000, urgent=True), send.enqueue("a", urgent=True).job(30)]
    assert send.submit("a").result(30) == client.queue("bills").add({"total": 1}).result(30) == "old"
    assert [job.refresh().state for job in waiting] == ["queued"] * 5
    assert "a node whose version of work.send can take it" in waiting[-1].waiting_for
    new.start()
    assert [job.result(30) for job in waiting] == ["new"] * 5

    # A node that was taken for dead tells the others again what it has.
    sql(database, "DELETE FROM tasklets WHERE home LIKE '%old_'; DELETE FROM owners WHERE id = "
        "(SELECT min(id) FROM owners)")  # fmt: skip
    until(lambda: sql(database, "SELECT 1 FROM tasklets WHERE name = 'work.retired'"))

    old.plugin("work", MARKS + textwrap.dedent(NEW))
    client.request("reload")
    assert client.emit("faxed") == []
    until(lambda: len(sql(database, "SELECT id FROM cursors")) == 1)
    (old.home / "profiles/default/work.py").unlink()
    client.request("reload")
    assert [job.result(30) for job in client.emit("paid")] == ["new"]
    assert len(sql(database, "SELECT id FROM cursors")) == 1

    # A plugin that is removed while its last node is down is forgotten too.
    new.stop()
    (new.home / "profiles/default/work.py").unlink()
    new.start()
    until(lambda: not sql(database, "SELECT id FROM cursors"))
    assert client.emit("paid") == []


class Cluster(Store):
    """Nodes that are no more than owners in the store. Each version is of the one tasklet `work.do`."""

    def join(self, code, parameters=("event",), **fields):
        tasklet = Tasklet("work.do", "work", parameters=tuple(map(Parameter, parameters)), **fields)
        self.writer.owner = 0
        owner = self.writer.owner = self.write(owners.add, "node", code, 30)
        self.write(descriptions.save, "default", "work", [tasklet], code, "", {"work.do": [code]})
        self.write(cursors.drop_unused, "default", "work", [("work.do", code)])
        self.write(cursors.find_or_add, "default", "work", {("work.do", code): (0, 0, 0)})
        return owner, LoadedTasklet("default", tasklet)

    def leave(self, owner):
        self.writer.owner = 0
        self.write(owners.release, owner, "it stopped")

    def in_force(self):
        """The versions whose event is handled, and those whose schedule has a cursor."""
        heard = [code for code in ("v1", "v2") if self.write(events.emit, code, [None])]
        return heard, sorted(self.db.column("SELECT schedule FROM cursors"))


@pytest.fixture
def cluster(database):
    with closing(Cluster(database)) as cluster:
        yield cluster


def test_a_version_is_in_force_until_the_deploy_or_its_rollback_is_over(cluster):
    def join(code):
        return cluster.join(code, events=(code,))[0]

    only_old, only_new, both = (["v1"], ["v1"]), (["v2"], ["v2"]), (["v1", "v2"], ["v1", "v2"])
    old, canary = join("v1"), join("v2")
    assert cluster.in_force() == both
    cluster.leave(canary)
    assert cluster.in_force() == both
    rolled_back = join("v1")
    assert cluster.in_force() == only_old
    new = join("v2")
    cluster.leave(rolled_back)
    assert cluster.in_force() == both
    cluster.leave(old)
    assert cluster.in_force() == only_new
    cluster.leave(join("v1"))  # A restart does not make old code the newest.
    assert cluster.in_force() == only_new
    cluster.leave(new)
    assert cluster.in_force() == only_new

    # A schedule that is set by command replaces those of every version.
    join("v1"), join("v2")
    cluster.write(descriptions.set_control, ("default", "work.do"), Control(schedules=()))
    cluster.write(cursors.drop_unused, "default", "work", [])
    assert cluster.in_force()[1] == []


def test_a_long_line_of_jobs_for_another_version_is_read_once_and_hides_no_job(cluster, monkeypatch):
    monkeypatch.setattr(mixed_versions, "_MOST_JOBS", 10)
    (owner, old), _ = cluster.join("v1", ["a"]), cluster.join("v2", ["b"])
    cluster.writer.owner, lane = owner, Lane("default", "work.do", "demand")

    def add(arguments, count, priority=100):
        return cluster.write(intake.add, [intake.NewJob(lane, arguments, priority)] * count, "test").ids

    def peek():
        runs = cluster.write(lambda tx: VersionFilter(tx, old, "v1").peek(tx.lane(lane), 4))
        return [run.job for run in runs]

    add(b'{"b":1}', 25)
    behind = add(b'{"a":1}', 1) + add(b'{"neither":1}', 1)
    assert [peek() for _ in range(4)] == [[], [], behind, behind]
    ahead = add(b'{"a":1}', 1, priority=1)
    cluster.now += 2
    assert peek() == ahead


def test_nodes_with_different_versions_do_not_reopen_and_close_a_problem_in_turns(cluster):
    nodes = [cluster.join("v1"), cluster.join("v2", expect_success=60)]

    def look(owner, *loaded):
        view = NodeView(owner, LoadedTasklets(loaded), [], set(), {}, False, {})
        review = cluster.write(lambda tx: Review(tx.db, view, tx.now).record(tx))
        return [(problem.kind, problem.is_open) for problem in review.turned]

    assert [look(*node) for node in nodes] == [[], []]
    cluster.now += 61
    assert [look(*node) for node in nodes * 2] == [[], [("overdue", True)], [], []]

    # The node that saw a failure drops the tasklet, which goes on failing on the other.
    (old, _), (new, loaded) = nodes
    cluster.run(cluster.submit(Lane("default", "work.do", "demand")), outcome="failed")
    assert look(*nodes[0]) == [("failing", True)]
    cluster.write(descriptions.leave, old)
    assert look(old) == look(new, loaded) == []
