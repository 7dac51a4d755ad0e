"""Jobs under a limit, and jobs of a queue with topics. Each returns its number."""

import time

from tasklet_container import run_on_queue, tasklet


@tasklet(rate="1000000/s")
def rated(n: int) -> int:
    return n


@tasklet(concurrency=4)
def four_at_once(n: int) -> int:
    return n


@run_on_queue("topical")
def takes_10ms(payload: int) -> int:
    time.sleep(0.01)
    return payload
