"""pgqueuer, with asyncpg, uvloop and logged tables."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from ..bench import Bench, Figures, Side, require
from ..processes import Daemon, Gate, scratch
from ..timing import seconds_of

#: Worker processes, and jobs that each takes at once.
WORKERS = (1, 100), (1, 1000), (2, 100), (2, 1000)


class Store(NamedTuple):
    url: str
    enqueue: Callable[[int], object]
    value: Callable[[str], Any]


@contextmanager
def _store(bench: Bench, entrypoint: str = "noop") -> Iterator[Store]:
    import asyncpg
    import uvloop
    from pgqueuer import AsyncpgDriver, Queries

    url, loop = bench.new_database(), uvloop.new_event_loop()
    run = loop.run_until_complete
    connection = run(asyncpg.connect(url, loop=loop))

    async def installed() -> Queries:
        await (queries := Queries(AsyncpgDriver(connection))).install()
        return queries

    def enqueue(count: int) -> object:
        return run(queries.enqueue([entrypoint] * count, [b"%d" % n for n in range(count)], [0] * count))

    try:
        queries = run(installed())
        yield Store(url, enqueue, lambda sql: run(connection.fetchval(sql)))
    finally:
        run(connection.close())
        loop.close()


def running(jobs: int, entrypoint: str = "noop") -> list[Side]:
    def measure(workers: int, batch_size: int, bench: Bench) -> Figures:
        count = bench.count(jobs)
        with (
            _store(bench, entrypoint) as store,
            scratch() as folder,
            Gate(folder) as gate,
            ExitStack() as daemons,
        ):
            store.enqueue(count)
            store.value("ANALYZE")
            command = (
                sys.executable,
                "-m",
                f"{__package__}.pgqueuer_app",
                store.url,
                str(batch_size),
                gate.path,
            )
            for _ in range(workers):
                daemon = daemons.enter_context(Daemon(folder, command))
            daemon.until(lambda: gate.holds(workers))
            began = gate.open()
            daemon.until(lambda: store.value("SELECT max(id) FROM pgqueuer") is None)
            seconds = time.perf_counter() - began
            done = store.value("SELECT count(DISTINCT job_id) FROM pgqueuer_log WHERE status = 'successful'")
            require(done == count, f"pgqueuer ran {done} of {count} jobs")
        return {"rate": count / seconds}

    return [
        Side(f"pgqueuer, synced, {workers} x {size:,} at once", partial(measure, workers, size))
        for workers, size in WORKERS
    ]


def submitting_in_bulk(jobs: int) -> Side:
    def measure(bench: Bench) -> Figures:
        count = bench.count(jobs)
        with _store(bench) as store:
            store.enqueue(1)
            seconds = seconds_of(lambda: store.enqueue(count))
            require(store.value("SELECT count(*) FROM pgqueuer") == count + 1, "pgqueuer lost jobs")
        return {"rate": count / seconds}

    return Side("pgqueuer, synced", measure)
