"""How long one thing takes."""

import itertools
import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from ..bench import Bench, Figures, Side, require
from ..peers import huey, supervisor
from ..product import running, source
from ..rows import Row, at_most, no_worse_than, within
from ..timing import IDLE_SECONDS, median_ms, round_trips, seconds_of


def _call(bench: Bench, on_postgres: bool = False) -> Figures:
    with running(store=bench.new_database() if on_postgres else None) as product:
        return round_trips(bench, product.client.tasklet("basic.noop").call, idle=not on_postgres)


def call_on_sqlite(bench: Bench) -> Iterator[Row]:
    ours, peer = bench.alternate(Side("tasklets", _call), bench.peer(huey.answering()))
    yield ours.row("busy", "Submit to result", "ms", peer, at_most(0.5))
    yield ours.row("idle", f"Submit to result, after {IDLE_SECONDS} s idle", "ms", peer, no_worse_than(0.72))


def call_on_postgres(bench: Bench) -> Iterator[Row]:
    ours, peer = bench.alternate(
        Side("tasklets", partial(_call, on_postgres=True)), bench.peer(huey.answering_on_postgres())
    )
    yield ours.row("busy", "PostgreSQL: submit to result", "ms", peer, at_most(1))


def status(bench: Bench) -> Iterator[Row]:
    with running() as product:

        def ask() -> None:
            require("basic" in product.tell("status"), "the status does not show the plugin")

        ask()
        ours, peer = bench.alternate(
            Side("tasklets", lambda _: {"ms": median_ms(ask)}),
            bench.resources.enter_context(supervisor.status()) if bench.peers else None,
        )
    yield ours.row("ms", "`tell default status`, whole process", "ms", peer, at_most(0.25))


def start(bench: Bench) -> Iterator[Row]:
    def measure(_: Bench) -> Figures:
        with running() as product:
            product.stop()
            product.start()
            require(product.client.tasklet("basic.noop").call(1) == 1, "the job gave another result")
            return {"ms": 1000 * (time.perf_counter() - product.daemon.spawned)}

    ours, peer = bench.alternate(Side("tasklets", measure), bench.peer(huey.starting()))
    yield ours.row("ms", "Start to first job done", "ms", peer, no_worse_than(2))


def reload(bench: Bench) -> Iterator[Row]:
    versions = itertools.count(1)
    with running() as product:
        version = product.client.tasklet("basic.version")

        def edit() -> None:
            new = next(versions)
            product.save("basic.py", source("basic", new))
            product.daemon.until(lambda: version.call() == new)

        def after_a_rest() -> float:
            time.sleep(0.3)
            return 1000 * seconds_of(edit)

        ms = median(after_a_rest() for _ in range(2 * bench.rounds))
    yield Row("Save a plugin, to its new code running", "ms", ms, target=within(300))


def worked(bench: Bench) -> Iterator[Row]:
    with running() as product:
        work = product.client.tasklet("basic.work")
        seconds = median(work.call(bench.count(1_000_000)) for _ in range(bench.rounds))
    yield Row("`monitor.worked()`", "µs", seconds * 1e6, target=within(1))
