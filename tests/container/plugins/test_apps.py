"""`apps:` in profile.yaml."""

import json
import subprocess
import sys

from tests.support.rig import until

TASKS = """
    import os, shutil
    import tzlocal
    from tasklet_container import tasklet
    from api.prices import PRICE
    import api.reports

    @tasklet
    def price():
        return PRICE

    @tasklet
    def surroundings():
        return os.getcwd(), tzlocal.WHOSE, shutil.which("api-tool")
"""


def write_app(rig):
    rig.write("srv/src/api/__init__.py", "")
    rig.write("srv/src/api/tasks.py", TASKS)
    rig.write("srv/src/api/prices.py", "PRICE = 1")
    rig.write("srv/src/api/reports.py", "from tasklet_container import tasklet\n@tasklet\ndef report(): ...")
    rig.write("srv/src/other/__init__.py", "raise SystemExit")


def test_an_app_runs_where_it_lies_with_its_own_libraries_and_reloads(bare_rig):
    rig = bare_rig
    write_app(rig)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", rig.home / "srv/.venv"], check=True)
    [site] = rig.home.glob("srv/.venv/lib/*/site-packages")
    # The container has this library too. The app's is an editable install.
    rig.write("editable/tzlocal.py", "WHOSE = 'the app'")
    rig.write(site / "tzlocal.pth", str(rig.home / "editable"))
    tool = rig.write("srv/.venv/bin/api-tool", "#!/bin/sh")
    tool.chmod(0o755)
    rig.profile("apps:\n  shop: {path: srv/src, modules: api.tasks, venv: srv/.venv}")
    container = rig.start()

    assert container.tasklet("shop.surroundings").call() == [str(rig.home / "srv"), "the app", str(tool)]
    assert container.tasklet("api.reports:report").call() is None
    price = container.tasklet("price")
    assert price.call() == 1

    rig.write("srv/src/api/prices.py", "PRICE = 2")
    until(lambda: price.call() == 2, timeout=20)
    rig.write("srv/src/api/prices.py", "PRICE = (")
    assert "srv/src/api/prices.py:1" in str(until(lambda: rig.plugin_status("shop")["error"]))
    assert price.call() == 2


def test_what_keeps_an_app_from_loading_is_named(bare_rig):
    rig = bare_rig
    write_app(rig)
    rig.write("old/lib/python3.9/site-packages/x.py", "")
    rig.write("needy/needy.py", "import a_library_of_its_own")
    rig.profile("""
        apps:
          nowhere: {path: nowhere, modules: [api.tasks]}
          above: {path: srv, modules: [api.tasks]}
          old: {path: srv/src, modules: [api.tasks], venv: old}
          plain: {path: srv/src, modules: [api.tasks], venv: srv}
          needy: {path: needy, modules: [needy]}
          twice: {path: srv/src, modules: [api.reports]}
    """)
    rig.plugin("twice", "")
    rig.plugin("glue", f"sys.path.append({str(rig.home / 'srv/src')!r})\nfrom api.reports import *")
    rig.profile("apps:\n  lost: {modules: [a]}", "second")
    rig.profile("apps:\n  empty: {path: .}", "third")
    rig.profile("apps:\n  file: {path: ., modules: [api/tasks.py]}", "fourth")

    report = json.loads(rig.run("tasklets", "check", "--json").stdout)
    said = {each["plugin"] or each["profile"]: each["message"] for each in report["problems"]}
    expected = {
        "nowhere": "profile.yaml:3: path: there is no folder",
        "above": "has no package or module api; write path: srv/src",
        "old": "was made for Python 3.9, and this container runs on Python 3.",
        "plain": "is not a virtual environment",
        "needy": "needy.py:1: ModuleNotFoundError: No module named 'a_library_of_its_own'; if the app has",
        "twice": "also claimed by",
        "glue": "report is imported from api.reports",
        "second": "profile.yaml:2: the app lost needs path",
        "third": "needs modules",
        "fourth": "must be a module's name",
    }
    assert said.keys() == expected.keys()
    for name, words in expected.items():
        assert words in said[name]
    assert "apps:" in said["glue"]
