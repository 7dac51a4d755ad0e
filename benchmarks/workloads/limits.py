"""What a limit costs that is not reached, and what many topics cost."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tasklet_container.store.queues import MOST_TOPICS

from ..bench import Bench, Figures, Side, require_results
from ..processes import PATIENCE
from ..product import run_rate, running, source
from ..rows import Row, at_least

NO_OPS = 50_000
LIMITED = {"four_at_once": "`concurrency=4`", "rated": "a `rate` that is not reached"}
PLUGINS = {name: source(name) for name in ("basic", "limited")}


def _no_ops(tasklet: str, bench: Bench) -> Figures:
    with running(PLUGINS) as product:
        return {"rate": run_rate(product, bench.count(NO_OPS), tasklet)}


def limited(bench: Bench) -> Iterator[Row]:
    plain, *others = bench.alternate(
        Side("no-ops", partial(_no_ops, "basic.noop")),
        *(Side(name, partial(_no_ops, f"limited.{name}")) for name in LIMITED),
    )
    for ours, limit in zip(others, LIMITED.values(), strict=True):
        yield ours.row("rate", f"No-ops with {limit}", "jobs/s", plain, at_least(1 / 3))


def _over_topics(on_postgres: bool, topics: int, bench: Bench) -> Figures:
    """Only the first fifth of the jobs is timed, so that most topics are ready throughout."""
    count = bench.count(MOST_TOPICS, 5)
    with running(PLUGINS, store=bench.new_database() if on_postgres else None) as product:
        queue = product.client.queue("topical")
        product.hold()
        with ThreadPoolExecutor(16) as producers:
            jobs = list(producers.map(lambda n: queue.add(n, topic=f"topic{n % topics}"), range(count)))
        timed = sorted(jobs, key=lambda job: job.id)[: count // 5]
        began = product.release()
        timed[-1].result(PATIENCE)
        seconds = time.perf_counter() - began
        require_results([job.result(PATIENCE) for job in jobs[: count // 100]], count // 100)
        return {"rate": len(timed) / seconds}


def topics(on_postgres: bool, bench: Bench) -> Iterator[Row]:
    count = bench.count(MOST_TOPICS, 5)
    many, one = bench.long.alternate(
        Side("many topics", partial(_over_topics, on_postgres, count)),
        Side("one topic", partial(_over_topics, on_postgres, 1)),
    )
    label = f"{'PostgreSQL: ' if on_postgres else ''}10 ms jobs over {count:,} topics"
    yield many.row("rate", label, "jobs/s", one, at_least(0.8))
