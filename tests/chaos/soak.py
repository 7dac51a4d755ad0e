"""The chaos run: python -m tests.chaos.soak --store sqlite|postgres --jobs N --kills K --seed S"""

import argparse
import itertools
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from pathlib import Path

import psutil

from tasklet_container import Unavailable
from tests.chaos.audit import Auditor
from tests.chaos.faults import Faults, survivors
from tests.chaos.load import Load
from tests.chaos.nodes import Cluster
from tests.chaos.promises import Evidence, Stored, Usage, broken_promises
from tests.support.disks import small_disk
from tests.support.postgres import PostgresServer
from tests.support.rig import until

#: Just past the time for which a submit waits for the store.
LONGEST_OUTAGE = 4.0
#: How many faults strike, one after another, before the containers may come to rest.
FAULTS_IN_A_PHASE = 3


def soak(
    folder, store, jobs, kills, seed, nodes=3, lease=5, longest_outage=LONGEST_OUTAGE, env=None, rest=60
):
    """Returns the evidence, and how often each fault struck. With no kills, there is no fault at all.

    `env` is added to the product's. Work that is unfinished `rest` seconds after a phase ends the run.
    """
    rng, seen, ledger = random.Random(seed), Evidence(), folder / "ledger"
    ledger.mkdir()
    with ExitStack() as stack:
        server = stack.enter_context(closing(PostgresServer())) if store == "postgres" else None
        env = {"SOAK_LEDGER": str(ledger), **(env or {})}
        cluster = Cluster(folder, server, nodes if server else 1, lease, env)
        first = cluster.nodes[0]
        full_disk = None if server else stack.enter_context(small_disk(first, 96 + jobs // 1500))
        stack.callback(cluster.close)
        cluster.start()
        auditor = stack.enter_context(closing(Auditor(cluster.store, seen)))
        load = stack.enter_context(closing(Load(cluster, seed, seen)))
        faults = stack.enter_context(closing(Faults(cluster, rng, load, seen, full_disk, longest_outage)))
        diary = stack.enter_context(open(folder / "faults.txt", "w", buffering=1))

        halves = _plan(rng, faults, kills)
        steps = sum(len(strikes) or 1 for half in halves for _, strikes in half)
        for half in halves:
            for load.is_mixed, strikes in itertools.takewhile(lambda _: not seen.stalled, half):
                _run_phase(load, strikes, -(-jobs // steps), rng, seen, diary)
                seen.stalled = _come_to_rest(cluster, seen, rest)
            process = psutil.Process(first.process.pid)
            seen.warm, seen.last = seen.last, Usage(process.memory_info().rss, process.num_fds())
            # From here on the first node is spared, so that a leak has the second half to show in.
            faults.mortal = cluster.nodes[1:]
        auditor.read_now()
        _collect(cluster, seen)
        seen.ledger = [line.split() for line in (ledger / "lines").read_text().splitlines()]
        if any(broken_promises(seen).values()):
            first.run("tasklets", "store", "backup", folder / "store.backup")
        faults.close()
        auditor.close()
        for node in cluster.nodes:
            node.process.terminate()
        for node in cluster.nodes:
            assert node.process.wait(60) == 0, node.read("stderr.txt")
            seen.orphans += survivors(node.processes())
            seen.internal_errors += [line for line in node.log.splitlines() if "container: Traceback" in line]
    struck = Counter(fault.__name__ for half in halves for _, strikes in half for fault in strikes)
    return seen, struck


def _plan(rng, faults, kills):
    """Two halves, each a list of phases: whether the work is mixed, and the faults that strike meanwhile."""
    of_container = [faults.kill_container] * ((kills + 2) // 3)
    others = [faults.kill_host] * (kills - len(of_container)) + faults.lesser * -(-kills // 20)
    if len(faults.mortal) > 1:
        others, of_container = others + of_container, []
    rng.shuffle(others)
    half = (len(others) + len(of_container)) // 2
    first = others[half:] + of_container
    rng.shuffle(first)
    return _phases(first), _phases(others[:half])


def _phases(faults):
    """Plain and mixed work alternate. Some phases have no fault, as recovery could hide a race's damage."""
    groups = [faults[at : at + FAULTS_IN_A_PHASE] for at in range(0, len(faults), FAULTS_IN_A_PHASE)]
    phases = []
    for at in range(0, max(len(groups), 1), 4):
        phases += zip(itertools.cycle([False, True]), [[], [], *groups[at : at + 4]])
    return phases


def _run_phase(load, faults, jobs_in_a_step, rng, seen, diary):
    earlier = set() if faults else set(seen.acknowledged)
    for fault in faults or [None]:
        print(datetime.now(), "mixed" if load.is_mixed else "plain", fault and fault.__name__, file=diary)
        load.allow(jobs_in_a_step)
        if fault:
            time.sleep(rng.uniform(0, 0.06))
            load.trickles = True
            fault()
            load.trickles = False
        load.catch_up()
    if not faults:
        seen.undisturbed |= seen.acknowledged.keys() - earlier


def _come_to_rest(cluster, seen, seconds):
    """Returns what has not. Nothing prods the nodes meanwhile, as it only reads."""

    def unfinished():
        try:
            jobs = cluster.nodes[0].client.jobs(states=["queued", "running"], limit=30)
            # The schedule's jobs count only once they pile up.
            found = [job for job in jobs if job.origin not in ("pinned", "overlap") or len(jobs) == 30]
            if found := found or [f"the wait for {id}" for id, answer in seen.waits if not answer.done()]:
                return found
            return [trouble for node in cluster.nodes for trouble in _unrest_of(node)]
        except Unavailable as error:
            return [error]

    with suppress(AssertionError):
        until(lambda: not unfinished(), seconds)
        return []
    return [repr(each) for each in unfinished()]


def _unrest_of(node):
    status = node.client.status("default")
    yield from filter(None, [status["store"]["trouble"], status["inbox"]])
    hosts = status["profiles"][0]["hosts"]
    yield from (host for host in hosts if host["state"] != "serving")
    if sorted(host["plugin"] for host in hosts if host["role"] == "main") != ["shell", "work"]:
        yield f"{node.home.name} has the hosts {hosts}"


def _tag_of(fields):
    arguments = fields["arguments"] or {}
    tag = fields["payload"] or arguments.get("tag") or arguments.get("event", {}).get("data", {}).get("tag")
    return tag and int(tag)


def _collect(cluster, seen):
    client = cluster.nodes[0].client
    for job in client.jobs(limit=None):
        fields = job.fields
        if fields["scheduled_for"]:
            seen.slots[fields["scheduled_for"]] += fields["profile"] == "default"
        elif tag := _tag_of(fields):
            outcome = fields["error"] and fields["error"]["outcome"]
            submitted_at = datetime.fromisoformat(fields["submitted_at"]).timestamp()
            seen.jobs[tag].append(Stored(job.id, fields["state"], fields["result"], outcome, submitted_at))
            if job.attempts > 1 or outcome not in (None, "cancelled"):
                seen.cut_off += [
                    (tag, run.error.message)
                    for run in job.runs()
                    if run.outcome in ("hung", "crashed", "interrupted")
                ]
    [schedule] = client.tasklet("tick").info()["schedules"]
    seen.passed_slots = schedule["missed"] + schedule["skipped"]
    for node in cluster.nodes:
        for pid in node.processes():
            with suppress(psutil.Error):
                seen.stuck += [f"the child {pid} of a hung run"] * (psutil.Process(pid).name() == "sleep")
        stacks = str(node.client.request("stacks")).split("\\n")
        seen.stuck += [f"a thread in {line}" for line in stacks if "in hang" in line]


def report(seen, struck):
    runs, jobs = seen.lines("start"), [job for jobs in seen.jobs.values() for job in jobs]
    yield "faults: " + ", ".join(f"{name.replace('_', ' ')} {n}" for name, n in struck.most_common())
    yield f"jobs: {len(seen.acknowledged):,} acknowledged, {seen.refusals:,} requests refused during outages"
    yield "ends: " + ", ".join(
        f"{end} {n:,}" for end, n in Counter(j.outcome or j.state for j in jobs).most_common()
    )
    yield f"runs: {len(runs):,}, with {len(runs) - len({run[1] for run in runs}):,} retries and repeats"
    yield "runs by place: " + ", ".join(
        f"{at} {n:,}" for at, n in sorted(Counter(run[3] for run in runs).items())
    )
    yield f"waits of clients: {len(seen.waits):,}; readings of the store: {seen.audits:,}"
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
    parser.add_argument("--nodes", type=int, default=3, help="on PostgreSQL")
    parser.add_argument("--lease", type=int, default=5, help="in seconds")
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=200, help="0 for no fault at all")
    parser.add_argument("--seed", type=int, default=1)
    given, began = parser.parse_args(), time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="tasklets-soak-")).resolve()
    print(
        f"{given.store}, seed {given.seed}. A run that fails leaves its ledger and homes in {folder}",
        flush=True,
    )
    seen, struck = soak(folder, **vars(given))
    print(*report(seen, struck), f"took {time.monotonic() - began:.0f} s", sep="\n")
    if any(broken_promises(seen).values()):
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
