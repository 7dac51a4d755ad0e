import subprocess
import sys

LOAD = """
import os, sys
from tasklet_container.container.discovery.folders import candidates_in
from tasklet_container.host import importer
from tasklet_container.model.home import Home
from tasklet_container.model.messages import Code

def placeholder_hook(path):
    "The kind of hook that an editable install by setuptools appends."
    raise ImportError

sys.path_hooks.append(placeholder_hook)
[snapshot] = [each.snapshot(Home(".")) for each in candidates_in(Home("."), os.getcwd())]
with open("_helper.py", "w") as file:
    file.write("VALUE = 'edited since'")
importer.install(Code(snapshot, [], None))
print(importer.import_target(snapshot).VALUE, __import__("_not_in_the_snapshot").VALUE)
"""


def test_helpers_come_from_the_snapshot_beside_another_tools_path_hook(tmp_path):
    (tmp_path / "demo.py").write_text("from _helper import VALUE")
    (tmp_path / "_helper.py").write_text("VALUE = 'snapshot'")
    (tmp_path / "_not_in_the_snapshot.py").write_text("VALUE = 'disk'")
    done = subprocess.run([sys.executable, "-P", "-c", LOAD], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "snapshot disk\n", done.stderr
