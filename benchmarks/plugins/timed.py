"""Notes the instant at which each scheduled run starts."""

import time

from tasklet_container import tasklet

STARTS: list[tuple[int, float]] = []


@tasklet
def tick(n: int) -> None:
    STARTS.append((n, time.time()))


@tasklet
def starts() -> list[tuple[int, float]]:
    return STARTS.copy()
