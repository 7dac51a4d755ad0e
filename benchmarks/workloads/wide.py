"""Work that nothing was tuned to. The clock runs from first submit to last result."""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from tasklet_container.client.jobs import Batch

from ..bench import Bench, require, require_results
from ..processes import PATIENCE
from ..product import Product, numbered, running, source
from ..rows import Row, within
from ..timing import seconds_of

#: Fetches the results, once the clock has stopped.
Results = Callable[[], list[Any]]
TASKLETS, PRIORITIES, PLUGINS = 50, 10, 50
MANY = "from tasklet_container import tasklet\n" + "".join(
    f"@tasklet\ndef noop{n}(n: int) -> int: return n\n" for n in range(TASKLETS)
)


class Case(NamedTuple):
    label: str
    jobs: int
    work: Callable[[Product, int], Results]
    web: bool = False


def _finished(*batches: Batch) -> Results:
    for batch in batches:
        batch.wait(PATIENCE)
    return lambda: sorted(result for batch in batches for result in batch.results())


def _batch(tasklet: str, lock: str | None = None, **more: Any) -> Callable[[Product, int], Results]:
    def work(product: Product, count: int) -> Results:
        handle = product.client.tasklet(tasklet).options(lock=lock)
        return _finished(handle.submit_many([{"n": n, **more} for n in range(count)]))

    return work


def _one_by_one(call: Callable[[Product, int], Any]) -> Callable[[Product, int], Results]:
    return lambda product, count: [call(product, n) for n in range(count)].copy


def _logging(product: Product, count: int) -> Results:
    results = _finished(batch := product.client.tasklet("logs").submit_many(numbered(count)))

    def checked() -> list[Any]:
        log = batch.jobs()[-1].log()
        require(all(word in log for word in ("printed", "logged", "noted")), f"the log lacks lines: {log}")
        return results()

    return checked


def _carrying(product: Product, count: int) -> Results:
    carries, cargo = product.client.tasklet("carries"), "x" * 100_000
    parts = (range(at, min(at + 100, count)) for at in range(0, count, 100))
    return _finished(*(carries.submit_many([(n, cargo) for n in part]) for part in parts))


def _mixed(product: Product, count: int) -> Results:
    batches = []
    product.hold()
    for at in range(min(TASKLETS, count)):
        noop = product.client.tasklet(f"many.noop{at}")
        ranked = [noop.options(priority=priority + 1) for priority in range(PRIORITIES)]
        numbers = enumerate(range(at, count, TASKLETS))
        batches.append(noop.submit_many(ranked[nth % PRIORITIES].item(n) for nth, n in numbers))
    product.release()
    return _finished(*batches)


def _many_locks(product: Product, count: int) -> Results:
    noop = product.client.tasklet("noop")
    return _finished(noop.submit_many(noop.options(lock=f"lock{n % 500}").item(n) for n in range(count)))


def _chained(product: Product, count: int) -> Results:
    noop, batches = product.client.tasklet("noop"), list[Batch]()
    product.hold()
    for at in range(0, count, 500):
        items = [(n,) for n in range(at, min(at + 500, count))]
        batches.append(noop.options(after=batches[-1] if batches else None).submit_many(items))
    product.release()
    return _finished(*batches)


def _claiming(product: Product, count: int) -> Results:
    queue = product.client.queue("outside", create=True)
    batch = queue.add_many(range(count))
    for _ in range(count):
        job = queue.claim(timeout=PATIENCE)
        job.complete(job.payload)
    return batch.results


def _consuming(product: Product, count: int) -> Results:
    return _finished(product.client.queue("inside").add_many(range(count)))


def _acting(product: Product, count: int) -> Results:
    actor = product.client.actor("one", plugin="basic", create=True)
    return _finished(actor.tasklet("noop").submit_many(numbered(count)))


def _emitting(product: Product, count: int) -> Results:
    jobs = [job for n in range(count) for job in product.client.emit("bench.happened", n)]
    product.daemon.until(lambda: not (product.count("queued") or product.count("running")), 0.001)
    return lambda: [job.result(PATIENCE) for job in jobs]


def _trigger(product: Product, n: int) -> Any:
    return json.loads(product.fetch("/trigger/BENCH", json.dumps({"n": n})))["job"]["result"]


CASES = {
    "noop": Case("No-ops in one batch", 20_000, _batch("noop")),
    "log": Case("Each logs three lines", 5_000, _logging),
    "progress": Case("Each reports ten steps", 5_000, _batch("progresses")),
    "retry": Case("Each fails once and is retried", 1_000, _batch("fails_once")),
    "cargo": Case("Each carries 100 KB", 300, _carrying),
    "1ms": Case("Each sleeps 1 ms (8 threads: at most 8,000/s)", 2_000, _batch("sleeps", seconds=0.001)),
    "mixed": Case(f"{TASKLETS} tasklets and {PRIORITIES} priorities, mixed", 10_000, _mixed),
    "lock": Case("All under one lock", 500, _batch("noop", lock="one")),
    "locks": Case("Under 500 locks", 2_000, _many_locks),
    "after": Case("Batches of 500, each `after=` the last", 10_000, _chained),
    "queue": Case("A queue's tasklet", 10_000, _consuming),
    "claims": Case("Claimed and completed by one outside program", 500, _claiming),
    "actor": Case("One actor", 500, _acting),
    "events": Case("Events, emitted one by one", 500, _emitting),
    "trigger": Case("Synchronous HTTP triggers, one by one", 200, _one_by_one(_trigger), web=True),
    "tell": Case(
        "`tell run`, a process for each", 10, _one_by_one(lambda p, n: int(p.tell("run", "noop", str(n))))
    ),
}


def _row(case: Case, bench: Bench) -> Iterator[Row]:
    with running(
        {"basic": source("basic"), "varied": source("varied"), "many": MANY}, web=case.web
    ) as product:

        def timed(count: int) -> float:
            began = time.perf_counter()
            results = case.work(product, count)
            seconds = time.perf_counter() - began
            require_results(results(), count)
            return count / seconds

        timed(1)  # An actor's host, a connection or a thread starts with its first job.
        rate = median(timed(bench.count(case.jobs, 2)) for _ in range(bench.rounds))
    yield Row(case.label, "jobs/s", rate)


ROWS = {name: partial(_row, case) for name, case in CASES.items()}


def plugins(bench: Bench) -> Iterator[Row]:
    names = [f"plugin{n}" for n in range(bench.count(PLUGINS, 2))]
    with running(dict.fromkeys(names, source("basic"))) as product:

        def runs(name: str, version: int) -> bool:
            return bool(product.client.tasklet(f"{name}.version").call() == version)

        def all_run(version: int) -> None:
            for name in names:
                product.daemon.until(partial(runs, name, version))

        def start(version: int) -> None:
            product.start()
            all_run(version)

        def edit(version: int) -> None:
            for name in names:
                product.save(f"{name}.py", source("basic", version))
            all_run(version)

        starts, reloads = [], []
        for version in range(bench.long.rounds):
            product.stop()
            starts.append(seconds_of(partial(start, version)))
            product.settle()
            reloads.append(seconds_of(partial(edit, version + 1)))
    label = f"Start with {len(names)} plugins, until each has run a job"
    yield Row(label, "ms", 1000 * median(starts), target=within(800))
    yield Row(f"Save {len(names)} plugins, until each runs its new code", "ms", 1000 * median(reloads))
