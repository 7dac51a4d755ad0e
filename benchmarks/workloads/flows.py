"""Flows: many at once, one step after another, and a store full of waiting ones."""

from collections.abc import Iterator
from functools import partial

from ..bench import Bench, Figures, Side, require
from ..peers import durable
from ..product import Product, numbered, run_rate_in_pool, running, source
from ..rows import Row, at_least, at_most
from ..timing import seconds_of
from .growth import beside_an_empty_store

FLOWS, STEPS = 5_000, 5
#: The peers are slow enough for fewer flows to give their rate.
PEER_FLOWS = 500
IN_A_ROW, WAITING = 1_000, 100_000
#: The tasklet, and the size of its pool on SQLite and on PostgreSQL.
WAYS = {"`def`": ("flows.on_thread", (64, 100)), "`async def`": ("flows.on_loop", (500, 500))}


def _plugins() -> dict[str, str]:
    return {name: source(name) for name in ("basic", "flows")}


def _rate(way: str, on_postgres: bool, bench: Bench) -> Figures:
    count, (name, pools) = bench.count(FLOWS), WAYS[way]
    with running(_plugins(), bench.new_database() if on_postgres else None) as product:
        rate = run_rate_in_pool(product, count, name, pools[on_postgres])
        require(len(product.client.jobs(limit=1)[0].steps()) == STEPS, "the steps are not on record")
    return {"rate": rate}


def many(on_postgres: bool, bench: Bench) -> Iterator[Row]:
    *ours, absurd, dbos = bench.alternate(
        *(Side(way, partial(_rate, way, on_postgres)) for way in WAYS),
        *(bench.best_peer(durable.running(peer, PEER_FLOWS, STEPS), "rate") for peer in ("Absurd", "DBOS")),
    )
    # The two are too close for a trial at a smaller size to tell which is faster.
    peer = max(absurd, dbos, key=lambda each: each.figures.get("rate", 0))
    verb, ratio = ("PostgreSQL: run", 5) if on_postgres else ("Run", 10)
    for way in ours:
        label = f"{verb} {bench.count(FLOWS):,} {way.name} flows of five steps"
        yield way.row("rate", label, "flows/s", peer, at_least(ratio))


def _step(bench: Bench) -> Figures:
    count = bench.count(IN_A_ROW)
    with running(_plugins()) as product:
        flow = product.client.tasklet("flows.on_thread")
        flow.call(0)
        return {"step": 1000 * seconds_of(lambda: flow.call(0, steps=count)) / count}


def in_a_row(bench: Bench) -> Iterator[Row]:
    ours, peer = bench.alternate(
        Side("tasklets", _step), bench.best_peer(durable.stepping(IN_A_ROW), "step", min)
    )
    yield ours.row("step", "One step of a flow after another", "ms", peer, at_most(0.5))


def _park(product: Product, count: int) -> None:
    [*_, last] = product.client.tasklet("flows.waiting").submit_many(numbered(count)).jobs()
    product.daemon.until(lambda: last.steps() and not product.count("running"), 0.2)


def waiting(bench: Bench) -> Iterator[Row]:
    count = bench.count(WAITING)
    with running(_plugins()) as product:
        _park(product, few := bench.count(WAITING // 100))
        threads = product.daemon.threads()
        _park(product, count - few)
        require(product.count("queued") == count, "some of the flows are not waiting")
        label = f"{count:,} waiting flows: threads"
        yield Row(label, "threads", product.daemon.threads(), f"{few:,} waiting flows", threads, at_most(1))
        yield from beside_an_empty_store(bench, product, f"{count:,} waiting flows", plugins=_plugins())
