"""The faults. Each returns once it is over, which may be before the containers have recovered."""

import itertools
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from tasklet_container import Unavailable
from tests.chaos.nodes import WORKLOAD, plugin_code
from tests.chaos.promises import HANGS
from tests.support.locks import locked
from tests.support.rig import is_gone, until
from tests.support.wire import Wire, line


def survivors(pids, timeout=10):
    with suppress(AssertionError):
        until(lambda: all(map(is_gone, pids)), timeout)
    return [pid for pid in pids if not is_gone(pid)]


class Faults:
    def __init__(self, cluster, rng, load, evidence, full_disk, longest_outage):
        self._cluster, self._rng, self._load, self._evidence = cluster, rng, load, evidence
        self._full_disk, self._longest_outage = full_disk, longest_outage
        #: The nodes whose container may be ended.
        self.mortal = list(cluster.nodes)
        self._outages = itertools.count()
        ways = [self._killed, self._frozen, self._cut_off, self._unheard]
        self._ways_to_be_lost = itertools.cycle(rng.sample(ways, len(ways)))
        self._start_consumer()

    @property
    def lesser(self):
        """All but the kills."""
        faults = [self.deploy, self.break_and_mend, self.hang, self.drop_clients, self.lock_store]
        if not self._cluster.server:
            return [*faults, self.fill_disk]
        faults += [self.restart_database, self.cut_connections, self.lose_commit_answers]
        return faults + [self.lose_node] * (len(self._cluster.nodes) > 1)

    def _any_node(self):
        return self._rng.choice(self._cluster.nodes)

    def kill_host(self):
        node = self._any_node()

        def serving():
            return [host["pid"] for host in node.status()["hosts"] if host["state"] == "serving"]

        with suppress(ProcessLookupError):
            os.kill(self._rng.choice(until(serving)), signal.SIGKILL)

    def kill_container(self):
        with self._killed(self._rng.choice(self.mortal)):
            pass

    def deploy(self):
        """One node after another gets the next version, which it reloads or is restarted for."""
        cluster, version = self._cluster, self._cluster.version + 1
        for node in self._rng.sample(cluster.nodes, len(cluster.nodes)):
            if restarts := node in self.mortal and self._rng.random() < 0.4:
                node.stop()
            node.write_plugin(plugin_code(version))
            if restarts:
                node.start()
            until(lambda node=node: self._load.direct.is_accepted_by(node, version))
            cluster.version = version
            for _ in range(3):
                self._load.direct.send("versioned")

    def break_and_mend(self):
        node, code = self._any_node(), plugin_code(self._cluster.version)
        node.write_plugin(f"{code}\ndef broken(:\n")
        until(lambda: node.plugin_status("work").get("error"))
        node.write_plugin(code)

    def hang(self):
        """Every kind of hang, and a crash, beside healthy runs that last until those have been dealt with."""
        for kind in ("slow", "slow_async", "slow_isolated"):
            self._load.direct.send(kind, seconds=1.5)
        for kind in (*self._rng.sample(HANGS, len(HANGS)), "crash_isolated"):
            self._load.direct.send(kind)

    def drop_clients(self):
        self.close()
        self._start_consumer()
        with Wire(self._any_node()) as wire:
            wire.sendall(line("submit", tasklet="quick", args=[0])[:-20])
        self._load.direct.send("resent")

    def lock_store(self):
        with locked(self._any_node()):
            self._outage()

    def fill_disk(self):
        with self._full_disk():
            self._outage()

    def restart_database(self):
        self._cluster.server.stop(self._rng.choice(["immediate", "immediate", "fast"]))
        try:
            self._outage()
        finally:
            self._cluster.server.start()

    def cut_connections(self):
        with self._cut_off(self._any_node()):
            self._outage()

    def lose_commit_answers(self):
        for node in self._cluster.nodes:
            node.proxy.cut_after = b"COMMIT"
        until(lambda: not any(node.proxy.cut_after for node in self._cluster.nodes))

    def lose_node(self):
        """It stays away until the others have taken its work over, and then comes back."""
        node = self._rng.choice(self.mortal)
        witness = next(other for other in self._cluster.nodes if other is not node)
        name = f":{node.process.pid}"

        def is_released():
            with suppress(Unavailable):
                nodes = witness.client.status()["nodes"]
                return nodes and not any(each["name"].endswith(name) for each in nodes)

        with next(self._ways_to_be_lost)(node):
            until(is_released, 60)
            time.sleep(self._longest_outage / 2)  # By then remote clients have given up on it too.

    @contextmanager
    def _killed(self, node):
        family = [child.pid for child in psutil.Process(node.process.pid).children(recursive=True)]
        node.kill()
        self._evidence.orphans += survivors(family)  # Before a restart could clean up after it.
        yield
        node.start(ready=False)

    @contextmanager
    def _frozen(self, node):
        node.process.send_signal(signal.SIGSTOP)
        yield
        node.process.send_signal(signal.SIGCONT)

    @contextmanager
    def _cut_off(self, node):
        node.proxy.cut()
        yield
        node.proxy.mend()

    @contextmanager
    def _unheard(self, node):
        node.proxy.swallow()
        yield
        node.proxy.mend()

    def _outage(self):
        """Mostly brief, but every fifth is long enough for submits to be refused."""
        self._load.allow(3)
        time.sleep(self._longest_outage if next(self._outages) % 5 == 0 else self._rng.uniform(0.1, 0.4))

    def _start_consumer(self):
        cluster = self._cluster
        env = cluster.nodes[0].env | {"TASKLETS_URL": cluster.url, "TASKLETS_TOKEN": cluster.token}
        command = [sys.executable, "-c", "from tests.chaos.workload import consume; consume()"]
        self._consumer = subprocess.Popen(command, cwd=WORKLOAD.parents[2], env=env)

    def close(self):
        self._consumer.kill()
        self._consumer.wait()
