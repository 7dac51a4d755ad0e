"""The short check: start, install, run, schedule, reload, serve the web admin, stop.

`make smoke` also runs it on the newest Python, and with the oldest libraries that the project allows.
"""

import json
import sys
from datetime import datetime, timedelta
from importlib.resources import files
from urllib.request import ProxyHandler, Request, build_opener

from tests.support.rig import until
from tests.support.wheels import local_index, write_wheel

PLUGIN = """
# /// script
# requires-python = ">=3.11"
# dependencies = ["lib"]
# ///
FUTURE
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING

import lib
from tasklet_container import hookimpl, run_cron, run_every, tasklet

if TYPE_CHECKING:
    from collections.abc import Sized
    from tasklet_container import Monitor

@hookimpl
def tasklet_supply(name: str) -> Sized:
    def supply(monitor: Monitor) -> Sized:
        return "supplied"
    return supply if name == "extra" else None

def traced(function):
    return wraps(function)(lambda *args: function(*args))

class Reports:
    def __init__(self, unused: Sized = ()) -> None: ...

    @tasklet
    @traced
    def which(self, times: int, monitor: Monitor, extra: Sized) -> Sized:
        return ["first", lib.VERSION * times, extra]

@run_every("50ms", times=1)
async def slot(monitor: Monitor):
    Path("slot").write_text(monitor.scheduled_for.isoformat())

@run_cron("0 9 1W * *", calendar="riyadh")
def monthly(): ...
""".replace("FUTURE", "" if sys.version_info >= (3, 14) else "from __future__ import annotations")


def test_it_starts_runs_reloads_and_serves_the_web(local_rig):
    rig = local_rig
    write_wheel(local_index(rig), "lib", "7")
    (zone := rig.home / "a zone").write_bytes((files("tzdata") / "zoneinfo/Asia/Tokyo").read_bytes())
    rig.env["TZ"] = f":{zone}"
    rig.settings("web: {port: 0}\ncalendars: {riyadh: {country: SA}}")
    rig.write("profiles/default/demo.py", PLUGIN)
    rig.start()
    said = rig.tell("run", "which", "2")
    assert json.loads(said.stdout or "null") == ["first", "77", "supplied"], said.stderr
    assert datetime.fromisoformat(until(lambda: rig.read("slot"))).utcoffset() == timedelta(hours=9)

    rig.write("profiles/default/demo.py", PLUGIN.replace("first", "second"))
    # Well before the scan that the container makes every 30 s, whatever its watcher does.
    until(lambda: rig.client.tasklet("which").call(1)[0] == "second", timeout=20)

    url = json.loads(rig.run("tasklets", "web", "--json").stdout)["url"]
    headers = {"Authorization": f"Bearer {rig.read('.tasklets/token').strip()}"}
    for path in ("/tasklets", "/metrics"):
        request = Request(url.partition("/sign-in")[0].rstrip("/") + path, headers=headers)
        with build_opener(ProxyHandler({})).open(request, timeout=30) as answer:
            assert "demo.which" in answer.read().decode()
    rig.stop()
