"""`tasklets stop --drain`."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.rig import until

WORK = """
    @tasklet
    def wait_for(name, monitor):
        while not Path(name).exists():
            monitor.sleep(0.02)
        Path(f"{name}.done").touch()

    @tasklet
    def outlast_the_limit(monitor):
        while not Path("draining").exists():
            monitor.sleep(0.02)
        monitor.sleep(0.5)
        Path("outlasted").touch()
"""


def test_a_drain_starts_nothing_and_waits_until_a_plain_stop_follows(bare_rig):
    rig = bare_rig
    rig.settings("limits: {stop: 50ms}")
    rig.plugin("work", WORK)
    client = rig.start()
    for job in (client.tasklet("outlast_the_limit").submit(), client.tasklet("wait_for").submit("never")):
        rig.started(job)
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(rig.run, "tasklets", "stop", "--drain")
        until(lambda: client.status()["stopping"])
        unknown = rig.run("tasklets", "problems")  # It no longer looks, so it must not say that all is well.
        assert unknown.returncode == 12 and "the problems are not known" in unknown.stderr
        rig.write("draining", "")
        client.tasklet("wait_for").submit("draining")
        until((rig.home / "outlasted").exists)
        assert not draining.done()
        rig.stop()
    assert draining.result().returncode == 0 and not (rig.home / "draining.done").exists()
