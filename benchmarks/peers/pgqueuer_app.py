"""A pgqueuer worker: `python -m benchmarks.peers.pgqueuer_app URL BATCH_SIZE GATE`."""

import asyncio
import sys

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager

from ..gate import wait_at


async def noop(job: Job) -> None:
    pass


async def wait(job: Job) -> None:
    await asyncio.sleep(0.05)


async def work(url: str, batch_size: str, gate: str) -> None:
    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(url))))
    manager.entrypoint("noop")(noop)
    manager.entrypoint("wait")(wait)
    await manager.verify_structure()
    wait_at(gate)
    await manager.run(batch_size=int(batch_size))


if __name__ == "__main__":
    uvloop.run(work(*sys.argv[1:]))
