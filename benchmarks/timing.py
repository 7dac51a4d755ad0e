"""The stopwatches. The product and its peers are timed by the same ones."""

import multiprocessing
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import median

from .bench import Bench, Figures, require
from .processes import PATIENCE, Daemon

Submit = Callable[[int], object]
CALLS, IDLE_CALLS, IDLE_SECONDS = 300, 3, 2


def seconds_of(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def median_ms(action: Callable[[], object], times: int = 5) -> float:
    return 1000 * median(seconds_of(action) for _ in range(times))


def round_trips(bench: Bench, call: Submit, idle: bool) -> Figures:
    """Random pauses keep the calls from falling into step with a side that polls."""
    chance = random.Random(0)

    def after(pause: float, n: int) -> float:
        time.sleep(pause + chance.uniform(0, 0.002))
        return 1000 * seconds_of(lambda: require(call(n) == n, f"job {n} gave another result"))

    for n in range(10):
        after(0, n)
    figures = {"busy": median(after(0, n) for n in range(bench.count(CALLS, 10)))}
    if idle:
        figures["idle"] = median(after(IDLE_SECONDS, n) for n in range(bench.count(IDLE_CALLS)))
    return figures


def submit_rate(connect: Callable[[int], Submit], producers: int, each: int, threads: bool = False) -> float:
    """Each producer connects and submits once before the clock starts, then `each` times more."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(producers + 1, timeout=PATIENCE)

    def produce(producer: int) -> None:
        try:
            submit = connect(producer)
            submit(0)
            barrier.wait()
            barrier.wait()
            for n in range(each):
                submit(n)
            barrier.wait()
        except BaseException:
            barrier.abort()
            raise

    kind = threading.Thread if threads else context.Process
    workers = [kind(target=produce, args=(n,), daemon=True) for n in range(producers)]
    for worker in workers:
        worker.start()
    barrier.wait()
    seconds = seconds_of(lambda: (barrier.wait(), barrier.wait()))
    for worker in workers:
        worker.join()
    return producers * each / seconds


class Grid:
    """Schedules of one interval, whose first slots are far enough ahead to set them all up."""

    def __init__(self, count: int, interval: float, slots: int, spread: bool) -> None:
        self.interval, self.slots, self._begins = interval, slots, time.time() + 1 + count**0.5 / 40
        self.firsts = [round(self._begins + spread * interval * n / count, 3) for n in range(count)]

    def watch(self, daemon: Daemon) -> float:
        """Wait out every slot, and give the CPU that was used meanwhile."""
        require(time.time() < self._begins - 0.1, "setting up the schedules ran into their first slot")
        time.sleep(self._begins - 0.05 - time.time())
        cpu = daemon.percent_of_a_core(
            self.firsts[-1] + (self.slots - 1) * self.interval + 0.05 - time.time()
        )
        time.sleep(0.7)
        return cpu

    def lateness(self, starts: Iterable[Sequence[float]]) -> Figures:
        """From (schedule, instant at which its body started). A slot with no run is an interval late."""
        by_schedule = defaultdict(list)
        for n, instant in starts:
            by_schedule[n].append(instant)
        rounds, missed = [], 0
        for slot in range(self.slots):
            late = []
            for n, first in enumerate(self.firsts):
                delays = (instant - first - slot * self.interval for instant in by_schedule[n])
                found = [delay for delay in delays if -0.002 < delay < self.interval - 0.002]
                missed += not found
                late.append(min(found, default=self.interval))
            rounds.append(1000 * sorted(late)[int(0.99 * len(late))])
        return {"first": rounds[0], "later": median(rounds[1:] or rounds), "missed": missed}
