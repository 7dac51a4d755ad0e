"""How late scheduled runs start."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial

from ..bench import Bench, Figures, Side, require
from ..peers import apscheduler
from ..product import Product, running, source
from ..rows import Row, at_most, within
from ..timing import Grid


def _due_together(bench: Bench) -> Grid:
    return Grid(bench.count(1_000), interval=1, slots=3, spread=False)


def _spread_out(bench: Bench) -> Grid:
    return Grid(bench.count(10_000), interval=bench.seconds(10), slots=1, spread=True)


def _starts(grid: Grid) -> Iterator[tuple[int, str]]:
    return enumerate(datetime.fromtimestamp(first, UTC).isoformat(" ") for first in grid.firsts)


def _as_one_tasklet(product: Product, grid: Grid) -> None:
    schedules = [
        {"when": f"{grid.interval}s", "start": start, "kwargs": {"n": n}} for n, start in _starts(grid)
    ]
    product.client.request("schedule", tasklet="timed.tick", schedules=schedules)


def _as_many_tasklets(product: Product, grid: Grid) -> None:
    tasklets = (
        f"@run_every({grid.interval}, start={start!r})\ndef tick{n}(): STARTS.append(({n}, time.time()))\n"
        for n, start in _starts(grid)
    )
    product.save("timed.py", f"{source('timed')}from tasklet_container import run_every\n{''.join(tasklets)}")
    product.client.request("load")
    product.settle()
    product.daemon.until(lambda: len(product.client.request("plugins")[0]["hosts"]) == 1)


def _measure(
    make_grid: Callable[[Bench], Grid], set_up: Callable[[Product, Grid], None], bench: Bench
) -> Figures:
    with running({"timed": source("timed")}) as product:
        set_up(product, grid := make_grid(bench))
        cpu = grid.watch(product.daemon)
        starts = product.client.tasklet("timed.starts").call()
        require(starts, "no schedule ran")
        product.daemon.until(lambda: product.count("succeeded") > len(starts))  # Every run is on record.
    return grid.lateness(starts) | {"cpu": cpu}


def together(bench: Bench) -> Iterator[Row]:
    count = len(_due_together(bench).firsts)
    *ours, peer = bench.alternate(
        Side("one tasklet", partial(_measure, _due_together, _as_one_tasklet)),
        Side(f"{count:,} tasklets", partial(_measure, _due_together, _as_many_tasklets)),
        bench.best_peer(apscheduler.scheduling(_due_together), "later", min),
    )
    label = f"{count:,} schedules due together: p99 lateness"
    rows = [side.row(key, label, "ms", peer, at_most(0.5)) for side in ours for key in ("first", "later")]
    yield max(rows, key=lambda row: row.ratio or row.value)
    require(not any(side.figures["missed"] for side in ours), "a slot had no run before the next was due")


def spread(bench: Bench) -> Iterator[Row]:
    grid = _spread_out(bench)
    ours, peer = bench.long.alternate(
        Side("tasklets", partial(_measure, _spread_out, _as_one_tasklet)),
        bench.best_peer(apscheduler.scheduling(_spread_out), "cpu", min),
    )
    label = f"{len(grid.firsts):,} schedules of {grid.interval:g} s, spread"
    yield ours.row("missed", f"{label}: missed", "slots", peer, within(0))
    yield ours.row("first", f"{label}: p99 lateness", "ms", peer, within(5))
    yield ours.row("cpu", f"{label}: CPU", "% of a core", peer, at_most(1))
