"""Fake time: a wall clock that can be set, a monotonic one that cannot, and timers on the latter."""

from concurrent.futures import Future
from math import inf

#: The two clocks add the same steps with different rounding.
_SLACK = 1e-6


class Clock:
    def __init__(self, wall: float) -> None:
        self.wall, self.monotonic = wall, 0.0
        self._timers: dict[Future[None], float] = {}

    def timer(self, seconds: float) -> Future[None]:
        """Done once that much time has passed. Cancel it to take it back."""
        future: Future[None] = Future()
        self._timers[future] = self.monotonic + seconds
        future.add_done_callback(self._timers.pop)
        return future

    @property
    def next_timer(self) -> float:
        """On the wall clock."""
        return self.wall + (min(self._timers.copy().values(), default=inf) - self.monotonic)

    def run_to(self, instant: float) -> None:
        if instant > self.wall:
            self.monotonic += instant - self.wall
            self.wall = instant
        for future, due in self._timers.copy().items():
            if due <= self.monotonic + _SLACK:
                self.monotonic = max(self.monotonic, due)
                future.set_result(None)
