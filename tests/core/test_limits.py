"""Two nodes claim batches of limited tasklets, and their hosts start them late or give them back."""

import random
from bisect import bisect_left
from collections import deque

import pytest

from tasklet_container.core.claiming import Capacity, Offer
from tasklet_container.core.round import NodeProcess, Snapshot, Write, commit_round
from tasklet_container.core.run_times import RunTimes
from tasklet_container.core.runs import Runs
from tasklet_container.core.tasklets import LoadedTasklet, LoadedTasklets
from tasklet_container.model.jobs import Ending, Outcome
from tasklet_container.model.tasklets import Tasklet
from tasklet_container.store import intake, schema
from tasklet_container.store.catalog import Lane
from tasklet_container.store.database import open_database
from tasklet_container.store.writer import Writer

POOL, HOST, STARTS = ("default", "on_demand"), 1, 500


class Node:
    def __init__(self, address, name, **limits):
        self.db = open_database(address)
        self.db.clock = "NULL"  # So that PostgreSQL goes by the test's time too.
        schema.prepare(self.db)
        self.loaded = LoadedTasklet("default", Tasklet("p.limited", "p", **limits))
        self.name, self.now, self.owner = name, 1000.0, 0
        self.writer, self.runs = Writer(self.db, lambda: self.now, 10_000), Runs(RunTimes())
        self.runs.resize(POOL, 6)
        self.runs.add_host(HOST)
        #: For each assignment in the host: its jobs that have yet to start.
        self.pending = {}

    def submit(self, n):
        jobs = [intake.NewJob(Lane(*self.loaded.key, "demand"), b"{}")] * n
        return self.round(Write(lambda tx: intake.add(tx, jobs, "test")))

    def round(self, *writes):
        tasklets, offers = LoadedTasklets([self.loaded]), {self.loaded.plugin: Offer("all")}
        capacity = Capacity(self.name, tasklets, self.runs.free_slots(0), offers, {self.loaded.key: 0.0007})
        process, reports = NodeProcess(self.name, 1, 60), self.runs.take_reports()
        snapshot = Snapshot(process, self.owner, reports, 1000, capacity, is_stale=True)
        effects = commit_round(self.writer, snapshot, list(writes))
        self.owner = effects.owner
        for assignment in effects.claims.assignments:
            self.runs.accept(assignment, 0)
            self.runs.place(assignment, HOST, 0)
            self.pending[assignment] = deque(assignment.runs)
        return effects.claims

    def end(self, assignment, n, outcome=Outcome.SUCCEEDED):
        """Returns how many jobs that was."""
        pending = self.pending[assignment]
        ended = [pending.popleft() for _ in range(min(n, len(pending)))]
        self.runs.end(HOST, [Ending(run.job, run.claim, outcome) for run in ended])
        if not pending:
            self.runs.release(HOST, [assignment.id])
            del self.pending[assignment]
        return len(ended)


@pytest.fixture
def make_nodes(store_url, tmp_path):
    """SQLite has one node, and PostgreSQL two."""
    nodes = []

    def make(**limits):
        address = store_url or str(tmp_path / "store.db")
        nodes.extend(Node(address, name, **limits) for name in ("ab" if store_url else "a"))
        return nodes

    yield make
    for node in nodes:
        node.db.close()


def test_concurrency_counts_the_assignments_of_all_nodes(make_nodes):
    nodes, chance = make_nodes(concurrency=3), random.Random(1)
    assert [len(each.runs) for each in nodes[0].submit(1000).assignments] == [5, 5, 5]
    for _ in range(100):
        node = chance.choice(nodes)
        if node.pending:
            outcome = chance.choice((Outcome.SUCCEEDED, Outcome.UNSTARTED))
            node.end(chance.choice(list(node.pending)), chance.randint(1, 6), outcome)
        node.round()
        at_work = sum(len(each.pending) for each in nodes)
        assert at_work == 3 if at_work == len(node.pending) else at_work <= 3


def test_late_starts_never_crowd_a_window(make_nodes):
    nodes, chance, starts = make_nodes(rate=(STARTS, 1.0)), random.Random(1), []
    nodes[0].submit(3 * STARTS)
    now = nodes[0].now
    while len(starts) < 3 * STARTS:
        node = chance.choice(nodes)
        # The first batches start much later than their claim, and the next window's at once.
        node.now = now = now + (0.001 if starts else 0.5)
        for assignment in list(node.pending):
            starts += [now] * node.end(assignment, chance.randint(3, 8))
            if assignment in node.pending and chance.random() < 0.5:
                node.end(assignment, STARTS, Outcome.UNSTARTED)
        again_at = node.round().again_at
        if not any(each.pending for each in nodes):
            now = again_at
    # A job that travels alone starts a step or two after the claim that counts it.
    assert max(bisect_left(starts, at + 0.99) - nth for nth, at in enumerate(starts)) == STARTS


def test_jobs_that_come_back_unstarted_spend_none_of_the_rate(make_nodes):
    node, started = make_nodes(rate=(STARTS, 3600.0))[0], 0
    assert len(node.submit(2 * STARTS).assignments[0].runs) == 5
    while node.pending:
        for assignment in list(node.pending):
            started += node.end(assignment, 3)
            if assignment in node.pending:
                node.end(assignment, STARTS, Outcome.UNSTARTED)
        node.round()
    assert started == STARTS


def test_the_batches_of_a_dead_node_hold_their_part_of_one_window(make_nodes):
    node = make_nodes(rate=(STARTS, 60.0))[0]
    node.runs.resize(POOL, 200)
    assert len(node.submit(STARTS).assignments) == 100
    node.owner, node.runs = 0, Runs(RunTimes())
    node.runs.resize(POOL, 200)
    node.runs.add_host(HOST)
    node.now += 61
    claims = node.round()
    assert claims.assignments == [] and claims.again_at == 1065
    node.now = claims.again_at
    assert len(node.round().assignments) == 100
