"""A cluster whose database is across a network, which a delaying proxy stands in for."""

import random
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median
from urllib.parse import urlsplit

import psycopg

from ..bench import Bench, Figures, Side, require_results
from ..processes import PATIENCE, ROOT
from ..product import numbered, running
from ..rows import Row, at_least, at_most
from ..timing import median_ms, seconds_of

#: Seconds, there and back.
ADDED_ROUND_TRIP = 0.0015
#: What one node's 8 threads could do with jobs of 50 ms.
NODE_RATE = 160
#: How long the jobs would take at that rate.
SECONDS = 4


@contextmanager
def _far_away(url: str) -> Iterator[str]:
    """The URL of the same database, through the proxy."""
    port = urlsplit(url).port
    command = sys.executable, "-m", "tests.cluster.proxy", str(port), str(ADDED_ROUND_TRIP)
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
        assert proxy.stdout
        yield url.replace(f":{port}/", f":{int(proxy.stdout.readline())}/")


def _measure(size: int, bench: Bench) -> Figures:
    count = bench.count(size * NODE_RATE * SECONDS, size * 16)
    with _far_away(bench.new_database()) as store, ExitStack() as stack:
        with psycopg.connect(store, autocommit=True) as connection:
            round_trip = median_ms(lambda: connection.execute("SELECT 1"), 100)
        waiter = stack.enter_context(ThreadPoolExecutor(1))
        cluster = [stack.enter_context(running(store=store)) for _ in range(size)]
        first, noop = cluster[0], cluster[-1].client.tasklet("basic.noop")
        first.hold()
        batch = first.client.tasklet("basic.sleep").options(priority=50).submit_many(numbered(count))
        began = first.release()
        ended = waiter.submit(lambda: (batch.wait(PATIENCE), time.perf_counter())[1])
        submits = []
        while not ended.done():
            submits.append(seconds_of(lambda: noop.submit(0)))
            time.sleep(random.uniform(0, 0.1))  # A fixed pause would fall into step with the jobs.
        require_results(batch.results(), count)
    return {"rate": count / (ended.result() - began), "submit": 1000 * median(submits), "trip": round_trip}


def nodes(bench: Bench) -> Iterator[Row]:
    for size in 1, 4, 8:
        [(name, figures)] = bench.long.alternate(
            Side(f"{size} node{'s' * (size > 1)}", partial(_measure, size))
        )
        label = f"Across a network, {name}: run jobs of 50 ms"
        target = None if size == 4 else at_least(0.85)
        yield Row(
            label, "jobs/s", figures["rate"], f"the limit of {8 * size} threads", size * NODE_RATE, target
        )
    label = f"Across a network, {name}: a submit meanwhile"
    yield Row(label, "ms", figures["submit"], "the round trip of `SELECT 1`", figures["trip"], at_most(4))
