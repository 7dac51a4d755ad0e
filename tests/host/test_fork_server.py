"""Hosts are forks of a server, and must be no different for that."""

import os
import signal
from contextlib import suppress

import psutil

from tests.host.support import call, is_serving, marked, outcomes, plugin, release, submit
from tests.support.rig import is_gone, until

SHOW = """
    import signal

    @tasklet
    def show():
        handlers = [repr(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGHUP)]
        return [sys.flags.optimize, os.getcwd(), sorted(os.environ), sys.path, handlers]
"""


def processes(rig):
    """The label of each of the container's descendants, by pid."""
    labels = {}
    for child in psutil.Process(rig.process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            labels[child.pid] = " ".join(child.cmdline()[5:]).strip()
    return labels


def test_hosts_are_named_forks_of_one_server_and_end_with_it(bare_rig):
    rig = bare_rig
    plugin(rig, SHOW + "\n    @tasklet\n    def wait():\n        mark('begun')\n        hold()")
    plugin(rig, name="other")
    before = [signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGHUP)]
    try:
        rig.start()  # As under nohup, in a script's background.
    finally:
        for number, handler in zip((signal.SIGINT, signal.SIGHUP), before, strict=True):
            signal.signal(number, handler)
    shown = call(rig, "show")
    assert shown[-1] == [repr(signal.default_int_handler), repr(signal.SIG_DFL)]
    pids = {label: pid for pid, label in processes(rig).items()}
    assert sorted(pids) == ["default/demo", "default/other", "fork server"]
    assert {psutil.Process(pid).ppid() for pid in rig.hosts()} == {pids["fork server"]}

    job = submit(rig, "wait")
    marked(rig, "begun")
    os.kill(pids["fork server"], signal.SIGKILL)
    until(lambda: all(map(is_gone, pids.values())))
    release(rig)
    assert outcomes(job) == ["crashed", "succeeded"] and call(rig, "show") == shown


def test_a_profile_with_an_environment_gets_hosts_that_started_in_it(bare_rig):
    bare_rig.profile("env: {PYTHONOPTIMIZE: 1}")
    plugin(bare_rig, SHOW)
    plugin(bare_rig, SHOW, profile="plain")
    bare_rig.start()
    assert call(bare_rig, "show")[0] == 1 and submit(bare_rig, "show", profile="plain").result(30)[0] == 0


def test_a_host_imports_from_folders_that_appeared_or_were_replaced_after_its_server_started(bare_rig):
    rig, (late, replaced) = bare_rig, (bare_rig.home / name for name in ("late", "replaced"))
    replaced.mkdir()
    os.utime(replaced, (1, 1))
    rig.profile(f"env: {{PYTHONPATH: '{late}:{replaced}'}}")
    plugin(rig)
    rig.start()
    rig.write("late/first.py", "")
    rig.write("replaced/second.py", "")
    os.utime(replaced, (1, 1))  # As in a reproducible build.
    plugin(rig, "import first, second", name="user")
    rig.client.request("load")
    until(lambda: is_serving(rig, "user"))
