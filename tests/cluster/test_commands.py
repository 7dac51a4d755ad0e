from tests.cluster.nodes import marks
from tests.support.rig import is_gone, until

#: `flock` fails, and so leaves no mark, while another process of the same copy is alive.
COMMANDS = """
commands:
  web:
    run: exec 9> ../$TASKLET_COPY.lock; flock -n 9 && echo $TASKLET_COPY $$ >> ../web.marks && exec sleep 100
    service: true
    copies: 3
  mount: {run: basename "$PWD" >> ../boot.marks, at_boot: true}
"""


def test_each_copy_runs_once_any_node_restarts_them_and_each_node_boots(make_rig, database):
    nodes = [make_rig(database, name).without_built_ins() for name in "ab"]
    for node in nodes:
        node.write("profiles/default/ops.commands.yaml", COMMANDS)
    first = nodes[0].start()
    until(lambda: len(marks(nodes[0], "web")) == 3)
    nodes[1].start().tasklet("web").restart()
    assert all(is_gone(int(pid)) for _, pid in marks(nodes[0], "web")[:3])
    until(lambda: len(marks(nodes[0], "web")) == 6 and len(marks(nodes[0], "boot")) == 2)
    assert sorted(copy for copy, _ in marks(nodes[0], "web")[3:]) == ["0", "1", "2"]
    assert sorted(job.state for job in first.jobs(tasklet="web")) == ["cancelled"] * 3 + ["running"] * 3
    assert sorted(marks(nodes[0], "boot")) == [["a"], ["b"]]
