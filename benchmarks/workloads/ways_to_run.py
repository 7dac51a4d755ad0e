"""Jobs that do not run on a plain thread: coroutines, and isolated runs."""

from collections.abc import Iterator
from functools import partial

from ..bench import Bench, Figures, Side, require
from ..peers import pgqueuer, rq
from ..product import run_rate_in_pool, running, source
from ..rows import Row, at_least

COROUTINES, POOL = 20_000, 8_000
ISOLATED, USUAL_POOL, BEST_POOL = 2_000, 8, 32
#: RQ is slow enough for fewer jobs to give its rate.
RQ_JOBS = 500


def _coroutines(on_postgres: bool, bench: Bench) -> Figures:
    count, store = bench.count(COROUTINES), bench.new_database() if on_postgres else None
    plugins = {name: source(name) for name in ("basic", "waiting")}
    with running(plugins, store, profile="processes: {waiting: 2}") as product:
        product.daemon.until(lambda: len(product.client.request("plugins")[1]["hosts"]) == 2)
        return {"rate": run_rate_in_pool(product, count, "waiting.wait", POOL)}


def coroutines(on_postgres: bool, bench: Bench) -> Iterator[Row]:
    ours, peer = bench.alternate(
        Side("tasklets", partial(_coroutines, on_postgres)),
        bench.best_peer(pgqueuer.running(COROUTINES, "wait"), "rate"),
    )
    jobs = f"{bench.count(COROUTINES):,} `async def` jobs that each wait 50 ms"
    label, ratio = (f"PostgreSQL: run {jobs}", 2) if on_postgres else (f"Run {jobs}", 3)
    yield ours.row("rate", label, "jobs/s", peer, at_least(ratio))


def _isolated(pool: int, bench: Bench) -> Figures:
    with running({name: source(name) for name in ("basic", "isolated")}) as product:
        pid = product.client.tasklet("isolated.pid")
        require(pid.call() != pid.call(), "two isolated runs had the same process")
        return {"rate": run_rate_in_pool(product, bench.count(ISOLATED), "isolated.noop", pool)}


def isolated(bench: Bench) -> Iterator[Row]:
    usual, best, peer = bench.alternate(
        *(Side("tasklets", partial(_isolated, pool)) for pool in (USUAL_POOL, BEST_POOL)),
        bench.best_peer(rq.running(RQ_JOBS), "rate"),
    )
    label = f"Run {bench.count(ISOLATED):,} isolated no-ops, {BEST_POOL} at once"
    yield best.row("rate", label, "jobs/s", peer, at_least(4))
    yield usual.row("rate", f"The same in the default pool of {USUAL_POOL}", "jobs/s", peer)
