"""A day's documents, through crashes, hangs, duplicates, a kill and a reload."""

from collections import defaultdict
from datetime import datetime
from itertools import groupby

from tests.support.rig import until

CRASHING, HANGING, RATE = {20, 97, 151}, {45, 130}, 60
PLUGIN = f"""
    import ctypes

    VERSION = 1

    @tasklet(rate="{RATE}/s")
    @hung_after("2s")
    def convert(number: int, customer: str, monitor):
        with open("starts", "a") as file:
            file.write(f"{{customer}} {{number}}\\n")
        if number in {CRASHING}:
            ctypes.string_at(0)
        if number in {HANGING}:
            monitor.sleep("1h")
        return VERSION

    @tasklet
    def version():
        return VERSION

    @tasklet
    def summarise(batch: int, monitor):
        progress = monitor.container.batch(batch).progress
        with open("summaries", "a") as file:
            file.write(f"{{progress.succeeded}} done, {{progress.failed}} failed\\n")
"""


def test_two_hundred_documents_end_as_195_done_5_failed_and_one_summary(rig):
    rig.plugin("documents", PLUGIN)
    container = rig.without_built_ins().start()
    convert = container.tasklet("convert")
    # Each customer's last document waits for this job, so that the reload falls inside the batch.
    gate = container.queue("gate", create=True).add()
    items = [
        convert.options(unique=f"document {n}", lock=f"c{n % 10}", after=gate if n >= 190 else None).item(
            n, f"c{n % 10}"
        )
        for n in [*range(200), *range(0, 200, 20)]
    ]
    batch = convert.submit_many(items)
    summary = container.tasklet("summarise").options(after_finished=batch).submit(batch.id)

    until(lambda: batch.progress.done >= 50, 60)
    rig.kill()
    rig.start()
    until(lambda: batch.progress.done >= 100, 60)
    rig.plugin("documents", PLUGIN.replace("VERSION = 1", "VERSION = 2"))
    until(lambda: container.tasklet("version").call() == 2, 60)
    container.queue("gate").claim(timeout=30).complete()
    summary.result(90)

    assert rig.read("summaries") == "195 done, 5 failed\n"
    items, jobs = batch.jobs(), container.jobs(tasklet="convert", limit=None)[::-1]
    assert items[200:] == items[0:200:20] and items[:200] == jobs
    errors = {n: job.error for n, job in enumerate(jobs) if job.state == "failed"}
    assert errors.keys() == CRASHING | HANGING
    assert all("SIGSEGV" in errors[n].message and "string_at" in errors[n].traceback for n in CRASHING)
    assert all(errors[n].outcome == "hung" and "monitor.sleep" in errors[n].traceback for n in HANGING)
    assert (jobs[0].result(), jobs[199].result()) == (1, 2)

    by_customer = defaultdict(list)
    for customer, number in map(str.split, rig.read("starts").splitlines()):
        by_customer[customer].append(int(number))
    for n in range(10):
        assert [number for number, _ in groupby(by_customer[f"c{n}"])] == list(range(n, 200, 10))

    # A run starts a moment after the claim that the rate counts, so only the whole can be bounded.
    last = max(datetime.fromisoformat(job.started_at) for job in jobs)
    assert (last - datetime.fromisoformat(jobs[0].submitted_at)).total_seconds() >= 200 // RATE - 0.01
