"""Jobs that do more than a no-op. Each returns its number."""

import logging
import time

from tasklet_container import Event, Monitor, run_on_event, run_on_queue, run_on_trigger, tasklet

log = logging.getLogger(__name__)


@tasklet
def logs(n: int, monitor: Monitor) -> int:
    print("printed", n)
    log.warning("logged %d", n)
    monitor.log(f"noted {n}")
    return n


@tasklet
def progresses(n: int, monitor: Monitor) -> int:
    for _ in monitor.track(range(10), "Steps"):
        pass
    return n


@tasklet(retries=1, backoff="1ms")
def fails_once(n: int, monitor: Monitor) -> int:
    if monitor.attempt == 1:
        raise ValueError(n)
    return n


@tasklet
def carries(n: int, cargo: str) -> int:
    return n if len(cargo) == 100_000 else -1


@tasklet
def sleeps(n: int, seconds: float) -> int:
    time.sleep(seconds)
    return n


@run_on_queue("inside")
def consumes(payload: int) -> int:
    return payload


@run_on_event("bench.happened")
def handles(event: Event) -> int:
    return int(event.data)


@run_on_trigger("BENCH", sync=True)
def triggered(n: int) -> int:
    return n
