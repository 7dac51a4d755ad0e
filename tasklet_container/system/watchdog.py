"""Breaks off a connection whose statement will never be answered.

TCP notices a dead peer, but not a proxy or a server that takes the bytes and says nothing.
"""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep


class Watchdog:
    """Watches one connection. Its user sets `due` before each wait for an answer, and clears it after."""

    def __init__(self, descriptor: int, is_lost: Callable[[], bool]) -> None:
        #: On the monotonic clock. From then on `is_lost` is asked about once a second, on another thread.
        self.due: float | None = None
        self.has_broken_off = False
        self._is_lost, self._is_asking = is_lost, False
        # With a descriptor of its own, it cannot hit another connection that has been given the same number.
        self._socket = socket.socket(fileno=os.dup(descriptor))
        _watchdogs.add(self)
        if _thread_started.acquire(blocking=False):
            with suppress(RuntimeError):  # The program is ending, and may start no thread.
                threading.Thread(target=_check_every_second, name="store watchdog", daemon=True).start()

    def check(self) -> None:
        if (due := self.due) and due < monotonic() and not self._is_asking:
            self._is_asking = True
            threading.Thread(
                target=self._break_off_if_lost, args=(due,), name="store look-up", daemon=True
            ).start()

    def _break_off_if_lost(self, due: float) -> None:
        try:
            if self._is_lost() and self.due == due:  # The answer may have come in the meantime.
                self.has_broken_off = True
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
        finally:
            self._is_asking = False

    def close(self) -> None:
        _watchdogs.discard(self)
        self._socket.close()


_watchdogs: set[Watchdog] = set()
_thread_started = threading.Lock()


def _after_fork() -> None:
    """The child has no such thread, and must leave its parent's connections alone."""
    global _thread_started
    _watchdogs.clear()
    _thread_started = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)


def _check_every_second() -> None:
    while True:
        sleep(1)
        for watchdog in list(_watchdogs):
            watchdog.check()
