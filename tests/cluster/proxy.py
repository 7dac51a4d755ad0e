"""A TCP proxy on the loopback interface, which a test can break."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._swallowed = set()
        self._mode = "open"
        #: The next message to the server that holds these bytes gets there, and then its connection is cut.
        self.cut_after = None
        self.accepted = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self._sockets.append(near)
                self.accepted += 1
                if self._mode == "cut":
                    near.close()
                elif self._mode == "open":
                    far = socket.create_connection(("127.0.0.1", self._target))
                    self._sockets.append(far)
                    for ends in ((near, far, True), (far, near, False)):
                        ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, to_server):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if to_server and self.cut_after and self.cut_after in data:
                    self.cut_after = None
                    _shut(source)
                    sink.sendall(data)
                    return
                if source not in self._swallowed:
                    sink.sendall(data)
        if source not in self._swallowed:
            _shut(sink)

    def cut(self):
        self._mode = "cut"
        for each in self._sockets:
            _shut(each)

    def swallow(self):
        """Take every byte and pass none on. The connections of the moment never recover."""
        self._mode = "swallow"
        self._swallowed.update(self._sockets)

    def mend(self):
        self._mode = "open"

    def close(self):
        for each in (self._listener, *self._sockets):
            _shut(each)
            each.close()


def _shut(each):
    with suppress(OSError):
        each.shutdown(socket.SHUT_RDWR)
