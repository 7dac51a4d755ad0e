"""RQ's forking workers, on a Redis that keeps its data in memory alone."""

import shutil
import sys
import time
from contextlib import ExitStack
from functools import partial

from ..bench import Bench, Figures, Side, require, require_results
from ..processes import Daemon, Gate, scratch

WORKERS = 2, 4


def running(jobs: int) -> list[Side]:
    def measure(workers: int, bench: Bench) -> Figures:
        from redis import Redis
        from rq import Queue

        require(shutil.which("redis-server"), "Redis is not installed: redis-server was not found")
        count, app = bench.count(jobs), f"{__package__}.rq_app"
        with scratch() as folder, Gate(folder) as gate, ExitStack() as stack:
            socket = folder / "redis.sock"
            server = ["redis-server", "--port", "0", "--unixsocket", str(socket), "--save", ""]
            stack.enter_context(Daemon(folder, server)).until(socket.exists)
            redis = stack.enter_context(Redis(unix_socket_path=str(socket)))
            queue = Queue(connection=redis)
            queued = queue.enqueue_many([Queue.prepare_data(f"{app}.noop", (n,)) for n in range(count)])
            for _ in range(workers):
                daemon = stack.enter_context(Daemon(folder, [sys.executable, "-m", app, socket, gate.path]))
            daemon.until(lambda: gate.holds(workers))
            began = gate.open()
            daemon.until(lambda: redis.zcard(queue.finished_job_registry.key) == count, 0.02)
            seconds = time.perf_counter() - began
            require_results([job.return_value() for job in queued], count)
        return {"rate": count / seconds}

    return [
        Side(f"RQ, unsynced, {workers} forking workers", partial(measure, workers)) for workers in WORKERS
    ]
