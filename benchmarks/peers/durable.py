"""DBOS and Absurd, which run flows. Both sync each step."""

import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ..bench import Bench, Figures, Side, require
from ..processes import Daemon, Gate, scratch


def _seconds(folder: Path, workers: int, *arguments: object) -> float:
    """From when all workers are ready until the last is done."""
    with Gate(folder) as start, Gate(folder) as end, ExitStack() as daemons:
        command = [
            sys.executable,
            "-m",
            f"{__package__}.durable_app",
            start.path,
            end.path,
            *map(str, arguments),
        ]
        for ready in range(1, workers + 1):  # One by one, as the first creates the tables.
            daemon = daemons.enter_context(Daemon(folder, command))
            daemon.until(partial(start.holds, ready))
        began = start.open()
        daemon.until(lambda: end.holds(workers), 0.002)
        return time.perf_counter() - began


def _absurd(workers: int, count: int, steps: int, bench: Bench) -> float:
    import psycopg
    from absurd_sdk import Absurd
    from absurdctl import BUNDLED_SCHEMA_SQL

    with psycopg.connect(url := bench.new_database(), autocommit=True) as connection, scratch() as folder:
        connection.execute(BUNDLED_SCHEMA_SQL)
        (app := Absurd(connection)).create_queue()
        with connection.transaction():
            for n in range(count):
                app.spawn("flow", {"n": n, "steps": steps}, queue="default")
        connection.execute("ANALYZE")
        seconds = _seconds(folder, workers, "absurd", url)
        [(done,)] = connection.execute("SELECT count(*) FROM absurd.t_default WHERE state = 'completed'")
        require(done == count, f"Absurd ran {done} of {count} flows")
    return seconds


def _dbos(on_postgres: bool, workers: int, count: int, steps: int, bench: Bench) -> float:
    """Its flows are called directly, which is quicker than through its queue."""
    with scratch() as folder:
        url = bench.new_database() if on_postgres else f"sqlite:///{folder}/dbos.db"
        return _seconds(folder, workers, "dbos", url, count // workers, steps)


_PEERS = {"Absurd": _absurd, "DBOS": partial(_dbos, True), "DBOS on SQLite": partial(_dbos, False)}


def running(peer: str, flows: int, steps: int) -> list[Side]:
    def measure(workers: int, bench: Bench) -> Figures:
        count = bench.count(flows // workers) * workers
        return {"rate": count / _PEERS[peer](workers, count, steps, bench)}

    return [Side(f"{peer}, synced, {n} processes", partial(measure, n)) for n in (2, 4)]


def stepping(steps: int) -> list[Side]:
    def measure(peer: str, bench: Bench) -> Figures:
        count = bench.count(steps)
        return {"step": 1000 * _PEERS[peer](1, 1, count, bench) / count}

    return [Side(f"{peer}, synced", partial(measure, peer)) for peer in _PEERS]
