"""The faults. Each returns once it is over, which may be before the container has recovered."""

import itertools
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.chaos.promises import HANGS
from tests.support.locks import locked
from tests.support.rig import is_gone, until
from tests.support.wire import Wire, line

WORKLOAD = Path(__file__).with_name("workload.py")


def survivors(pids, timeout=10):
    with suppress(AssertionError):
        until(lambda: all(map(is_gone, pids)), timeout)
    return [pid for pid in pids if not is_gone(pid)]


class Faults:
    def __init__(self, rig, rng, load, evidence, full_disk, server, longest_outage):
        self._rig, self._rng, self._load, self._evidence = rig, rng, load, evidence
        self._full_disk, self._server, self._longest_outage = full_disk, server, longest_outage
        self._outages = itertools.count()
        self._start_consumer()

    @property
    def lesser(self):
        """All but the kills."""
        of_the_store = self.crash_database if self._server else self.fill_disk
        return [self.reload, self.break_and_mend, self.hang, self.drop_clients, self.lock_store, of_the_store]

    def kill_host(self):
        def serving():
            return [host["pid"] for host in self._rig.status()["hosts"] if host["state"] == "serving"]

        with suppress(ProcessLookupError):
            os.kill(self._rng.choice(until(serving)), signal.SIGKILL)

    def kill_container(self):
        family = [child.pid for child in psutil.Process(self._rig.process.pid).children(recursive=True)]
        self._rig.kill()
        self._evidence.orphans += survivors(family)  # Before a restart could clean up after it.
        self._rig.start(ready=False)

    def reload(self):
        self._rig.write("profiles/default/work.py", f"{WORKLOAD.read_text()}\nEDIT = {self._rng.random()}\n")

    def break_and_mend(self):
        self._rig.write("profiles/default/work.py", f"{WORKLOAD.read_text()}\ndef broken(:\n")
        until(lambda: self._rig.plugin_status("work").get("error"))
        self.reload()

    def hang(self):
        """Every kind of hang, and a crash, beside healthy runs that last until those have been dealt with."""
        for kind in ("slow", "slow_async", "slow_isolated"):
            self._load.submit(kind, seconds=1.5)
        for kind in (*self._rng.sample(HANGS, len(HANGS)), "crash_isolated"):
            self._load.submit(kind)

    def drop_clients(self):
        self.close()
        self._start_consumer()
        tag = self._load.tag()
        message = line("submit", tasklet="quick", args=[tag], sender=f"dropped {tag}", number=1)
        with Wire(self._rig) as wire:
            wire.sendall(message[:-20])
        for _ in range(2):  # As a client does whose reply was lost.
            with Wire(self._rig) as wire:
                reply = wire.ask(message)
        if "result" in reply:
            self._evidence.acknowledged[tag] = "quick"
        else:
            self._evidence.refused.add(tag)

    def lock_store(self):
        with locked(self._rig):
            self._outage()

    def fill_disk(self):
        with self._full_disk():
            self._outage()

    def crash_database(self):
        self._server.stop("immediate")
        try:
            self._outage()
        finally:
            self._server.start()

    def _outage(self):
        """Mostly brief, but every fifth is long enough for submits to be refused."""
        self._load.allow(3)
        time.sleep(self._longest_outage if next(self._outages) % 5 == 0 else self._rng.uniform(0.1, 0.4))

    def _start_consumer(self):
        self._consumer = subprocess.Popen(
            [sys.executable, "-P", WORKLOAD], cwd=self._rig.home, env=self._rig.env
        )

    def close(self):
        self._consumer.kill()
        self._consumer.wait()
