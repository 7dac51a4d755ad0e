"""Operators, editors and crashes all at once, in a seeded order."""

import os
import random
import signal
from contextlib import suppress

import psutil
import pytest

from tests.host.support import is_serving, marks, plugin
from tests.support.rig import until

CODE = """
@run_on_start
def begin_{version}(): ...

@service
def serve(monitor):
    monitor.sleep("1h")

@run_every("50ms")
def tick(): ...

@tasklet
def work(n: int):
    time.sleep(0.02)
    mark(n)

{stop}
def end(): ...
"""


@pytest.mark.parametrize("seed", [0])
def test_whatever_happens_every_job_finishes_and_one_host_remains(bare_rig, seed):
    rig, dice, jobs, kills = bare_rig, random.Random(seed), [], iter(range(2))

    def edit():
        plugin(rig, CODE.format(version=dice.randrange(100), stop=dice.choice(["", "@run_on_stop"])))

    def kill():
        # A third crash could rightly fail a job.
        if (hosts := rig.hosts()) and next(kills, None) is not None:
            with suppress(ProcessLookupError):
                os.kill(hosts[0], signal.SIGKILL)

    def restart_profile():
        container.request("unload")
        edit()
        container.request("load")

    edit()
    container = rig.start()
    steps = [
        edit,
        kill,
        restart_profile,
        lambda: plugin(rig, "def broken(:"),
        lambda: rig.profile(f"processes: {{demo: {dice.randint(1, 2)}}}\nenv: {{N: {dice.randrange(2)}}}"),
        lambda: rig.profile(f"tasklets: {{demo.work: {{priority: {dice.randrange(9)}}}}}"),
        lambda: container.request("reload"),
    ]
    actor = container.actor("one", plugin="demo", create=True)
    for _ in range(15):
        for target in (container, container, container, actor):
            jobs.append(target.tasklet("work").submit(len(jobs)))
        dice.choice(steps)()
        dice.choice(jobs).wait(60)
    edit()
    rig.profile("")
    assert [job.wait(60).state for job in jobs] == ["succeeded"] * len(jobs)
    assert set(map(int, marks(rig))) == set(range(len(jobs)))
    actor.stop()

    def is_calm():
        status = rig.status()
        services = [run for run in status["runs"] if run["service"]]
        busy = sum(pool["busy"] for pool in status["pools"])
        fork_servers = psutil.Process(rig.process.pid).children()
        hosts = [host for server in fork_servers for host in server.children()]
        counts = {len(services), len(status["hosts"]), len(fork_servers), len(hosts)}
        return is_serving(rig) and not busy and counts == {1}

    until(is_calm)
    rig.stop()
