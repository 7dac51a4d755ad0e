from tests.support.rig import until

PLUGIN = """
    def where():
        return Path.cwd().name

    @tasklet
    def part(n: int):
        return n

    @tasklet
    def order(n: int, flow: Flow):
        began_on = flow.step(where)
        got = [flow.call(part, n), flow.receive("first"), *flow.map(part, [(n,)] * 2), flow.receive("last")]
        return began_on, flow.step(where), got
"""


def test_no_wake_up_is_lost_between_nodes_and_a_flow_moves_to_the_one_that_is_left(make_rig, database):
    nodes = [make_rig(database, name).without_built_ins() for name in "ab"]
    for node in nodes:
        node.plugin("demo", PLUGIN)
    moved = nodes[0].start().tasklet("order").submit(-1).id
    until(lambda: nodes[0].client.job(moved).waiting_for == "the signal first")
    second = nodes[1].start()
    jobs = [second.job(moved), *second.tasklet("order").submit_many([(n,) for n in range(60)])]
    for job in jobs:
        job.signal("first", job.id)
    until(lambda: all(job.refresh().waiting_for == "the signal last" for job in jobs))
    nodes[0].kill()
    for job in jobs:
        job.signal("last")
    for n, job in enumerate(jobs, -1):
        assert job.result(60)[1:] == ["b", [n, job.id, n, n, None]] and job.attempts == 1
    assert jobs[0].result()[0] == "a"
