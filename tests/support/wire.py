"""The control socket without the client."""

import json
import socket

from tasklet_container.model.address import at_socket


def line(method, /, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"


class Wire(socket.socket):
    def __init__(self, rig, port=None):
        super().__init__(socket.AF_INET if port else socket.AF_UNIX)
        if port:
            self.connect(("127.0.0.1", port))
        else:
            at_socket(str(rig.home / ".tasklets/control.sock"), self.connect)
        self.settimeout(30)
        self._lines = self.makefile("rb")

    def reply(self):
        """None once the container has hung up."""
        try:
            return json.loads(self._lines.readline() or "null")
        except ConnectionResetError:
            return None

    def ask(self, message):
        self.sendall(message)
        return self.reply()

    def __exit__(self, *details):
        self._lines.close()
        self.close()
