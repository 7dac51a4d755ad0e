"""A start's first host is begun before its plugin is known, and must be no different for that."""

import signal
from contextlib import suppress

import psutil

from tests.host.support import call, plugin
from tests.support.rig import until

SHOW = """
    import signal

    @tasklet
    def show():
        handlers = [repr(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGHUP)]
        return [sys.flags.optimize, os.getcwd(), sorted(os.environ), sys.path, handlers]
"""


def children(rig):
    """Each one's last argument, which is its name. One that is just ending has none."""
    names = {}
    for child in psutil.Process(rig.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            names[child.pid] = "".join(child.cmdline()[-1:])
    return names


def test_it_finds_the_same_surroundings_as_a_later_host(bare_rig):
    plugin(bare_rig, SHOW)
    before = [signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGHUP)]
    try:
        bare_rig.start()  # As under nohup, in a script's background.
    finally:
        for number, handler in zip((signal.SIGINT, signal.SIGHUP), before, strict=True):
            signal.signal(number, handler)
    first = call(bare_rig, "show")
    assert children(bare_rig) == {call(bare_rig, "pid"): "first"}
    bare_rig.client.request("reload")
    until(lambda: "first" not in children(bare_rig).values())
    assert call(bare_rig, "show") == first


def test_a_profile_with_an_environment_gets_a_host_that_started_in_it(bare_rig):
    bare_rig.profile("env: {PYTHONOPTIMIZE: 1}")
    plugin(bare_rig, SHOW)
    bare_rig.start()
    assert call(bare_rig, "show")[0] == 1
    until(lambda: list(children(bare_rig).values()) == ["default/demo"])
