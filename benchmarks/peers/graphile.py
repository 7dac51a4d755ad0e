"""Graphile Worker on Node.js, with its local queue and batched completion."""

import json
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psycopg

from ..bench import Bench, Figures, Side, require
from ..processes import Daemon, Gate, scratch

#: `make bench` installs it into the Python environment's folder.
MODULES = Path(sys.prefix, "node_modules")
#: Worker processes, and jobs that each fetches at once. Its manual suggests 500, which is slower.
WORKERS = (1, 5000), (2, 2000), (2, 5000)
ADD = """
    SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
        SELECT ('noop', json_build_object('n', n), NULL, NULL, NULL, NULL, NULL, NULL)
            ::graphile_worker.job_spec
        FROM generate_series(1, %s) n
    ))
"""
#: A job's row is deleted when it succeeds, and only then.
LAST_JOB = "SELECT max(id) FROM graphile_worker._private_jobs"


def version() -> str:
    return str(json.loads((MODULES / "graphile-worker/package.json").read_text())["version"])


def running(jobs: int) -> list[Side]:
    def measure(workers: int, size: int, bench: Bench) -> Figures:
        count, url = bench.count(jobs), bench.new_database()
        with scratch() as folder, Gate(folder) as gate, ExitStack() as stack:
            script = Path(__file__).with_name("graphile_app.js")
            command = "node", script, url, str(size), gate.path
            for started in range(1, workers + 1):
                daemon = stack.enter_context(Daemon(folder, command, NODE_PATH=str(MODULES)))
                daemon.until(partial(gate.holds, started))
            store = stack.enter_context(psycopg.connect(url, autocommit=True))
            require(store.execute(ADD, [count]).fetchone() == (count,), "not every job is queued")
            store.execute("ANALYZE")
            began = gate.open()
            daemon.until(lambda: store.execute(LAST_JOB).fetchone() == (None,))
            return {"rate": count / (time.perf_counter() - began)}

    return [
        Side(f"Graphile Worker, synced, {workers} x {size:,} at once", partial(measure, workers, size))
        for workers, size in WORKERS
    ]
