import asyncio
import queue
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tasklet_container import JobFailed, Unavailable, connect
from tasklet_container.client import wire
from tasklet_container.store import owners
from tasklet_container.store.database import open_database
from tasklet_container.store.writer import Writer
from tests.client.work import Marks, start
from tests.support.rig import until


@pytest.fixture
def lose_reply(monkeypatch):
    """The next reply is dropped once it has come, as when the container dies between commit and answer."""

    def arm(meanwhile=lambda: None):
        def read_and_lose(sock, on_silence):
            monkeypatch.undo()
            wire.read_line(sock)
            meanwhile()
            raise ConnectionResetError

        monkeypatch.setattr(wire, "read_line", read_and_lose)

    return arm


def test_waits_of_every_kind_ride_out_a_kill(rig):
    container, marks, called = start(rig), Marks(rig), queue.SimpleQueue()
    note, inbox = container.tasklet("note"), container.queue("inbox", create=True)
    job, once = marks.block("note", "a"), marks.block("once", "b")
    job.add_done_callback(lambda done: called.put(done.result()))
    batch = note.submit_many([(marks.name, "c", True)])
    with ThreadPoolExecutor(6) as threads:
        waits = [
            threads.submit(job.result, 60),
            threads.submit(batch.results, 60),
            threads.submit(note.call, marks.name, "d", True),
            threads.submit(asyncio.run, note.acall(marks.name, "e", True)),
            threads.submit(lambda: inbox.claim(timeout=60).payload),
        ]
        until(lambda: len(marks.seen) == 5)
        rig.kill()
        waits.append(threads.submit(container.tasklet("echo").call, "sent in the gap"))
        rig.start()
        marks.open()
        inbox.add("f")
        assert [wait.result() for wait in waits] == ["a", ["c"], "d", "e", "f", "sent in the gap"]
    assert called.get(timeout=30) == "a"
    assert len(container.jobs(tasklet="note")) == 4
    with pytest.raises(JobFailed, match=r"interrupted.*at_most_once"):
        once.result(30)
    assert marks.seen.count("b") == 1


def test_a_submit_resent_after_a_restart_makes_no_second_job(rig, lose_reply):
    container = start(rig)
    lose_reply(lambda: (rig.kill(), rig.start()))
    job = container.tasklet("echo").submit(1)
    assert container.jobs(tasklet="echo") == [job] and not job.duplicate


def test_every_resent_change_takes_effect_once_and_gets_its_first_answer(container, name, lose_reply):
    inbox = container.queue(name, create=True)
    lose_reply()
    batch = inbox.add_many(range(2500))
    assert inbox.counts.queued == 2500

    lose_reply(lambda: inbox.add("came later"))
    assert container.request("cancel", queue=name)["count"] == 2500
    assert container.session.id
    lose_reply()
    with inbox.claim(timeout=0) as claimed:
        assert (claimed.payload, claimed.attempts) == ("came later", 1)
        lose_reply()

    job = batch.jobs()[0]
    lose_reply(lambda: inbox.claim(timeout=0).fail("again"))
    assert job.retry().state == "failed"
    lose_reply()
    job.delete()

    lose_reply()
    actor = container.actor(plugin="work")
    lose_reply(lambda: actor.values.update(n="newer"))
    actor.values["n"] = "older"
    assert actor.values["n"] == "newer"
    lose_reply()
    del actor.values["n"]
    assert actor.stop() and container.actors() == []


def test_a_client_gives_up_when_the_container_stays_away(local_rig):
    start(local_rig)
    with connect(local_rig.home, patience="100ms") as container:
        job = container.tasklet("echo").options(delay="1h").submit()
        local_rig.kill()
        for use in (
            job.result,
            lambda: asyncio.run(asyncio.wait_for(job, 30)),
            lambda: connect(local_rig.home),
        ):
            with pytest.raises(Unavailable, match="tasklets start"):
                use()


def test_a_job_on_its_way_to_a_host_is_dropped_once_its_node_has_lost_the_claim(make_rig, postgres):
    rig = make_rig(postgres.new_database())
    code = """
        ran = []
        while Path("slow imports").exists():
            time.sleep(0.01)

        @run_on_stop
        def linger(monitor):
            if ran:
                Path("stopping").write_text("yes")
                monitor.sleep("1h")

        @tasklet
        def work(monitor):
            ran.append(monitor.attempt)
            with open("marks", "a") as file:
                print(monitor.attempt, file=file)
        """
    rig.plugin("slow", code)
    work = rig.start().actor(plugin="slow").tasklet("work")
    work.call()
    rig.client.request("reload", plugin="slow")
    job = work.submit()
    until(lambda: rig.read("stopping") and job.refresh().state == "running")
    slow = rig.write("slow imports", "")  # So that no host is ready before the job is claimed anew.
    with closing(open_database(rig.store)) as db:
        [node] = db.column("SELECT id FROM owners")
        Writer(db, time.time, 10).transact(lambda tx: owners.release(tx, node, "it seemed dead"))
    until(lambda: job.refresh().attempts > 1)
    slow.unlink()
    job.result(30)
    work.call()
    assert Marks(rig).seen == ["1", str(job.attempts), "1"] and job.attempts > 1
    assert len([host for host in rig.status()["hosts"] if host["actor"]]) == 1
