"""The containers under chaos: one on SQLite, or several on PostgreSQL, each behind a slow proxy."""

import socket
from contextlib import suppress
from pathlib import Path

import psutil

from tests.cluster.nodes import start_together
from tests.cluster.proxy import Proxy
from tests.support.rig import Rig

WORKLOAD = Path(__file__).with_name("workload.py")
#: What a round trip to the database takes, as on a real network.
ROUND_TRIP = 0.0015
COMMANDS = """
commands:
  command:
    run: |
      echo "start $tag $TASKLETS_JOB 1 ${PWD##*/}" >> "$SOAK_LEDGER/lines"
      sleep 0.02
      echo "end $tag $TASKLETS_JOB" >> "$SOAK_LEDGER/lines"
    parameters:
      tag:
"""


def plugin_code(version):
    """Each version's `versioned` has a parameter more, so that older versions cannot run its jobs."""
    parameters = "".join(f"since_{number}: bool = False, " for number in range(version + 1))
    return (
        f"{WORKLOAD.read_text()}\n\n@tasklet\ndef versioned(tag: int, {parameters}*, monitor):\n"
        "    return quick(tag, monitor)\n"
    )


class Node(Rig):
    def __init__(self, home, server, lease, env):
        self.proxy = server and Proxy(server.port, ROUND_TRIP)
        super().__init__(home, server and server.url().replace(f":{server.port}/", f":{self.proxy.port}/"))
        # A socket that is bound and does not listen keeps other programs off the port while the node is down.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.env |= env
        # A retired host lives on until its other runs end. None here is long, so it need not wait long.
        self.settings(
            f"lease: {lease}s\nqueues: [inside, outside]\nlimits: {{retire: 5s}}\n"
            f"remote: {{host: 127.0.0.1, port: {self.port}}}"
        )
        self.write("profiles/default/shell.commands.yaml", COMMANDS)
        self.write_plugin(plugin_code(0))

    def write_plugin(self, code):
        self.write("profiles/default/work.py", code)

    def processes(self):
        """Hosts work in the home, and so do their children."""
        return [each.pid for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(self.home)]

    def close(self):
        # The state folder may be a disk of its own, which is about to go.
        with suppress(OSError):
            (self.home / "container.log").write_text(self.log)
        super().close()
        self._reservation.close()
        if self.proxy:
            self.proxy.close()


class Cluster:
    """`server` is None for SQLite."""

    def __init__(self, folder, server, count, lease, env):
        self.server = server
        self.nodes = [Node(folder / f"node{n}", server, lease, env) for n in range(count)]
        #: The store's address, past the proxies.
        self.store = server.url() if server else str(self.nodes[0].home / ".tasklets/store.db")
        self.url = "tasklets://" + ",".join(f"127.0.0.1:{node.port}" for node in self.nodes)
        self.token = None
        #: The newest version of the plugin that a node has loaded.
        self.version = 0

    def start(self):
        [client, *_] = start_together(self.nodes)
        self.token = client.request("token.create", name="chaos", role="operator")["token"]

    def close(self):
        for node in self.nodes:
            node.close()
