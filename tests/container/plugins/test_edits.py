import os
import signal

import psutil

from tests.host.support import (
    call,
    is_serving,
    load_error,
    marked,
    marks,
    outcomes,
    plugin,
    release,
    submit,
    waits_for,
)
from tests.support.rig import is_gone, until


def returning(value):
    return f"@tasklet\ndef value():\n    return {value!r}\n"


def serves(rig, value):
    until(lambda: call(rig, "demo.value") == value)


def scanned(rig, name):
    """Once a plugin added now has loaded, every earlier change has been seen."""
    plugin(rig, name=name)
    until(lambda: is_serving(rig, name) and is_serving(rig))


def test_an_editors_save_is_one_reload(bare_rig):
    rig = bare_rig
    path = plugin(rig, returning(1))
    text = path.read_text()
    rig.start()
    scanned(rig, "first")
    path.with_name(".demo.py.swp").write_bytes(b"\0")
    path.with_name(".#demo.py").symlink_to("someone@machine.123")
    path.with_name("#demo.py#").write_text("half a thou")
    path.rename(path.with_name("demo.py~"))
    path.write_text(text.replace("return 1", "return 2"))
    serves(rig, 2)
    scanned(rig, "second")
    until(lambda: "second: Loaded" in rig.log)
    assert (
        rig.log.count("Reloaded") == 1 and "Removed" not in rig.log and "default/demo: Cannot" not in rig.log
    )
    assert [each["name"] for each in rig.status()["plugins"]] == ["demo", "first", "second"]


def test_reading_touching_and_data_files_reload_nothing(bare_rig):
    rig = bare_rig
    path = plugin(rig, "@tasklet\ndef save():\n    Path(__file__).with_name('data.json').write_text('{}')")
    rig.start()
    host = call(rig, "pid")
    path.read_text(), path.touch(), call(rig, "save")
    scanned(rig, "witness")
    assert rig.hosts("demo") == [host]


def test_a_broken_edit_leaves_the_old_code_serving_even_through_a_crash(bare_rig):
    rig = bare_rig
    rig.write("profiles/default/_late.py", "VALUE = 1")
    code = "@tasklet\ndef value():\n    import _late\n    return _late.VALUE\n"
    plugin(rig, code)
    rig.start()
    host = call(rig, "pid")
    lines = plugin(rig, code + "def broken(:\n").read_text().count("\n")
    error = load_error(rig)
    assert (error["file"], error["line"]) == ("profiles/default/demo.py", lines)
    assert rig.plugin_status("demo")["old_code"] and call(rig, "pid") == host
    rig.write("profiles/default/_late.py", "VALUE = 2")
    os.kill(host, signal.SIGKILL)
    assert call(rig, "value") == 1 and load_error(rig)
    plugin(rig, code)
    serves(rig, 2)
    until(lambda: is_serving(rig))


def test_refused_settings_are_still_reported_after_a_crash(bare_rig):
    rig = bare_rig
    plugin(rig, "@tasklet\ndef value(settings: dict[str, int]):\n    return settings")
    rig.start()
    host = call(rig, "pid")
    rig.profile("settings: {demo: {days: many}}")
    error = load_error(rig)
    os.kill(host, signal.SIGKILL)
    assert call(rig, "value") == {} and rig.plugin_status("demo")["error"] == error


def test_a_helpers_edit_is_seen_even_with_the_same_size_and_time(bare_rig):
    rig = bare_rig
    helper = rig.write("profiles/default/_helper.py", "VALUE = 1")
    plugin(rig, "import _helper\n@tasklet\ndef value():\n    return _helper.VALUE")
    rig.start()
    for value in (2, 3):
        before = helper.stat()
        helper.write_text(f"VALUE = {value}")
        os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
        serves(rig, value)


def test_a_run_in_flight_finishes_on_the_old_code(bare_rig):
    rig = bare_rig
    slow = "@tasklet\ndef slow():\n    hold()\n    import _late\n    return value(), _late.VALUE\n"
    rig.write("profiles/default/_late.py", "VALUE = 1")
    plugin(rig, returning(1) + slow)
    plugin(rig, name="other")
    rig.start()
    other, old = call(rig, "other.pid"), rig.started(job := submit(rig, "slow"))["pid"]
    rig.write("profiles/default/_late.py", "VALUE = 2")
    plugin(rig, returning(2) + slow)
    serves(rig, 2)
    release(rig)
    assert job.result(30) == [1, 1] and outcomes(job) == ["succeeded"]
    until(lambda: is_gone(old))
    assert rig.hosts("other") == [other]


SAVING = """
@run_on_start
def load():
    mark("load {0}")
    assert not Path("refuse {0}").exists()

@run_on_stop
def save():
    time.sleep(0.1)
    mark("save {0}")

@tasklet
def slow():
    hold()
"""


def test_the_save_comes_before_the_next_load(bare_rig):
    rig = bare_rig
    plugin(rig, SAVING.format(1) + returning(1))
    rig.start()
    rig.started(submit(rig, "slow"))
    plugin(rig, SAVING.format(2) + returning(2))
    until(lambda: rig.plugin_status("demo")["state"] == "waiting for the old host to stop")
    waits_for(job := submit(rig, "value"), "the old host of demo to finish its runs and stop")
    [dropped] = [host["pid"] for host in rig.status()["hosts"] if host["state"] == "importing"]
    plugin(rig, SAVING.format(3) + returning(3))
    until(lambda: is_gone(dropped))
    until(lambda: rig.plugin_status("demo")["state"] == "waiting for the old host to stop")
    release(rig)
    assert job.result(30) == 3
    assert marks(rig) == ["load 1", "save 1", "load 3"]


