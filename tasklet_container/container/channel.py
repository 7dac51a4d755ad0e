"""A socket or a pipe on the event loop that never blocks it."""

import asyncio
import os
import select
import threading
from collections.abc import Callable
from typing import Any

_READ = 1 << 16


class Channel:
    """`on_data` takes whole messages off the front of `received`."""

    def __init__(self, file: Any, on_data: Callable[[], None], on_close: Callable[[], None]) -> None:
        self._file, self._descriptor = file, file.fileno()
        self._on_data, self._on_close = on_data, on_close
        self._loop = asyncio.get_running_loop()
        self.received = bytearray()
        self.unsent = bytearray()
        #: Held to begin a write and to close, for the sake of `send_from_thread`.
        self._writing = threading.Lock()
        self.on_drained: Callable[[], None] = lambda: None
        self.closed = self._reading = False
        self._hung_up = select.poll()
        self._hung_up.register(self._descriptor, 0)
        os.set_blocking(self._descriptor, False)
        self.resume()

    def pause(self) -> None:
        self._reading = False
        if not self.closed:
            self._loop.remove_reader(self._descriptor)

    def resume(self) -> None:
        if not self.closed:
            self._reading = True
            self._loop.add_reader(self._descriptor, self.read)

    def read(self) -> bool:
        """False when there is nothing more for now."""
        try:
            data = os.read(self._descriptor, _READ)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not self._receive(data):
            self.pause()
            self._on_close()
            return False
        self._on_data()
        if self._reading and self.peer_is_gone():
            self._loop.call_soon(self._watch_again)
        return True

    def _receive(self, data: bytes) -> bool:
        """False at the end of the input."""
        self.received += data
        return bool(data)

    def read_all(self) -> None:
        """Take in what has arrived, but stop short if more keeps coming."""
        for _ in range(1000):
            if self.closed or not self.read():
                return

    def read_to_end(self) -> None:
        self.read_all()
        self.close()

    def _watch_again(self) -> None:
        """Where a peer has left with data unread, uvloop calls once and then stops watching."""
        if self._reading:
            self.pause()
            self.resume()

    def send(self, data: bytes | bytearray) -> None:
        with self._writing:
            if self.unsent:
                self.unsent += data
            elif not self.closed and (sent := self._write(data)) < len(data):
                self.unsent += memoryview(data)[sent:]
                self._loop.add_writer(self._descriptor, self._flush)

    def send_from_thread(self, data: bytes) -> bool:
        """For a few bytes, which a Unix socket takes whole or not at all. False where it did not."""
        with self._writing:
            return not (self.unsent or self.closed) and self._write(data) > 0

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)  # The peer is gone, and reading will say so.

    def _flush(self) -> None:
        del self.unsent[: self._write(self.unsent)]
        if not self.unsent:
            self._loop.remove_writer(self._descriptor)
            self.on_drained()

    def peer_is_gone(self) -> bool:
        """Whether it has closed both directions. One that has only stopped sending waits for replies."""
        return bool(self._hung_up.poll(0))

    def close(self) -> None:
        if not self.closed:
            self.pause()
            with self._writing:
                self.closed = True
            self._loop.remove_writer(self._descriptor)
            self._file.close()
            self.unsent.clear()
            self._on_data = lambda: None  # It refers to the channel's owner, which can now be freed at once.
