"""A plugin or tasklet under a new name keeps its state."""

import pytest

from tasklet_container import InvalidInput, NotFound
from tests.support.rig import until

CODE = """
    @run_every("100ms")
    def tick():
        Path("ticked").touch()

    @tasklet
    def count(monitor):
        monitor.values["n"] = monitor.values.get("n", 0) + 1
        return monitor.values["n"]

    @tasklet
    def twice(flow: Flow):
        counted = flow.call("count"), flow.map("count", [{}])
        flow.receive("go")
        return counted

    @run_on_stop
    def save(monitor):
        monitor.values["n"] += 10

    @run_on_file("inbox/*.txt")
    def take(path):
        return path.name
"""


def test_a_moved_plugin_keeps_its_state_and_rename_does_the_rest(rig):
    rig.without_built_ins().write("inbox/a.txt", "a")
    path = rig.plugin("old", CODE)
    client = rig.start()
    client.request("suspend", tasklet="tick")
    assert client.tasklet("count").call() == 1
    waiting = client.tasklet("count").options(delay="1h", unique="once").submit()
    until(lambda: client.request("counts", tasklet="take")["succeeded"])
    until(lambda: not any(client.request("counts", tasklet="tick")[state] for state in ("queued", "running")))
    (rig.home / "ticked").unlink(missing_ok=True)
    version = rig.plugin_status("old")["version"]

    path = path.rename(path.with_name("new.py"))
    until(lambda: rig.plugin_status("new").get("state") == "serving")
    assert client.tasklet("new.count").call() == 12 and rig.plugin_status("new")["version"] == version
    assert client.tasklet("new.count").options(unique="once").submit().id == waiting.id

    rig.stop()
    path = path.rename(path.with_name("newer.py"))
    rig.start()
    assert client.tasklet("newer.count").call() == 23
    assert client.request("info", tasklet="newer.tick")["suspended"]
    assert not (rig.home / "ticked").exists()

    # The new name has a job of its own by the time that the operator renames it.
    flow = client.tasklet("twice").submit()
    until(lambda: len(flow.steps()) == 3)
    rig.plugin("newer", CODE.replace("count", "add"))
    assert client.tasklet("add").call() == 36 and rig.plugin_status("newer")["version"] != version
    with pytest.raises(InvalidInput, match="still loaded"):
        client.request("rename", old="newer.tick", new="add")
    with pytest.raises(NotFound, match="nothing"):
        client.request("rename", old="newer.cuont", new="add")
    assert rig.tell("rename", "newer.count", "add").stdout.startswith("Moved 6 jobs")
    counts = client.request("counts", tasklet="newer.add")
    assert (counts["succeeded"], counts["queued"], len(client.jobs(tasklet="newer.add"))) == (6, 1, 7)
    waiting.cancel()
    assert waiting.retry().result(30) == 37
    flow.signal("go")
    assert flow.result(30) == [24, [25]]

    rig.write("inbox/b.txt", "b")
    until(lambda: any(job.result(30) == "b.txt" for job in client.jobs(tasklet="newer.take")))
    assert len(client.jobs(tasklet="take")) == 2 and client.request("problems") == []
