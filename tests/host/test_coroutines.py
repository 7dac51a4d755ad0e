"""`async def` jobs hold a slot and no thread."""

import os
import signal

import psutil

from tests.host.support import call, marked, marks, outcomes, plugin, release, submit
from tests.support.rig import until

PLUGIN = """
    import asyncio, contextvars, ctypes, resource, threading

    begun, gate, tenant = [], asyncio.Event(), contextvars.ContextVar("tenant", default=None)

    @tasklet
    async def nap(monitor):
        begun.append(monitor.job_id)
        await gate.wait()
        return monitor.attempt

    @tasklet(priority=1)
    async def look(open: bool = False):
        if open:
            gate.set()
        return len(begun), threading.active_count()

    @tasklet(priority=1)
    async def poison():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        print("about to crash")
        ctypes.string_at(0)

    @tasklet
    async def last_straw(monitor):
        if monitor.attempt == 1:
            await nap(monitor)
            os.kill(os.getpid(), 9)

    @hung_after("100ms", grace="100ms")
    async def stubborn():
        while True:
            try:
                await asyncio.sleep(0.01)
                mark("still going")
            except asyncio.CancelledError:
                pass

    @tasklet
    async def wander(folder: str):
        found = tenant.get()
        tenant.set(folder)
        os.chdir(folder)
        await asyncio.sleep(0.05)
        return found, os.getcwd()

    @tasklet
    async def healthy():
        while not Path("gate").exists():
            await asyncio.sleep(0.01)
"""


def start(rig, pool):
    plugin(rig, PLUGIN)
    rig.profile(f"pools: {{on_demand: {pool}}}")
    return rig.start()


def test_thousands_wait_on_one_thread_and_all_come_back_after_a_kill(bare_rig):
    rig = bare_rig
    batch = start(rig, 5001).tasklet("nap").submit_many([{}] * 5000)
    until(lambda: call(rig, "look")[0] == 5000)
    assert call(rig, "look")[1] < 5
    os.kill(rig.hosts()[0], signal.SIGKILL)
    until(lambda: batch.jobs()[-1].refresh().attempts == 2 and call(rig, "look")[0] == 5000)
    assert len(psutil.Process(rig.process.pid).children(recursive=True)) == 2
    call(rig, "look", open=True)
    assert set(batch.results(60)) == {2}


def test_the_coroutine_that_was_running_in_a_crash_is_the_only_suspect(bare_rig):
    rig = bare_rig
    batch = start(rig, 101).tasklet("nap").submit_many([{}] * 100)
    until(lambda: call(rig, "look")[0] == 100)
    poison = submit(rig, "poison")
    assert outcomes(poison) == ["crashed"] * 4 and "about to crash" in poison.log(1)
    until(lambda: call(rig, "look")[0] == 100)
    call(rig, "look", open=True)
    assert set(batch.results(60)) == {2}


def test_none_that_had_ended_runs_again_after_a_crash_in_the_same_turn_of_the_loop(bare_rig):
    rig = bare_rig  # Their endings fill the journal's page twice over.
    batch = start(rig, 1002).tasklet("nap").submit_many([{}] * 1000)
    until(lambda: call(rig, "look")[0] == 1000)
    straw = submit(rig, "last_straw")
    until(lambda: call(rig, "look")[0] == 1001)
    call(rig, "look", open=True)
    assert outcomes(straw) == ["crashed", "succeeded"]
    assert set(batch.results(60)) == {1}


def test_each_has_its_own_context_and_folder_and_one_that_will_not_stop_hurts_none(bare_rig):
    rig = bare_rig
    rig.settings("limits: {retire: 100ms}")
    start(rig, 8)
    jobs = [submit(rig, "wander", folder) for folder in ("/", "/usr", ".")]
    assert [job.result(30) for job in jobs] == [[None, "/"], [None, "/usr"], [None, str(rig.home)]]

    healthy, stubborn = submit(rig, "healthy"), submit(rig, "stubborn")
    marked(rig, "still going")
    assert outcomes(stubborn) == ["hung"] and "asyncio.sleep(0.01)" in stubborn.error.traceback
    steps = len(marks(rig))
    call(rig, "wander", "/")
    release(rig)
    assert outcomes(healthy) == ["succeeded"] and len(marks(rig)) == steps


def test_one_that_has_let_go_of_the_loop_costs_no_neighbour_while_its_processes_end(bare_rig):
    rig = bare_rig
    blocker = """
    import subprocess
    from tasklet_container.host.children import Children

    end = Children.end  # On a busy machine, finding and ending processes can take this long.
    Children.end = lambda *args: time.sleep(1.5) or end(*args)

    @hung_after("100ms", grace="100ms")
    async def blocks():
        subprocess.Popen(["sleep", "60"])
        while True:
            time.sleep(0.01)
    """
    plugin(rig, PLUGIN + blocker)
    rig.start()
    rig.started(healthy := submit(rig, "healthy"))
    assert outcomes(submit(rig, "blocks")) == ["hung"]
    release(rig)
    assert outcomes(healthy) == ["succeeded"]
