import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from tasklet_container import ClaimLost, Defer, InvalidInput, NotFound, connect
from tasklet_container.client import wire
from tasklet_container.client.requests import request_line
from tasklet_container.model.home import Home
from tests.support.rig import until

CLAIMANT = """
import sys
from tasklet_container import ClaimLost, connect

job = connect(sys.argv[1]).queue(sys.argv[2]).claim(timeout=30)
print("claimed", flush=True)
input()
try:
    job.complete("from afar")
    print("completed")
except ClaimLost:
    print("lost")
"""


@contextmanager
def claimant(rig, queue):
    """Another program, which holds a job until it gets a line of input."""
    command = [sys.executable, "-c", CLAIMANT, rig.home, queue]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "claimed\n"
            yield process
        finally:
            process.kill()


@pytest.fixture
def inbox(container, name):
    return container.queue(name, create=True)


def test_claims_go_by_priority_within_their_topic_and_range(container, inbox):
    for payload, topic, priority in (("a", "x", 50), ("b", "y", 10), ("c", "x", 90), ("d", None, 200)):
        inbox.add(payload, topic=topic, priority=priority, name=f"name {payload}", note="a note")
    assert [job.payload for job in inbox.jobs()] == [*"bacd"] and inbox.jobs()[0].name == "name b"
    assert inbox.jobs()[0].waiting_for == "a program to claim it"
    with pytest.raises(TimeoutError):
        inbox.claim(topic="y", min_priority=11, timeout=0)
    filters = ({"topic": "x"}, {"min_priority": 91}, {"max_priority": 90}, {})
    held = [inbox.claim(**each, timeout=0) for each in filters]
    assert [job.payload for job in held] == [*"adbc"] and inbox.claimed() == held
    assert inbox.name in [each.name for each in container.queues()]
    with pytest.raises(NotFound, match="did you mean"):
        container.queue(f"{inbox.name}x")


def test_each_claim_is_a_run_on_record_however_it_ends(inbox):
    job = inbox.add({"token": "hunter2"})
    assert job.fields["payload"] == {"token": "********"}
    with inbox.claim(timeout=30):
        raise Defer("10ms")
    with pytest.raises(KeyboardInterrupt), inbox.claim(timeout=30):
        raise KeyboardInterrupt
    with pytest.raises(OSError), inbox.claim(timeout=30):
        raise OSError("no paper")
    assert (job.refresh().error.type, job.error.message) == ("OSError", "no paper")
    job.retry()
    with inbox.claim(timeout=30) as claimed:
        claimed.complete(claimed.payload["token"].upper(), "sent")
    assert (job.result(30), job.message, inbox.claimed()) == ("HUNTER2", "sent", [])
    assert [run.outcome for run in job.runs()] == ["deferred", "deferred", "failed", "succeeded"]
    with pytest.raises(ClaimLost):
        claimed.fail("too late")


def test_a_blocked_claim_gets_a_job_that_comes_while_other_work_goes_on(container, inbox):
    with ThreadPoolExecutor(6) as threads:
        busy = container.tasklet("echo").submit_many([()] * 1500)
        inbox.add("not for them", topic="other")
        claims = [threads.submit(inbox.claim, "mine", timeout=30) for _ in range(6)]
        busy.wait(60)
        inbox.add_many(range(6), topic="mine")
        assert sorted(claim.result().payload for claim in claims) == list(range(6))
    for claim in claims:
        claim.result().complete()
    assert inbox.counts.succeeded == 6


def test_a_claim_that_found_nothing_beside_another_write_is_asked_again(shared_rig, container, inbox):
    added = {"queue": inbox.name, "topic": "other"}
    claim = {"queue": inbox.name, "topic": "mine", "session": container.session.id, "timeout": 30}
    with closing(wire.open_socket(Home(str(shared_rig.home)))) as sock:
        # Sent together, they share one transaction.
        sock.sendall(
            request_line(1, "queue.add", added) + request_line(2, "claim", claim | {"sender": inbox.name})
        )
        wire.read_line(sock)
        job = inbox.add(topic="mine")
        assert json.loads(wire.read_line(sock))["result"]["job"]["id"] == job.id


