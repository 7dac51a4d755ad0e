"""A store with a million jobs, beside an empty one."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tasklet_container.client.jobs import Batch

from ..bench import Bench, Figures, Side, require
from ..processes import PATIENCE
from ..product import Product, numbered, run_rate, running
from ..rows import Row, at_least, at_most, within
from ..timing import median_ms
from .rates import JOBS

MILLION, AT_ONCE = 1_000_000, 20_000
QUICK = within(50)
LISTINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "`status`": ("status", {}),
    "`list`": ("list", {}),
    "`info`": ("info", {"tasklet": "basic.noop"}),
    "`jobs`": ("jobs", {}),
    "`jobs`, queued": ("jobs", {"states": ["queued"]}),
    "`jobs`, succeeded": ("jobs", {"states": ["succeeded"]}),
    "`jobs`, failed (none)": ("jobs", {"states": ["failed"]}),
    "`jobs` of one tasklet": ("jobs", {"profile": "default", "tasklet": "basic.noop"}),
    "`jobs`, the oldest page": ("jobs", {"before": 100}),
    "`jobs`, by a text that none has": ("jobs", {"text": "nowhere"}),
    "`counts`": ("counts", {}),
    "`batches`": ("batches", {}),
    "`queues`": ("queues", {}),
    "`actors`": ("actors", {}),
    "`metrics`": ("metrics", {}),
    "`history`": ("history", {}),
}
PAGES = (
    "/", "/tasklets", "/tasklets/default/basic.noop", "/jobs", "/jobs?state=succeeded", "/jobs?before=100",
    "/jobs?q=nowhere", "/jobs?batch={batch}", "/jobs/{job}", "/jobs/{job}/log", "/jobs/{job}/log.txt",
    "/queues", "/batches", "/actors", "/plugins", "/schedules", "/schedules?span=7d", "/audit", "/metrics",
)  # fmt: skip


def _add(product: Product, count: int, **options: Any) -> list[Batch]:
    noop = product.client.tasklet("basic.noop").options(**options)
    return [noop.submit_many(numbered(min(AT_ONCE, count - at))) for at in range(0, count, AT_ONCE)]


def _listings(product: Product) -> dict[str, float]:
    return {
        name: median_ms(partial(product.client.request, method, **parameters))
        for name, (method, parameters) in LISTINGS.items()
    }


def beside_an_empty_store(
    bench: Bench,
    grown: Product,
    what: str,
    backlog: int = 0,
    web: bool = False,
    plugins: dict[str, str] | None = None,
) -> Iterator[Row]:
    """Some of a `backlog` that is free to run does so as each round ends, and is made up for."""

    def measure(product: Product, backlog: int, bench: Bench) -> Figures:
        product.hold()
        _add(product, backlog - product.count("queued"))
        return {"rate": run_rate(product, bench.count(JOBS)), "memory": product.daemon.megabytes()}

    with running(plugins, bench.new_database() if grown.store else None, web) as empty:
        ours, other = bench.alternate(
            Side(what, partial(measure, grown, backlog)), Side("an empty store", partial(measure, empty, 0))
        )
    yield ours.row("rate", f"{what}: run no-ops", "jobs/s", other, at_least(0.8))
    yield ours.row("memory", "The same: memory (PSS)", "MB", other, at_most(1.2))


def queued(on_postgres: bool, bench: Bench) -> Iterator[Row]:
    count = bench.count(MILLION)
    with running(store=bench.new_database() if on_postgres else None, web=True) as product:
        for batch in _add(product, count):
            batch.wait(PATIENCE)
        require(product.count("succeeded") == count, "the history is not complete")
        [job] = product.client.jobs(limit=1)
        what = f"{'PostgreSQL, ' * on_postgres}{count:,} queued and {count:,} in history"
        yield from beside_an_empty_store(bench, product, what, count, web=True)
        _add(product, count - product.count("queued"))
        yield _slowest("The same: the slowest listing", _listings(product))
        pages = {
            f"`{path}`": median_ms(partial(product.fetch, path.format(batch=batch.id, job=job.id)))
            for path in PAGES
        }
        yield _slowest("The same: the slowest page", pages)


def _slowest(label: str, timings: dict[str, float]) -> Row:
    name = max(timings, key=timings.__getitem__)
    return Row(f"{label} ({name})", "ms", timings[name], target=QUICK)


def _waiting(bench: Bench, word: str, fill: Callable[[Product, int], object]) -> Iterator[Row]:
    count = bench.count(MILLION)
    with running() as product:
        fill(product, count)
        yield from beside_an_empty_store(bench, product, f"{count:,} {word}")
        require(product.count("queued") >= count, f"some of the {word} jobs ran")
        yield _slowest("The same: the slowest listing", _listings(product))


def delayed(bench: Bench) -> Iterator[Row]:
    return _waiting(bench, "delayed", lambda product, count: _add(product, count, delay="1d"))


def blocked(bench: Bench) -> Iterator[Row]:
    def fill(product: Product, count: int) -> None:
        obstacle = product.client.tasklet("basic.noop").options(delay="1d", lock="taken").submit(0)
        _add(product, count // 2, after=obstacle)
        _add(product, count - count // 2, lock="taken")

    return _waiting(bench, "blocked", fill)
