"""Producers of work, on every node and over the remote port. Each request has tags that no other has."""

import faulthandler
import itertools
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tasklet_container import InvalidInput, Unavailable, connect
from tests.support.wire import Wire, line

#: How often each kind is the next request. A kind is a method of `Producer`, or else a tasklet to submit.
#: Plain jobs have no ties to others, so the nodes' rounds overlap the most while there are only these.
PLAIN = {"large_batch": 3, "batch": 3, "quick": 12, "quick_async": 4, "slow": 4, "slow_async": 4, "resent": 2}
MIXED = {
    **dict.fromkeys(["quick", "follower"], 6),
    **dict.fromkeys(["batch", "in_turn", "order", "fan_out", "queued", "in_transaction", "two_at_once"], 3),
    **dict.fromkeys(["slow", "slow_async", "once", "command", "enqueued", "event", "acted", "versioned"], 2),
    **dict.fromkeys(["resent", "same_key", "sole_key", "delayed", "cancelled", "cancelled_batch"], 2),
    **dict.fromkeys(["slow_isolated", "flaky", "fails", "paced"], 1),
}
ACTORS = ("first", "second")


def _dealt(kinds, rng):
    """As from a shuffled deck, so that even a short run has every kind."""
    deck = list(Counter(kinds).elements())
    while True:
        yield from rng.sample(deck, len(deck))


class Load:
    """Submits as many jobs as it has been allowed so far, and a trickle more while `trickles` is set."""

    def __init__(self, cluster, seed, evidence):
        self.is_mixed = self.trickles = False
        self._plain, self._mixed = (_dealt(kinds, random.Random(seed)) for kinds in (PLAIN, MIXED))
        self._owed = self._in_flight = 0
        self._changed, self.closed = threading.Condition(), threading.Event()
        self._remote = connect(cluster.url, token=cluster.token)
        for actor in ACTORS:
            self._remote.actor(actor, plugin="work", create=True)
        tags = itertools.count(1)

        def producer(name, client):
            return Producer(cluster, client, random.Random(f"{seed} {name}"), tags, evidence, self.closed)

        #: For the faults, which submit jobs of their own.
        self.direct = producer("direct", self._remote)
        clients = [node.client for node in cluster.nodes] + [self._remote] * 2
        self._pool = ThreadPoolExecutor(len(clients))
        self._producers = [self._pool.submit(self._produce, producer(*each)) for each in enumerate(clients)]

    def allow(self, jobs):
        with self._changed:
            self._owed += jobs
            self._changed.notify_all()

    def catch_up(self):
        with self._changed:
            caught_up = self._changed.wait_for(
                lambda: (self._owed <= 0 and not self._in_flight) or self.closed.is_set(), 90
            )
        for producer in self._producers if self.closed.is_set() else ():
            producer.result()
        if not caught_up:
            faulthandler.dump_traceback(sys.__stderr__)
        assert caught_up, "submits have stalled; stderr has the stack of each thread"

    def _produce(self, producer):
        try:
            while not self.closed.is_set():
                with self._changed:
                    if not (self._changed.wait_for(lambda: self._owed > 0, 0.15) or self.trickles):
                        continue
                    self._in_flight += 1
                    kind = next(self._mixed if self.is_mixed else self._plain)
                acknowledged = producer.send(kind)
                with self._changed:
                    self._in_flight, self._owed = self._in_flight - 1, max(self._owed - acknowledged, 0)
                    self._changed.notify_all()
        finally:
            self.closed.set()
            self.allow(0)

    def close(self):
        self.closed.set()
        self._remote.close()
        self._pool.shutdown(wait=False)


