"""Flows of empty steps, and one that waits."""

from tasklet_container import Flow, tasklet


def same(n: int) -> int:
    return n


async def same_awaited(n: int) -> int:
    return n


@tasklet
def on_thread(n: int, flow: Flow, steps: int = 5) -> int:
    for _ in range(steps):
        n = flow.step(same, n)
    return n


@tasklet
async def on_loop(n: int, flow: Flow, steps: int = 5) -> int:
    for _ in range(steps):
        n = await flow.astep(same_awaited, n)
    return n


@tasklet
def waiting(n: int, flow: Flow) -> int:
    return n + flow.receive("go", timeout="1d")