def test_a_suspended_queue_or_job_is_not_given_out(inbox):
    first, second = inbox.add(1), inbox.add(2)
    first.suspend()
    inbox.suspend()
    assert inbox.suspended and second.waiting_for == f"queue {inbox.name} to be resumed"
    with pytest.raises(TimeoutError):
        inbox.claim(timeout=0.01)
    with ThreadPoolExecutor(1) as threads:
        for resume, job in ((inbox.resume, second), (first.resume, first)):
            claim = threads.submit(inbox.claim, timeout=30)
            resume()
            assert claim.result() == job


def test_jobs_and_queues_can_be_deleted(container, inbox):
    inbox.add(1).delete()
    held = inbox.add(2)
    claimed = inbox.claim(timeout=0)
    with pytest.raises(InvalidInput, match="cancel it first"):
        held.delete()
    claimed.delete()
    left = inbox.add(3)
    assert container.jobs(queue=inbox.name) == [left]
    with pytest.raises(InvalidInput, match="1 unfinished"):
        inbox.delete()
    with ThreadPoolExecutor(1) as threads:
        blocked = threads.submit(inbox.claim, "none", timeout=30)
        inbox.delete(force=True)
        assert isinstance(blocked.exception(), NotFound)
    with pytest.raises(InvalidInput, match="has been deleted"):
        left.wait(30).retry()


def test_a_tasklet_takes_its_topic_in_lock_order_and_leaves_the_rest(container, marks):
    letters = container.queue("letters")
    holder = marks.block("note", lock="post")
    urgent = letters.add({"marks": marks.name, "label": "a"}, topic="urgent", lock="post")
    plain = letters.add("plain")
    assert urgent.waiting_for == f"lock post, held by job {holder.id}"
    marks.open()
    assert urgent.result(30) == "a" and urgent.tasklet == "work.post"
    with letters.claim(timeout=0) as claimed:
        assert claimed == plain


def test_a_dead_or_closed_claimants_job_goes_back(shared_rig, inbox):
    job = inbox.add()
    with claimant(shared_rig, inbox.name):
        assert job.refresh().state == "running"
    with connect(shared_rig.home) as other:
        assert other.queue(inbox.name).claim(timeout=30) == job
    inbox.claim(timeout=30).complete()
    assert [run.outcome for run in job.runs()] == ["interrupted", "interrupted", "succeeded"]


def test_a_claim_outlasts_the_lease_and_a_restart_unless_its_claimant_is_frozen(rig):
    rig.settings("lease: 3s\nqueues: [inbox]")
    inbox = rig.start().queue("inbox")
    kept, lost = inbox.add(), inbox.add()
    with claimant(rig, "inbox") as healthy, claimant(rig, "inbox") as frozen:
        frozen.send_signal(signal.SIGSTOP)
        rig.kill()
        rig.start()
        with inbox.claim(timeout=60) as claimed:
            assert claimed == lost
        frozen.send_signal(signal.SIGCONT)
        assert frozen.communicate("\n", 30)[0] == "lost\n"
        assert healthy.communicate("\n", 30)[0] == "completed\n"
    assert (kept.result(30), kept.attempts, lost.result(30), lost.attempts) == ("from afar", 1, None, 2)


def test_a_blocked_claim_sends_one_request(shared_rig, inbox):
    with connect(shared_rig.home) as other, ThreadPoolExecutor(1) as threads:
        waiting, methods, request = other.queue(inbox.name), [], other.transport.request
        other.transport.request = lambda method, given: methods.append(method) or request(method, given)
        claim = threads.submit(waiting.claim, timeout=30)
        until(lambda: methods)
        job = inbox.add(delay="300ms")
        assert claim.result() == job and methods == ["claim"]
