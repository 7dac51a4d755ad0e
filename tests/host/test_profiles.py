import shutil

import pytest

from tasklet_container import ContainerError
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

WORK = """
    @tasklet
    def show(settings):
        return [settings.get("colour"), os.environ.get("MOOD")]

    @tasklet
    def work(gate: str = "gate"):
        mark("begun")
        hold(gate)
        return os.getpid()

    @tasklet
    def spin():
        while True:
            pass
"""


def names(rig):
    return [profile["name"] for profile in rig.client.status().profiles]


def test_a_profile_has_its_own_settings_environment_and_pools(bare_rig):
    rig = bare_rig
    rig.profile("pools: {on_demand: 1}\nenv: {MOOD: busy}\nsettings: {demo: {colour: red}}")
    plugin(rig, WORK + "\n    @run_every('50ms')\n    def tick():\n        Path('ticked').touch()")
    plugin(rig, WORK, profile="other")
    rig.start()
    assert call(rig, "show") == ["red", "busy"]
    rig.started(submit(rig, "spin"))
    backlog = rig.client.tasklet("pid").submit_many([{}] * 500)
    waits_for(last := submit(rig, "pid"), "a thread of pool on_demand (1 of 1 busy)")
    assert call(rig, "show", profile="other") == [None, None]
    (rig.home / "ticked").unlink(missing_ok=True)
    until((rig.home / "ticked").exists)
    assert last.refresh().state == "queued"
    rig.client.request("resize", pool="on_demand", size=2)
    assert len(backlog.results(60)) == 500


def test_a_profile_is_loaded_and_unloaded_on_command(bare_rig):
    rig = bare_rig
    rig.profile("autostart: false")
    plugin(rig, WORK + "\n    @run_on_stop\n    def save():\n        mark('saved')")
    container = rig.start()
    assert not rig.status()["loaded"] and not rig.hosts()
    assert [each["state"] for each in container.request("load")] == ["serving"]
    host, later = call(rig, "pid"), container.tasklet("pid").options(delay="1h").submit()
    container.request("unload")
    assert marks(rig) == ["saved"] and is_gone(host) and later.refresh().state == "queued"
    with pytest.raises(ContainerError, match="not loaded"):
        container.request("reload")
    container.request("load")
    assert call(rig, "pid") != host


def test_profiles_come_and_go_with_their_folders(bare_rig):
    rig = bare_rig
    rig.start()
    plugin(rig, WORK, profile="late")
    until(lambda: "late" in names(rig) and is_serving(rig, profile="late"))
    job = submit(rig, "work", profile="late")
    marked(rig, "begun")
    shutil.rmtree(rig.home / "profiles/late")
    until(lambda: "late" not in names(rig))
    release(rig)
    host = job.result(30)
    until(lambda: is_gone(host))
    plugin(rig, WORK, profile="late")
    until(lambda: "late" in names(rig) and is_serving(rig, profile="late"))
    assert call(rig, "pid", profile="late") != host


def test_with_reload_off_edits_wait_for_the_command(bare_rig):
    rig = bare_rig
    rig.profile("reload: false")
    plugin(rig, WORK)
    rig.start()
    host = call(rig, "pid")
    plugin(rig, "@tasklet\ndef show():\n    return 'new'")
    plugin(rig, profile="witness")
    until(lambda: "witness" in names(rig) and is_serving(rig, profile="witness"))
    assert call(rig, "pid") == host
    rig.client.request("reload")
    assert call(rig, "show") == "new"


def test_bad_settings_leave_the_old_ones_in_force(bare_rig):
    rig = bare_rig
    rig.profile("settings: {demo: {colour: red}}")
    plugin(rig, WORK)
    rig.start()
    rig.profile("settings: {demo: {colour: blue}}\npool: {on_demand: 1}")
    error = until(lambda: rig.status()["error"])
    assert error == "profiles/default/profile.yaml:2: unknown key 'pool'; did you mean 'pools'?"
    assert call(rig, "show") == ["red", None]
    rig.profile("settings: {demo: {colour: blue}}\nenv: {MOOD: calm}")
    until(lambda: call(rig, "show") == ["blue", "calm"])
    assert rig.status()["error"] is None


def test_overrides_and_pools_change_without_a_new_host(bare_rig):
    rig = bare_rig
    plugin(rig, WORK)
    rig.start()
    host = call(rig, "pid")
    rig.profile("pools: {slow: 1}\ntasklets: {demo.work: {pool: slow}, demo.shwo: {retries: 1}}")
    assert "did you mean 'demo.show'" in until(lambda: rig.status()["problems"])[0]
    until(lambda: rig.client.tasklet("work").info().pool == "slow")
    assert rig.started(submit(rig, "work"))["pool"] == "slow" and rig.hosts() == [host]
    rig.profile("tasklets: {demo.work: {pool: slow}}")
    assert load_error(rig)["message"].startswith(
        "profiles/default/profile.yaml:1: demo.work: the profile has no"
    )
    release(rig)
    rig.profile("")
    until(lambda: is_serving(rig) and rig.client.tasklet("work").info().pool is None)


def test_processes_spread_runs_over_hosts(bare_rig):
    rig = bare_rig
    rig.profile("processes: {demo: 2}")
    plugin(rig, WORK)
    rig.start()
    until(lambda: [host["state"] for host in rig.status()["hosts"]] == ["serving"] * 2)
    jobs = [submit(rig, "work") for _ in range(2)]
    marked(rig, "begun", 2)
    rig.profile("")
    until(lambda: sorted(host["state"] for host in rig.status()["hosts"]) == ["draining", "serving"])
    release(rig)
    assert len({job.result(30) for job in jobs}) == 2
    until(lambda: len(rig.hosts()) == 1)


def test_a_host_over_max_memory_is_replaced_once_its_runs_have_ended(bare_rig):
    rig = bare_rig
    rig.profile("max_memory: 80MB")
    plugin(rig, "@tasklet\ndef grow():\n    kept = b'x' * (100 << 20)\n    hold()")
    rig.start()
    host = rig.started(job := submit(rig, "grow"))["pid"]
    until(lambda: call(rig, "pid") != host)
    release(rig)
    assert outcomes(job) == ["succeeded"]
    until(lambda: is_gone(host) and "over max_memory" in rig.log)


def test_an_extensions_hooks_apply_to_every_plugin_and_follow_its_edits(bare_rig):
    rig = bare_rig
    extension = """
        from tasklet_container import hookimpl

        @hookimpl(wrapper=True)
        def {hook}(tasklet):
            return [{label!r}, tasklet.name, (yield)]

        @hookimpl
        def tasklet_supply(name):
            return (lambda: "connection") if name == "db" else None
    """
    rig.write("plugins/audit.py", extension.format(hook="tasklet_run", label="one"))
    rig.profile("extensions: [audit]")
    plugin(rig, "@tasklet\ndef query(db):\n    return db", "plain")
    plugin(rig, "@tasklet\nasync def query(db):\n    return db", "awaited")
    rig.start()
    for name in ("plain.query", "awaited.query"):
        assert call(rig, name) == ["one", name, "connection"]
    rig.write("plugins/audit.py", extension.format(hook="tasklet_rnu", label="two"))
    error = load_error(rig, "plain")
    assert error["file"] == "plugins/audit.py" and "tasklet_run" in error["cause"]
    assert call(rig, "plain.query")[0] == "one"
    rig.write("plugins/audit.py", extension.format(hook="tasklet_run", label="two"))
    until(lambda: call(rig, "plain.query")[0] == call(rig, "awaited.query")[0] == "two")
