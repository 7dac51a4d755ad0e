"""The plugin under chaos. It writes the ledger itself, so that no check relies on the product's records."""

import asyncio
import fcntl
import os
import signal
import struct
import subprocess
import time
from contextlib import contextmanager, suppress

from tasklet_container import (
    ContainerError,
    Flow,
    Unavailable,
    connect,
    hung_after,
    run_every,
    run_on_event,
    run_on_queue,
    service,
    tasklet,
)

LEDGER = os.environ["SOAK_LEDGER"]
PLACE = "outside" if "TASKLETS_URL" in os.environ else os.path.basename(os.getcwd())
_lines = os.open(os.path.join(LEDGER, "lines"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(*words):
    os.write(_lines, f"{' '.join(map(str, words))}\n".encode())


@contextmanager
def alone(what, *seats):
    """Take the first free seat. The kernel holds it for exactly as long as the run lives, however it ends."""
    guard = os.open(os.path.join(LEDGER, what), os.O_WRONLY | os.O_CREAT)
    try:
        for seat in seats or [0]:
            with suppress(BlockingIOError):
                fcntl.fcntl(guard, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, seat, 1, 0))
                break
        else:
            note("overlap", what, *seats)
        yield
    finally:
        os.close(guard)


@contextmanager
def attempt_at(tag, job, attempt):
    with alone("job", job):
        note("start", tag, job, attempt, PLACE)
        yield
        note("end", tag, job)


def run_of(tag, monitor):
    return attempt_at(tag, monitor.job_id, monitor.attempt)


@tasklet
def quick(tag: int, monitor):
    with run_of(tag, monitor):
        return tag


@tasklet
async def quick_async(tag: int, monitor):
    with run_of(tag, monitor):
        return tag


@tasklet
def slow(tag: int, seconds: float = 0.03, *, monitor):
    with run_of(tag, monitor):
        print("working on", tag)
        time.sleep(seconds)
        return tag


@tasklet
async def slow_async(tag: int, seconds: float = 0.03, *, monitor):
    with run_of(tag, monitor):
        print("working on", tag)
        await asyncio.sleep(seconds)
        return tag


@tasklet(isolated=True, max_memory="1GB")
def slow_isolated(tag: int, seconds: float = 0.03, *, monitor):
    return slow(tag, seconds, monitor=monitor)


@tasklet(at_most_once=True)
def once(tag: int, monitor):
    with run_of(tag, monitor):
        time.sleep(0.03)
        return tag


@tasklet(lock="one")
def in_turn(tag: int, monitor):
    with run_of(tag, monitor), alone("lock"):
        note("turn", "lock", monitor.job_id)
        time.sleep(0.003)
        return tag


@tasklet
def acted(tag: int, actor: str, monitor):
    with run_of(tag, monitor), alone(actor):
        note("turn", actor, monitor.job_id)
        time.sleep(0.003)
        return tag


@tasklet
def sole_key(tag: int, monitor):
    with alone("key"):
        return slow(tag, 0.01, monitor=monitor)


@tasklet(concurrency=2)
def two_at_once(tag: int, monitor):
    with alone("concurrency", 0, 1):
        return slow(tag, 0.05, monitor=monitor)


@tasklet(rate="4/100ms")
def paced(tag: int, monitor):
    note("paced", tag, time.time())
    return quick(tag, monitor)


@tasklet
def endless(tag: int, monitor):
    with run_of(tag, monitor):
        monitor.sleep("1h")


@run_on_event("ping")
def on_ping(event, monitor):
    return quick(event.data["tag"], monitor)


@tasklet
def fails(tag: int, monitor):
    with run_of(tag, monitor):
        raise ValueError("it always does")


@run_on_event("job.failed")
def on_failure(event, monitor):
    note("failure", event.data["id"], monitor.job_id)


@tasklet(retries=1, backoff="20ms")
def flaky(tag: int, monitor):
    with run_of(tag, monitor):
        if monitor.attempt == 1:
            raise ValueError("the first attempt always fails")
        return tag


@contextmanager
def run_with_child(tag, monitor):
    with run_of(tag, monitor):
        subprocess.Popen(["sleep", "3600"])
        yield


@hung_after(0.2, grace=0.1)
def hang(tag: int, monitor):
    with run_with_child(tag, monitor):
        while True:
            time.sleep(3600)


@hung_after(0.2, grace=0.1)
async def hang_awaiting(tag: int, monitor):
    with run_with_child(tag, monitor):
        await asyncio.Event().wait()


@hung_after(0.2, grace=0.1)
async def hang_ignoring_cancel(tag: int, monitor):
    with run_with_child(tag, monitor):
        while True:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.05)


@hung_after(0.2, grace=0.1)
async def hang_blocking_loop(tag: int, monitor):
    with run_with_child(tag, monitor):
        while True:
            time.sleep(0.01)


@tasklet(isolated=True)
@hung_after(0.2, grace=0.1)
def hang_isolated(tag: int, monitor):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    hang(tag, monitor)


@tasklet(isolated=True)
def crash_isolated(tag: int, monitor):
    with run_with_child(tag, monitor):
        os.kill(os.getpid(), signal.SIGKILL)


def stage(tag: int, number: int) -> int:
    note("step", tag, number)
    time.sleep(0.005)
    return tag


@tasklet
def child(parent: int, part: int, monitor):
    note("child", parent, part, monitor.job_id)
    return parent


@tasklet
def order(tag: int, flow: Flow, monitor):
    """Each `past` line shows that the step before it was on record by then."""
    with run_of(tag, monitor):
        results = []
        for number in range(3):
            results.append(flow.step(stage, tag, number))
            note("past", tag, number)
            if number == 0:
                results += flow.map(child, [(tag, 0), (tag, 1)])
            else:
                note("received", tag, number, flow.receive("go"))
        flow.sleep("10ms")
        return max(results) if min(results) == tag else None


@tasklet
def fan_out(tag: int, flow: Flow, monitor):
    """No signal or timer wakes it, so it depends on the endings of its children alone."""
    with run_of(tag, monitor):
        results = [flow.call(child, tag, 0), *flow.map(child, [(tag, part) for part in range(1, 6)])]
        return max(results) if min(results) == tag else None


@run_on_queue("inside")
def queued(tag, monitor):
    with run_of(tag, monitor):
        return tag


@run_every("200ms", overlap="allow", missed="all")
def tick(monitor):
    note("slot", round(monitor.scheduled_for.timestamp() * 1000), monitor.job_id)


@service
def sole(monitor):
    with alone("service"):
        monitor.sleep("1h")


def complete(job):
    """Keeps trying while the store is away: an error that left the `with` block would fail the job."""
    while True:
        try:
            return job.complete(job.payload)
        except Unavailable:
            time.sleep(0.05)


def consume():
    """An outside program that claims from a queue. The chaos kills it."""
    while True:
        try:
            with connect() as container:
                queue = container.queue("outside")
                while True:
                    with queue.claim(timeout=3600) as job:
                        with attempt_at(job.payload, job.id, job.attempts):
                            time.sleep(0.005)
                        complete(job)
        except ContainerError:
            time.sleep(0.05)
