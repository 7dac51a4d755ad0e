"""huey, on SQLite or PostgreSQL."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ..bench import Bench, Figures, Side, require, require_results
from ..posting import await_port, free_port, post_rate
from ..processes import PATIENCE, PROGRAMS, Daemon, Gate, scratch
from ..timing import round_trips, submit_rate

#: Python's own SQLite driver, and cysqlite.
KINDS = {"SqliteHuey": "huey", "CySqliteHuey": "huey with cysqlite"}
WORKERS = {"1 thread": (1, "thread"), "4 threads": (4, "thread"), "2 processes": (2, "process")}
POLLING = "--delay=0.001", "--max-delay=0.001"


class Store:
    def __init__(self, folder: Path, kind: str, options: dict[str, Any]) -> None:
        self.folder, self._storage = folder, (kind, options)
        self.queue, self.noop = self.connect()

    def connect(self) -> tuple[Any, Any]:
        from .huey_app import build

        return build(*self._storage)

    def consumer(self, *options: str, gate: str = "") -> Daemon:
        command = str(PROGRAMS / "huey_consumer"), f"{__package__}.huey_app.huey", "--quiet", "--no-periodic"
        return Daemon(self.folder, command + options, BENCH_HUEY=json.dumps(self._storage), BENCH_GATE=gate)

    def web_server(self, port: int, workers: int, threads: bool) -> Daemon:
        options = f"--port {port} --workers {workers} --no-access-log --no-server-header --no-date-header"
        command = [str(PROGRAMS / "uvicorn"), f"{__package__}.huey_web_app:app", *options.split()]
        return Daemon(self.folder, command, BENCH_HUEY=json.dumps(self._storage), BENCH_THREADS=str(threads))

    def call(self, n: int) -> object:
        """Keeping the result, as the product does, also spares huey a commit."""
        return self.noop(n).get(blocking=True, timeout=PATIENCE, max_delay=0.001, preserve=True)


@contextmanager
def _store(kind: str, synced: bool = True, dsn: str | None = None) -> Iterator[Store]:
    with scratch() as folder:
        on_sqlite = {"filename": str(folder / "huey.db"), "fsync": synced, "timeout": PATIENCE}
        store = Store(folder, kind, {"dsn": dsn} if dsn else on_sqlite)
        try:
            yield store
        finally:
            store.queue.storage.close()


def _name(kind: str, synced: bool, detail: str) -> str:
    return f"{KINDS[kind]}, {'synced' if synced else 'unsynced'}, {detail}"


def running(jobs: int) -> list[Side]:
    """Unsynced, which is five times as fast."""

    def measure(kind: str, workers: int, worker_kind: str, bench: Bench) -> Figures:
        count = bench.count(jobs)
        with _store(kind, synced=False) as store, Gate(store.folder) as gate:
            results = [store.noop(n) for n in range(count)]
            with store.consumer(f"-w{workers}", f"-k{worker_kind}", *POLLING, gate=gate.path) as daemon:
                daemon.until(lambda: gate.holds(workers))
                began = gate.open()
                # Counting takes a scan, so it waits for the last job's result.
                daemon.until(partial(store.queue.storage.has_data_for_key, results[-1].id))
                daemon.until(lambda: store.queue.result_count() == count, 0.001)
                seconds = time.perf_counter() - began
            require_results([result.get(preserve=True) for result in results], count)
        return {"rate": count / seconds}

    return [
        Side(_name(kind, False, words), partial(measure, kind, *workers))
        for kind in KINDS
        for words, workers in WORKERS.items()
    ]


def answering() -> Side:
    def measure(bench: Bench) -> Figures:
        with _store("SqliteHuey") as store, store.consumer(*POLLING):
            return round_trips(bench, store.call, idle=True)

    return Side(_name("SqliteHuey", True, "polling every 1 ms"), measure)


def answering_on_postgres() -> Side:
    def measure(bench: Bench) -> Figures:
        with _store("PostgresHuey", dsn=bench.new_database()) as store, store.consumer(*POLLING):
            return round_trips(bench, store.call, idle=False)

    return Side("huey on PostgreSQL, synced", measure)


def submitting(producers: int, jobs: int) -> list[Side]:
    """Threads share one connection, which spares them SQLite's sleeps on a busy database."""

    def measure(kind: str, threads: bool, bench: Bench) -> Figures:
        each = bench.count(jobs // producers)
        with _store(kind) as store:
            rate = submit_rate(
                lambda _: store.noop if threads else store.connect()[1], producers, each, threads
            )
            require(store.queue.pending_count() == producers * (each + 1), "huey lost jobs")
        return {"rate": rate}

    ways = {"processes": False, "threads": True} if producers > 1 else {"1 process": False}
    return [
        Side(_name(kind, True, words), partial(measure, kind, threads))
        for kind in KINDS
        for words, threads in ways.items()
    ]


def behind_starlette(connections: int, jobs: int) -> list[Side]:
    def measure(kind: str, workers: int, threads: bool, bench: Bench) -> Figures:
        each, port = bench.count(jobs // connections), free_port()
        with _store(kind) as store, store.web_server(port, workers, threads) as daemon:
            await_port(daemon, port)
            rate = post_rate(port, "unchecked", connections, each)
            require(store.queue.pending_count() == connections * (each + 1), "huey lost jobs")
        return {"rate": rate}

    ways = {"on its loop": (1, False), "in threads": (1, True), "in 2 processes": (2, False)}
    return [
        Side(_name(kind, True, f"behind Starlette, {words}"), partial(measure, kind, *way))
        for kind in KINDS
        for words, way in ways.items()
    ]


def starting() -> Side:
    def measure(bench: Bench) -> Figures:
        with _store("SqliteHuey") as store:
            result = store.noop(1)
            with store.consumer() as daemon:
                daemon.until(lambda: result.get(preserve=True) == 1, 0.001)
                return {"ms": 1000 * (time.perf_counter() - daemon.spawned)}

    return Side(_name("SqliteHuey", True, "1 thread"), measure)


def idling(window: float) -> Side:
    def measure(bench: Bench) -> Figures:
        with _store("SqliteHuey") as store, store.consumer() as daemon:
            require(store.call(1) == 1, "huey gave another result")
            return daemon.at_rest(bench.seconds(window))

    return Side("huey, 1 thread, polling with its default backoff", measure)
