"""No error in the container's own tasks and threads goes unseen, or ends what they were doing for good."""

import asyncio
import threading

from tasklet_container.container.logbook import Logbook
from tasklet_container.container.tasks import started
from tests.support.rig import Rig, until

#: Python imports this at start. Each named method then raises the first time that the container calls it.
FAULTS = """
    import sys

    def fail_once(owner, name):
        real = getattr(owner, name)

        def broken(*args, **options):
            setattr(owner, name, real)
            raise ZeroDivisionError(f"fault in {name}")

        setattr(owner, name, broken)

    if sys.argv[0] == "-c":
        from tasklet_container.container.discovery.files import FileWatch
        from tasklet_container.container.plugins import folders, plugin

        fail_once(FileWatch, "look")
        fail_once(folders.ProfileFolders, "read")
        fail_once(plugin, "make_version")
"""


def test_errors_are_shown_and_the_work_goes_on(tmp_path):
    rig = Rig(tmp_path).without_built_ins()  # The fixture would fail the test for these very errors.
    rig.write("site/sitecustomize.py", FAULTS)
    rig.env["PYTHONPATH"] = str(tmp_path / "site")
    rig.plugin("demo", '@run_on_file("inbox/*")\ndef take(path): Path("taken").touch()')
    rig.write("inbox/a", "")
    try:
        rig.start(ready=False)
        until((tmp_path / "taken").exists)
        for name in ("read", "make_version", "look"):
            assert f"ZeroDivisionError: fault in {name}" in rig.log
        said = rig.run("tasklets", "status").stdout
        assert "Internal error in watching 'inbox/*': ZeroDivisionError('fault in look')" in said
    finally:
        rig.close()


def test_a_thread_that_dies_is_in_the_log(tmp_path, monkeypatch, caplog):
    async def open_log():
        logbook = Logbook()
        logbook.open(str(tmp_path / "log"), echo=False)
        logbook.close()

    monkeypatch.setattr(threading, "excepthook", threading.excepthook)  # So that it is put back.
    asyncio.run(open_log())
    started(lambda: 1 / 0, "doomed").join()
    assert "Internal error in the thread 'doomed'" in caplog.text and "ZeroDivisionError" in caplog.text
