"""The chaos run: python -m tests.chaos.soak --store sqlite|postgres --jobs N --kills K --seed S"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from tests.chaos.faults import WORKLOAD, Faults, survivors
from tests.chaos.load import Load
from tests.chaos.promises import Evidence, Stored, Usage, broken_promises
from tests.support.disks import small_disk
from tests.support.postgres import PostgresServer
from tests.support.rig import Rig, until

#: Just past the time for which a submit waits for the store.
LONGEST_OUTAGE = 4.0


def soak(folder, store, jobs, kills, seed, longest_outage=LONGEST_OUTAGE, env=None):
    """Returns the evidence, and how often each fault struck. `env` is added to the product's."""
    rng, seen, ledger = random.Random(seed), Evidence(), folder / "ledger"
    ledger.mkdir()
    with ExitStack() as stack:
        server = stack.enter_context(closing(PostgresServer())) if store == "postgres" else None
        rig = Rig(folder / "home", server and server.url())
        full_disk = None if server else stack.enter_context(small_disk(rig, 96 + jobs // 2000))
        stack.callback(lambda: (folder / "container.log").write_text(rig.log))
        stack.callback(rig.close)
        rig.env |= {"SOAK_LEDGER": str(ledger), **(env or {})}
        # A retired host lives on until its other runs end. None here is long, so it need not wait long.
        rig.settings("lease: 5s\nqueues: [inside, outside]\nlimits: {retire: 5s}")
        rig.write("profiles/default/work.py", WORKLOAD.read_text())
        load = stack.enter_context(closing(Load(rig.start(), seed, seen)))
        faults = Faults(rig, rng, load, seen, full_disk, server, longest_outage)
        stack.callback(faults.close)

        first_half, second_half = _plan(rng, faults, kills)
        plan = first_half + second_half
        for step, fault in enumerate(plan):
            if step == len(first_half):
                seen.warm = _usage_at_rest(rig)
            load.allow(jobs * (step + 1) // len(plan) - jobs * step // len(plan))
            time.sleep(rng.uniform(0, 0.06))
            fault()
            load.catch_up()
        seen.last = _usage_at_rest(rig)
        _collect(rig, seen)
        faults.close()
        rig.stop()
        seen.orphans += survivors(_processes_in(rig.home))
        seen.internal_errors = [line for line in rig.log.splitlines() if "container: Traceback" in line]
    seen.ledger = [line.split() for line in (ledger / "lines").read_text().splitlines()]
    return seen, Counter(fault.__name__ for fault in plan)


def _plan(rng, faults, kills):
    """The container is killed in the first half only, so that a leak has the second half to show in."""
    of_container = (kills + 2) // 3
    others = [faults.kill_host] * (kills - of_container) + faults.lesser * max(1, kills // 16)
    rng.shuffle(others)
    half = (len(others) + of_container) // 2
    first = others[half:] + [faults.kill_container] * of_container
    rng.shuffle(first)
    return first, others[:half]


def _usage_at_rest(rig):
    def is_at_rest():
        status = rig.client.status("default")
        hosts = [(host["role"], host["state"]) for host in rig.status()["hosts"]]
        if status["store"]["trouble"] or [host for host in hosts if host != ("forking", "serving")] != [
            ("main", "serving")
        ]:
            return False
        unfinished = rig.client.jobs(states=["queued", "running"], limit=20)
        return all(job.origin in ("pinned", "overlap") for job in unfinished) and len(unfinished) < 20

    with suppress(AssertionError):  # What never ends is reported as lost, or as stuck.
        until(is_at_rest, 60)
    process = psutil.Process(rig.process.pid)
    return Usage(process.memory_info().rss, process.num_fds())


def _collect(rig, seen):
    for job in rig.client.jobs(limit=None):
        fields = job.fields
        if fields["scheduled_for"]:
            seen.slots[fields["scheduled_for"]] += fields["profile"] == "default"
        elif tag := fields["payload"] or (fields["arguments"] or {}).get("tag"):
            outcome = fields["error"] and fields["error"]["outcome"]
            seen.jobs[tag].append(Stored(job.id, fields["state"], fields["result"], outcome))
            if job.attempts > 1 or outcome:
                seen.cut_off += [
                    (tag, run.error.message)
                    for run in job.runs()
                    if run.outcome in ("hung", "crashed", "interrupted")
                ]
    for pid in _processes_in(rig.home):
        with suppress(psutil.Error):
            seen.stuck += [f"the child {pid} of a hung run"] * (psutil.Process(pid).name() == "sleep")
    seen.stuck += [
        f"a thread in {line}" for line in str(rig.client.request("stacks")).split("\\n") if "in hang" in line
    ]


def _processes_in(home):
    """Hosts work in the home, and so do their children."""
    return [each.pid for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(home)]


def report(seen, struck):
    runs, jobs = seen.lines("start"), [job for jobs in seen.jobs.values() for job in jobs]
    yield "faults: " + ", ".join(f"{name.replace('_', ' ')} {n}" for name, n in struck.most_common())
    yield f"jobs: {len(seen.acknowledged):,} acknowledged, {len(seen.refused):,} refused during outages"
    yield "ends: " + ", ".join(
        f"{end} {n:,}" for end, n in Counter(j.outcome or j.state for j in jobs).most_common()
    )
    yield f"runs: {len(runs):,}, with {len(runs) - len({job for _, job in runs}):,} retries and repeats"
    yield f"cut off: {len(seen.cut_off):,} runs"
    steps = seen.lines("step")
    yield f"flows: {len({tag for tag, _ in steps}):,}, with {len(steps):,} runs of steps"
    yield f"schedule slots: {len(+seen.slots):,}"
    for moment, usage in (("half way", seen.warm), ("at the end", seen.last)):
        yield f"container {moment}: {usage.memory / 2**20:.1f} MB, {usage.descriptors} descriptors"
    for promise, cases in broken_promises(seen).items():
        yield f"BROKEN  {promise}: {len(cases):,}, such as {cases[:3]}" if cases else f"kept    {promise}"


def main():
    parser = argparse.ArgumentParser(description="Run mixed load under faults, then check the promises.")
    parser.add_argument("--store", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    given, began = parser.parse_args(), time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="tasklets-soak-")).resolve()
    print(
        f"{given.store}, seed {given.seed}. A run that fails leaves its ledger and log in {folder}",
        flush=True,
    )
    seen, struck = soak(folder, **vars(given))
    print(*report(seen, struck), f"took {time.monotonic() - began:.0f} s", sep="\n")
    if any(broken_promises(seen).values()):
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
