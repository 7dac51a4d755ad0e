"""Producers of mixed work. Every request carries tags that no other has."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tasklet_container import InvalidInput, Unavailable

#: How often each kind is the next request. A batch holds up to `BATCH` jobs of one quick kind.
KINDS = {
    "batch": 12,
    "quick": 40,
    "quick_async": 15,
    "slow": 15,
    "slow_async": 15,
    "slow_isolated": 8,
    "once": 10,
    "in_turn": 10,
    "flaky": 5,
    "order": 8,
    "inside": 4,
    "outside": 4,
}
BATCH = 100
PRODUCERS = 3


class Load:
    """Submits as many jobs as it has been allowed so far."""

    def __init__(self, client, seed, evidence):
        self._client, self._evidence = client, evidence
        self._tags = itertools.count(1)
        self._owed = self._in_flight = 0
        self._closed = False
        self._changed = threading.Condition()
        self._pool = ThreadPoolExecutor(PRODUCERS)
        self._producers = [
            self._pool.submit(self._produce, random.Random(f"{seed} {n}")) for n in range(PRODUCERS)
        ]

    def tag(self):
        return next(self._tags)

    def allow(self, jobs):
        with self._changed:
            self._owed += jobs
            self._changed.notify_all()

    def catch_up(self):
        with self._changed:
            caught_up = self._changed.wait_for(
                lambda: not (self._owed or self._in_flight) or self._closed, 90
            )
        for producer in self._producers if self._closed else ():
            producer.result()
        assert caught_up, "submits have stalled"

    def _produce(self, rng):
        try:
            while True:
                [kind] = rng.choices(list(KINDS), KINDS.values())
                size = rng.randint(2, BATCH) if kind == "batch" else 1
                kind = rng.choice(["quick", "quick_async"]) if kind == "batch" else kind
                with self._changed:
                    self._changed.wait_for(lambda: self._owed or self._closed)
                    if self._closed:
                        return
                    size = min(size, self._owed)
                    self._owed, self._in_flight = self._owed - size, self._in_flight + 1
                owed_again = 0 if self.submit(kind, size) else size
                with self._changed:
                    self._in_flight -= 1
                    self.allow(owed_again)
        finally:
            self._closed = True
            self.allow(0)

    def submit(self, kind, size=1, **options):
        """False where the container refused."""
        tags = [self.tag() for _ in range(size)]
        try:
            if size > 1:
                self._client.tasklet(kind).submit_many([(tag,) for tag in tags])
            elif kind in ("inside", "outside"):
                self._client.queue(kind).add(tags[0])
            else:
                job = self._client.tasklet(kind).submit(tags[0], **options)
        except Unavailable:
            self._evidence.refused.update(tags)
            return False
        self._evidence.acknowledged.update(dict.fromkeys(tags, kind))
        for number in (1, 2) if kind == "order" else ():
            self._signal(job, number)
        return True

    def _signal(self, job, number):
        """One that was refused may have taken effect, so the flow can get it twice, or have ended by now."""
        time.sleep(0.01)
        while not self._closed:
            try:
                job.signal("go", number)
                return
            except Unavailable:
                self._evidence.doubtful_signals.add(job.id)
            except InvalidInput:
                return

    def close(self):
        self._closed = True
        self.allow(0)
        self._pool.shutdown(wait=False)
