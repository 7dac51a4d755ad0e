"""A TCP proxy on the loopback interface, which can be slow like a network, and which a test can break.

The benchmarks give it a process of its own: `python -m tests.cluster.proxy PORT SECONDS` prints its port.
"""

import select
import socket
import sys
import threading
import time
from collections import deque
from contextlib import suppress


class Proxy:
    """Adds `delay` seconds to each round trip.

    The whole delay falls on what the server sends. Its clients cannot tell that from half each way,
    and the proxy wakes less often.
    """

    def __init__(self, port, delay=0):
        self._target, self._delay = port, delay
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
                    try:
                        far = socket.create_connection(("127.0.0.1", self._target))
                    except ConnectionError:  # The server is down, and may come back.
                        near.close()
                        continue
                    self._sockets.append(far)
                    threading.Thread(target=self._serve, args=(near, far), daemon=True).start()

    def _serve(self, near, far):
        """It closes both in the end, as `select` takes no descriptor above 1023."""
        with near, far, suppress(OSError):
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=self._pump, args=(far, near, False), daemon=True)
            answers.start()
            self._pump(near, far, True)
            answers.join()

    def _pump(self, source, sink, to_server):
        with suppress(OSError):
            for data in _received(source, 0 if to_server else self._delay):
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


def _received(source, delay):
    """Each piece `delay` seconds after it came. Reading goes on meanwhile, so delays do not add up."""
    waiting = deque()
    while True:
        # Unlike poll and epoll, select takes a timeout that is finer than a millisecond.
        if waiting and ((left := waiting[0][0] - time.monotonic()) <= 0 or not _readable(source, left)):
            yield waiting.popleft()[1]
        elif data := _read(source):
            waiting.append((time.monotonic() + delay, data))
        else:
            break
    for due, data in waiting:
        time.sleep(max(0, due - time.monotonic()))
        yield data


def _readable(source, seconds):
    with suppress(ValueError):  # It has been closed, which reading will show.
        return select.select([source], [], [], seconds)[0]
    return True


def _read(source):
    """Empty at the end, also after a reset: what came before that is still delivered."""
    with suppress(OSError):
        return source.recv(1 << 16)
    return b""


def _shut(each):
    with suppress(OSError):
        each.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    print(Proxy(int(sys.argv[1]), float(sys.argv[2])).port, flush=True)
    sys.stdin.read()  # It ends with the program that started it.
