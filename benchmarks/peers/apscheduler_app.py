"""Runs the schedules of `grid.json`, and on SIGUSR1 writes `starts.json`. Its argument is a thread count."""

import json
import signal
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

STARTS: list[tuple[int, float]] = []


def tick(n: int) -> None:
    STARTS.append((n, time.time()))


def serve(threads: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    interval, firsts = json.loads(Path("grid.json").read_text())
    scheduler = BackgroundScheduler(executors={"default": ThreadPoolExecutor(threads)}, timezone=UTC)
    for n, first in enumerate(firsts):
        start = datetime.fromtimestamp(first, UTC)
        scheduler.add_job(tick, "interval", [n], seconds=interval, start_date=start, misfire_grace_time=None)
    scheduler.start()
    Path("ready").touch()
    signal.sigwait([signal.SIGUSR1])
    scheduler.shutdown()
    Path("starts.json").write_text(json.dumps(STARTS))


if __name__ == "__main__":
    serve(int(sys.argv[1]))