def test_the_old_code_comes_back_when_its_successors_start_up_fails(bare_rig):
    rig = bare_rig
    plugin(rig, SAVING.format(1) + returning(1))
    rig.start()
    serves(rig, 1)
    release(rig, "refuse 2")
    plugin(rig, SAVING.format(2) + returning(2))
    assert "demo.load failed" in load_error(rig)["cause"]
    assert call(rig, "value") == 1
    assert marks(rig)[:3] == ["load 1", "save 1", "load 2"]
    (rig.home / "refuse 2").unlink()
    serves(rig, 2)
    assert marks(rig)[-2:] == ["save 1", "load 2"]


def test_a_plugin_that_is_removed_and_put_back_saves_before_it_loads(bare_rig):
    rig = bare_rig
    path = plugin(rig, SAVING.format(1))
    rig.start()
    rig.started(job := submit(rig, "slow"))
    path.unlink()
    until(lambda: not rig.plugin_status("demo"))
    plugin(rig, "@run_on_start\ndef load():\n    mark('load 2')")
    until(lambda: rig.plugin_status("demo").get("state") == "waiting for the old host to stop")
    release(rig)
    marked(rig, "load 2")
    assert marks(rig) == ["load 1", "save 1", "load 2"] and outcomes(job) == ["succeeded"]


def test_a_half_copied_package_loads_once_it_is_whole(bare_rig):
    rig = bare_rig
    rig.start()
    rig.write("profiles/default/demo/__init__.py", "from .work import value")
    assert "work" in load_error(rig)["cause"]
    rig.write(
        "profiles/default/demo/work.py",
        """
        from pathlib import Path
        from tasklet_container import tasklet
        DATA = Path(__file__).with_name("data.txt").read_text()

        @tasklet
        def value():
            return DATA
        """,
    )
    until(lambda: "data.txt" in load_error(rig)["cause"])
    rig.write("profiles/default/demo/data.txt", "whole")
    until(lambda: is_serving(rig))
    assert call(rig, "value") == "whole"


def test_thirty_reloads_leave_nothing_behind(bare_rig):
    rig = bare_rig
    rig.settings("limits: {stop: 1h}")
    plugin(rig, "import threading\nthreading.Thread(target=hold, daemon=False).start()")
    rig.start()
    container = psutil.Process(rig.process.pid)

    def after_reloads(times):
        for _ in range(times):
            rig.client.request("reload")
        until(lambda: len(rig.hosts()) == 1 and len(container.children()) == 1)
        return container.memory_info().rss, container.num_fds(), container.num_threads()

    memory, descriptors, threads = after_reloads(3)
    later = after_reloads(27)
    assert later[0] < memory + (4 << 20) and later[1] < descriptors + 6 and later[2] < threads + 6
    assert len(os.listdir(rig.home / ".tasklets/code")) < 5
    rig.stop()


def test_jobs_of_a_deleted_tasklet_wait_and_say_why(bare_rig):
    rig = bare_rig
    slow = "@tasklet\ndef slow():\n    hold()\n"
    rig.profile("pools: {on_demand: 1}")
    plugin(rig, slow + returning(1))
    rig.start()
    rig.started(submit(rig, "slow"))
    job = submit(rig, "value")
    path = plugin(rig, slow)
    waits_for(job, "tasklet demo.value, which its plugin no longer has")
    release(rig)
    path.unlink()
    waits_for(job, "plugin demo, which is not in the profile")
    plugin(rig, returning(2))
    assert job.result(30) == 2


def test_reloads_under_load_lose_and_repeat_nothing(bare_rig):
    rig = bare_rig
    plugin(rig, "@tasklet(at_most_once=True)\ndef step(n: int):\n    mark(n)")
    plugin(rig, "@tasklet\ndef step(n: int):\n    mark(n)\n@run_on_stop\ndef save(): ...", "saving")
    container, batches = rig.start(), []
    for start in range(0, 800, 200):
        name = "saving.step" if start % 400 else "demo.step"
        batches.append(container.tasklet(name).submit_many([(start + n,) for n in range(200)]))
        container.request("reload")
    for batch in batches:
        batch.results(60)
    assert sorted(map(int, marks(rig))) == list(range(800))


def test_a_plugin_removed_while_stopped_gets_no_more_events(bare_rig):
    rig = bare_rig
    path = plugin(rig, "@run_on_event('paid')\ndef thank(event): ...")
    container = rig.start()
    call(rig, "pid")
    assert len(container.emit("paid")) == 1
    rig.stop()
    path.unlink()
    assert rig.start().emit("paid") == []


def test_file_triggers_follow_a_reload(bare_rig):
    rig = bare_rig
    watching = "@run_on_file('inbox/*.{}')\ndef read(path):\n    mark(path.name)\n"
    plugin(rig, watching.format("old") + returning(1))
    rig.start()
    plugin(rig, watching.format("new") + returning(2))
    serves(rig, 2)
    until(lambda: is_serving(rig))
    rig.write("inbox/a.old", "a"), rig.write("inbox/b.new", "b")
    marked(rig, "b.new")
    assert marks(rig) == ["b.new"]
