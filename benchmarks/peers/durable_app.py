"""A worker: `python -m benchmarks.peers.durable_app START END absurd URL`, or `... dbos URL COUNT STEPS`."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ..gate import wait_at


def same(n: int) -> int:
    return n


def absurd(url: str) -> Callable[[], None]:
    from absurd_sdk import Absurd

    app, ran = Absurd(url), []

    @app.register_task("flow")
    def flow(params: dict[str, int], context: Any) -> int:
        ran.append(n := params["n"])
        for _ in range(params["steps"]):
            n = context.step("same", partial(same, n))
        return n

    def work() -> None:
        app.work_batch(batch_size=10)
        while ran:
            ran.clear()
            app.work_batch(batch_size=10)

    return work


def dbos(url: str, count: str, steps: str) -> Callable[[], None]:
    from dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "WARNING"})
    step = DBOS.step()(same)

    @DBOS.workflow()
    def flow(n: int, steps: int) -> int:
        for _ in range(steps):
            n = step(n)
        return n

    DBOS.launch()
    flow(0, 1)

    def work() -> None:
        for n in range(int(count)):
            assert flow(n, int(steps)) == n

    return work


if __name__ == "__main__":
    start, end, peer, *arguments = sys.argv[1:]
    work = {"absurd": absurd, "dbos": dbos}[peer](*arguments)
    wait_at(start)
    work()
    wait_at(end)
