"""The no-op that most workloads run, and a few plain companions."""

import time

from benchmarks.gate import wait_at
from tasklet_container import Monitor, tasklet

VERSION = 0


@tasklet
def noop(n: int) -> int:
    return n


@tasklet
def version() -> int:
    return VERSION


# With a concurrency, a thread is handed one job at a time, so each job occupies a thread of its own.
@tasklet(priority=0, concurrency=1000)
def hold(gate: str) -> None:
    wait_at(gate)


@tasklet
def sleep(n: int) -> int:
    time.sleep(0.05)
    return n


@tasklet
def compute(n: int) -> int:
    sum(i * i for i in range(300_000))
    return n


@tasklet
def work(times: int, monitor: Monitor) -> float:
    """Seconds for each call, the loop's own share included."""
    monitor.begin("Working", times)
    began = time.perf_counter()
    for _ in range(times):
        monitor.worked()
    return (time.perf_counter() - began) / times