class Producer:
    """Where a request has several parts, it sends them to different nodes, so that they race."""

    def __init__(self, cluster, client, rng, tags, evidence, closed):
        self._cluster, self._client, self._rng = cluster, client, rng
        self._tags, self._evidence, self._closed = tags, evidence, closed
        self._acknowledged = 0

    def send(self, kind, **arguments):
        """Returns the number of jobs that were acknowledged."""
        before = self._acknowledged
        try:
            getattr(self, kind)() if hasattr(self, kind) else self._submit(kind, **arguments)
        except Unavailable:
            self._evidence.refusals += 1
        return self._acknowledged - before

    def _acknowledge(self, kind, *tags):
        self._acknowledged += sum(tag not in self._evidence.acknowledged for tag in tags)
        self._evidence.acknowledged.update(dict.fromkeys(tags, kind))

    def _any_client(self):
        return self._rng.choice(self._cluster.nodes).client

    def _wait_elsewhere(self, method, id):
        """With no timeout, at which the node would look at the store once more."""
        answer = self._any_client().transport.send(method, {"id": id, "timeout": None}, for_run=False)
        self._evidence.waits.append((id, answer))

    def _submit(self, kind, handle=None, **arguments):
        tag = next(self._tags)
        job = (handle or self._client.tasklet(kind)).submit(tag, **arguments)
        if not job.duplicate:
            self._acknowledge(kind, tag)
        if self._rng.random() < 0.3:
            self._wait_elsewhere("wait", job.id)
        return job, [tag]

    def _submit_many(self, tasklet, size, kind=None):
        tags = [next(self._tags) for _ in range(size)]
        batch = self._client.tasklet(tasklet).submit_many([(tag,) for tag in tags])
        self._acknowledge(kind or tasklet, *tags)
        self._wait_elsewhere("batch", batch.id)
        return batch, tags

    def _submit_for_certain(self, kind, **options):
        """For a job that ends only on a further request. A submit that is refused may yet have made one."""
        tag = next(self._tags)
        handle = self._client.tasklet(kind).options(unique=f"{kind} {tag}", **options)
        job, _ = self._insist(lambda: handle.submit(tag))
        self._acknowledge(kind, tag)
        return tag, job.id

    def _insist(self, request):
        """Returns its answer, and whether it was refused at first, and so may have taken effect twice."""
        was_refused = False
        while not self._closed.is_set():
            with suppress(Unavailable):
                return request(), was_refused
            was_refused = True
        raise Unavailable("the run is over")

    def batch(self, most=8):
        """The nodes share a batch of slow jobs, and so end its last jobs at about the same time."""
        tasklet = self._rng.choice(["quick", "quick_async", "slow_async"])
        return self._submit_many(tasklet, self._rng.randint(2, most))

    def large_batch(self):
        self.batch(100)

    def resent(self):
        """The same request reaches every node at once, as when a client fails over from one that is slow."""
        tag = next(self._tags)
        self._tell_all("quick", [tag] * 3, sender=f"resent {tag}", number=1)

    def same_key(self):
        tag = next(self._tags)
        self._tell_all("quick", [tag] * 3, options={"unique": f"key {tag}", "unique_for": "1d"})

    def _tell_all(self, tasklet, tags, **parameters):
        """One submit for each tag, each to the next node, all at once."""
        wires = {}
        for node, tag in zip(itertools.cycle(self._cluster.nodes), tags):
            with suppress(OSError):
                wires[Wire(node)] = tag
        for wire, tag in wires.items():
            with suppress(OSError):
                wire.sendall(line("submit", tasklet=tasklet, args=[tag], **parameters))
        for wire, tag in wires.items():
            with wire, suppress(OSError):
                if "result" in (wire.reply() or {}):
                    self._acknowledge(tasklet, tag)

    def sole_key(self):
        for _ in range(3):
            self._submit("sole_key", self._any_client().tasklet("sole_key").options(unique="sole"))

    def follower(self):
        cause, tags = self._rng.choice(
            [self.batch, lambda: self._submit("quick"), lambda: self._submit("slow")]
        )()
        time.sleep(self._rng.uniform(0, 0.04))
        _, [tag] = self._submit("quick", self._any_client().tasklet("quick").options(after=cause.id))
        self._evidence.causes[tag] = tags

    def delayed(self):
        self._submit("quick", self._client.tasklet("quick").options(delay=self._rng.uniform(0.005, 0.1)))

    def two_at_once(self):
        self._tell_all("two_at_once", [next(self._tags) for _ in range(3)])

    def paced(self):
        self._submit_many("paced", 8)

    def acted(self):
        actor = self._rng.choice(ACTORS)
        self._submit("acted", self._client.actor(actor).tasklet("acted"), actor=actor)

    def versioned(self):
        self._submit("versioned", **{f"since_{self._cluster.version}": True})

    def is_accepted_by(self, node, version):
        """Once one node has accepted a job for a new version, every node must."""
        with suppress(InvalidInput, Unavailable):
            return self._submit("versioned", node.client.tasklet("versioned"), **{f"since_{version}": True})

    def cancelled(self):
        """It is queued, being claimed or running by then. If it has the lock, that must pass on."""
        _, job = self._submit_for_certain("endless", lock=self._rng.choice([None, "one"]))
        time.sleep(self._rng.uniform(0, 0.02))
        self._insist(lambda: self._any_client().request("cancel", ids=[job]))

    def cancelled_batch(self):
        batch, _ = self._submit_many("slow_async", self._rng.randint(2, 12), "maybe_cancelled")
        self._any_client().request("cancel", batch=batch.id)

    def order(self):
        tag, job = self._submit_for_certain("order")
        for number in (1, 2):
            time.sleep(self._rng.uniform(0, 0.04))
            self._signal(tag, job, number)

    def _signal(self, tag, job, number):
        def send():
            with suppress(InvalidInput):  # The flow has ended, as it got a signal twice.
                self._any_client().request("signal", id=job, name="go", data=number)

        _, is_doubtful = self._insist(send)
        if is_doubtful:
            self._evidence.doubtful_signals.add(tag)

    def queued(self):
        queue, tag = self._rng.choice(["inside", "outside"]), next(self._tags)
        self._client.queue(queue).add(tag)
        self._acknowledge(queue, tag)

    def event(self):
        self._client.emit("ping", {"tag": (tag := next(self._tags))})
        self._acknowledge("on_ping", tag)

    def enqueued(self):
        self._client.tasklet("quick").enqueue(tag := next(self._tags))
        self._acknowledge("enqueued", tag)

    def in_transaction(self):
        """The transaction stays open for a moment, so that later entries are committed before it."""
        if not self._cluster.server:
            return
        import psycopg

        tag = next(self._tags)
        with suppress(psycopg.OperationalError), psycopg.connect(self._cluster.store) as connection:
            self._client.tasklet("quick").options(connection=connection).enqueue(tag)
            time.sleep(self._rng.uniform(0, 0.05))
            if self._rng.random() < 0.3:
                self._evidence.rolled_back.add(tag)
                connection.rollback()
            else:
                connection.commit()
                self._acknowledge("in_transaction", tag)
