"""A restore brings back waiting flows, which may have gone on since the backup."""

from tests.support.rig import until

FLOWS = """
    @tasklet(at_most_once=True)
    def pay(flow: Flow): flow.receive("approved", timeout="1d")

    @tasklet(at_most_once=True)
    def remind(flow: Flow): flow.sleep("1d")

    @tasklet
    def ship(flow: Flow): return flow.receive("approved", timeout="1d")
"""


def test_an_at_most_once_flow_that_a_signal_may_have_woken_does_not_go_on_again(rig):
    rig.plugin("shop", FLOWS)
    client = rig.start()
    jobs = [client.tasklet(name).submit() for name in ("pay", "remind", "ship")]
    until(lambda: all(job.refresh().state == "queued" and job.started_at for job in jobs))
    assert rig.run("tasklets", "store", "backup", "kept").returncode == 0
    rig.stop()
    assert rig.run("tasklets", "store", "restore", "--force", "kept").returncode == 0
    client = rig.start()
    pay, remind, ship = (client.job(job.id) for job in jobs)
    assert (pay.state, pay.error.outcome, remind.state) == ("failed", "interrupted", "queued")
    ship.signal("approved", 7)
    assert ship.result() == 7
