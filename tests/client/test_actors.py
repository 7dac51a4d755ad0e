import pytest

from tasklet_container import InvalidInput, NotFound, Unavailable
from tests.client.work import WORK, Marks, start
from tests.support.rig import is_gone, until


@pytest.fixture
def actor(container, name):
    actor = container.actor(name, plugin="work", create=True, values={"rows": 1})
    yield actor
    actor.stop(force=True)


def test_an_actor_has_its_own_module_state_and_runs_its_jobs_in_order(container, actor):
    count = actor.tasklet("count")
    results = count.submit_many([count.options(priority=-n).item() for n in range(20)]).results(30)
    pid = results[0][0]
    assert results == [[pid, n + 1] for n in range(20)]
    nameless = container.actor(plugin="work")
    other_pid, calls = nameless.tasklet("count").call()
    assert calls == 1 and len({pid, other_pid, container.tasklet("count").call()[0]}) == 3
    assert len(nameless.id) == 36 and {actor.id, nameless.id} <= {each.id for each in container.actors()}
    assert nameless.stop() and is_gone(other_pid)


def test_values_are_read_and_written_from_outside_while_a_job_runs(actor, marks):
    job = actor.tasklet("tally").submit(marks.name)
    until(lambda: actor.values["rows"] == 2)
    actor.values.update(nothing=None, gone=[1])
    del actor.values["gone"]
    with pytest.raises(KeyError):
        del actor.values["gone"]
    assert actor.values["nothing"] is None and "gone" not in actor.values
    marks.open()
    assert job.result(30) == {"rows": 2, "nothing": None}


def test_an_id_names_one_actor_of_one_plugin(container, actor):
    assert container.actor(actor.id).plugin == "work"
    assert container.actor(actor.id, plugin="work", create=True, values={"rows": 9}).values["rows"] == 1
    for misuse, message in (
        (lambda: container.actor(actor.id, plugin="work", exclusive=True), "already exists"),
        (lambda: container.actor(actor.id, plugin="other", create=True), "runs plugin work"),
        (lambda: container.actor(actor.id, plugin="other"), "runs plugin work"),
        (lambda: actor.tasklet("other.nothing").submit(), "runs plugin work"),
        (lambda: container.actor("nobody"), "no actor 'nobody'"),
        (lambda: container.actor("nobody", plugin="wrok", create=True), "did you mean 'work'"),
    ):
        with pytest.raises(InvalidInput, match=message):
            misuse()


def test_a_graceful_stop_finishes_the_jobs_and_takes_no_more(actor, marks):
    batch = actor.tasklet("note").submit_many([(marks.name, "a", True), (marks.name, "b")])
    assert actor.stop(timeout=0) is False
    with pytest.raises(InvalidInput, match="is stopping"):
        actor.tasklet("count").submit()
    marks.open()
    assert actor.stop() and not actor.alive
    assert batch.results(0) == ["a", "b"]
    with pytest.raises(NotFound):
        actor.values["rows"]


def test_a_forced_stop_cancels_the_jobs_and_frees_the_id(container, actor, marks):
    batch = actor.tasklet("note").submit_many([(marks.name, "a", True), (marks.name, "b")])
    until(lambda: marks.seen)
    assert actor.stop(force=True)
    assert batch.progress.cancelled == 2 and marks.seen == ["a"]
    assert container.actor(actor.id, plugin="other", create=True).values == {}
    with pytest.raises(InvalidInput, match="has been stopped"):
        batch.jobs()[1].retry()


def test_an_actor_expires_when_idle_but_not_when_busy(container, marks, name):
    busy = container.actor(name, plugin="work", create=True, idle="2s")
    job = busy.tasklet("note").submit(marks.name, "a", True)
    idle = container.actor(plugin="work", idle="2s")
    until(lambda: not idle.alive)
    assert busy.tasklet("echo").submit().state == "queued"
    marks.open()
    assert job.result(30) == "a" and busy.stop()


def test_an_actor_survives_a_kill_swaps_code_between_jobs_and_counts_against_the_limit(rig):
    container, marks = start(rig, "limits: {actors: 1}"), Marks(rig)
    actor = container.actor("one", plugin="work", create=True, values={"rows": 5})
    with pytest.raises(Unavailable, match=r"limits\.actors"):
        container.actor(plugin="work")
    batch = actor.tasklet("note").submit_many([(marks.name, "a", True), (marks.name, "b")])
    until(lambda: marks.seen)
    rig.kill()
    rig.start()
    until(lambda: marks.seen == ["a", "a"])
    rig.plugin("work", WORK.replace("return label", "return label.upper()"))
    until(lambda: Marks(rig, "probe").submit("note", "new").result(30) == "NEW")
    marks.open()
    assert batch.results(30) == ["a", "B"] and marks.seen == ["a", "a", "b"]
    assert container.actor("one").values["rows"] == 5
    assert actor.stop() and container.actor(plugin="work").alive
