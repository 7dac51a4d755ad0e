"""How many jobs are run, and how many are taken in, each second."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from tasklet_container import connect

from ..bench import Bench, Figures, Side, require
from ..peers import graphile, huey, pgqueuer
from ..product import Product, numbered, run_rate, running
from ..rows import Row, Target, at_least
from ..timing import seconds_of, submit_rate

JOBS = 50_000
#: Jobs in all, for each number of producers.
SUBMITS = {1: 2_000, 16: 4_800}


def _run(bench: Bench, on_postgres: bool = False) -> Figures:
    with running(store=bench.new_database() if on_postgres else None) as product:
        return {"rate": run_rate(product, bench.count(JOBS))}


def run_on_sqlite(bench: Bench) -> Iterator[Row]:
    ours, peer = bench.alternate(
        Side("tasklets", _run), bench.best_peer(huey.running(JOBS) + pgqueuer.running(JOBS), "rate")
    )
    yield ours.row("rate", f"Run {bench.count(JOBS):,} queued no-ops", "jobs/s", peer, at_least(5))


def run_on_postgres(bench: Bench) -> Iterator[Row]:
    ours, peer = bench.alternate(
        Side("tasklets", partial(_run, on_postgres=True)),
        bench.best_peer(pgqueuer.running(JOBS) + graphile.running(JOBS), "rate"),
    )
    yield ours.row(
        "rate", f"PostgreSQL: run {bench.count(JOBS):,} queued no-ops", "jobs/s", peer, at_least(2)
    )


def _submit_rate(bench: Bench, nodes: Sequence[Product], producers: int, call: str = "submit") -> float:
    each = bench.count(SUBMITS[producers] // producers)
    nodes[0].hold()
    rate = submit_rate(
        lambda n: getattr(connect(nodes[n % len(nodes)].home).tasklet("basic.noop"), call), producers, each
    )
    if call == "enqueue":
        nodes[0].daemon.until(lambda: nodes[0].count("queued") >= producers * (each + 1))
    require(nodes[0].count("queued") == producers * (each + 1), "not every job is queued")
    return rate


def submit(call: str, producers: int, target: Target | None, bench: Bench) -> Iterator[Row]:
    def measure(bench: Bench) -> Figures:
        with running() as product:
            return {"rate": _submit_rate(bench, [product], producers, call)}

    ours, peer = bench.alternate(
        Side("tasklets", measure), bench.best_peer(huey.submitting(producers, SUBMITS[producers]), "rate")
    )
    label = f"{call.title()} one job a call, {producers} producer{'s' * (producers > 1)}"
    yield ours.row("rate", label, "jobs/s", peer, target)


def submit_in_bulk(bench: Bench) -> Iterator[Row]:
    count = bench.count(JOBS)

    def measure(_: Bench) -> Figures:
        with running() as product:
            product.hold()
            noop = product.client.tasklet("basic.noop")
            noop.submit_many(numbered(1))
            seconds = seconds_of(lambda: noop.submit_many(numbered(count)))
            require(product.count("queued") == count + 1, "not every job is queued")
        return {"rate": count / seconds}

    ours, peer = bench.alternate(Side("tasklets", measure), bench.peer(pgqueuer.submitting_in_bulk(JOBS)))
    yield ours.row("rate", f"Submit {count:,} jobs in one call", "jobs/s", peer, at_least(3))


def cluster(bench: Bench) -> Iterator[Row]:
    def measure(size: int, bench: Bench) -> Figures:
        with ExitStack() as stack:
            store = bench.new_database()
            nodes = [stack.enter_context(running(store=store)) for _ in range(size)]
            return {"run": run_rate(nodes[0], bench.count(JOBS)), "submit": _submit_rate(bench, nodes, 16)}

    three, one = bench.long.alternate(
        Side("3 nodes", partial(measure, 3)), Side("1 node", partial(measure, 1))
    )
    for key, label in ("run", "run queued no-ops"), ("submit", "submit one job a call, 16 producers"):
        yield three.row(key, f"With no network, {three.name}: {label}", "jobs/s", one)


def processes(bench: Bench) -> Iterator[Row]:
    def measure(hosts: int, bench: Bench) -> Figures:
        with running(profile=f"processes: {{basic: {hosts}}}") as product:
            product.daemon.until(lambda: len(product.client.request("plugins")[0]["hosts"]) == hosts)
            return {"rate": run_rate(product, bench.count(80, 8), "basic.compute")}

    two, one = bench.alternate(*(Side(f"`processes: {n}`", partial(measure, n)) for n in (2, 1)))
    yield two.row("rate", f"CPU-bound jobs, {two.name}", "jobs/s", one)
