import os
import re
import signal

from tests.host.support import call, marked, marks, plugin, release
from tests.support.rig import is_gone, until

SERVICE = """
    @service
    def serve(monitor):
        mark("up {0}")
        try:
            monitor.sleep("1h")
        finally:
            time.sleep(0.1)
            mark("down {0}")
"""


def test_a_service_runs_once_through_reloads_suspension_and_a_stop(bare_rig):
    rig = bare_rig
    rig.profile("processes: {demo: 2}\npools: {on_demand: 1, scheduled: 1}")
    plugin(rig, SERVICE.format(1))
    service = rig.start().tasklet("serve")
    marked(rig, "up 1")
    assert call(rig, "pid")  # It takes no pool's thread.
    plugin(rig, SERVICE.format(2))
    marked(rig, "up 2")
    service.suspend()
    marked(rig, "down 2")
    plugin(rig, SERVICE.format(3))
    rig.client.request("reload")
    assert marks(rig)[-1] == "down 2"
    service.resume()
    marked(rig, "up 3")
    rig.stop()
    assert marks(rig) == ["up 1", "down 1", "up 2", "down 2", "up 3", "down 3"]


def test_a_service_that_ends_starts_again_ever_later(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        @service
        async def serve():
            import asyncio
            if not Path("gate").exists():
                raise OSError("port in use")
            mark("up")
            await asyncio.Event().wait()
        """,
    )
    rig.start()
    until(lambda: rig.plugin_status("demo")["service_errors"] == {"demo.serve": "port in use"})
    until(lambda: re.findall(r"starts again in (\S+)", rig.log)[:2] == ["500ms", "1s"])
    release(rig)
    marked(rig, "up")
    assert rig.plugin_status("demo")["service_errors"] == {}


def test_a_service_comes_back_with_its_host_and_goes_with_its_code(bare_rig):
    rig = bare_rig
    plugin(rig, SERVICE.format(1))
    rig.start()
    marked(rig, "up 1")
    os.kill(rig.hosts()[0], signal.SIGKILL)
    marked(rig, "up 1", 2)
    plugin(rig)
    marked(rig, "down 1")
    plugin(rig, SERVICE.format(2))
    marked(rig, "up 2")
    assert marks(rig) == ["up 1", "up 1", "down 1", "up 2"]


def test_a_service_that_ignores_cancel_is_dead_before_its_successor_starts(bare_rig):
    rig = bare_rig
    plugin(
        rig,
        """
        @service
        @hung_after("1h", grace=0.1, warn_only=True)
        def serve():
            mark(os.getpid())
            time.sleep(3600)
        """,
    )
    rig.start()
    [old] = until(lambda: marks(rig))
    rig.client.request("reload")
    until(lambda: len(marks(rig)) == 2)
    assert is_gone(int(old))
    rig.stop()
    assert is_gone(int(marks(rig)[1]))
