"""A node that is nothing but its rounds."""

from tasklet_container.core.claiming import Capacity, Offer, Slots
from tasklet_container.core.reports import Reports
from tasklet_container.core.round import NodeProcess, Snapshot, Write, commit_round
from tasklet_container.core.tasklets import LoadedTasklet, LoadedTasklets
from tasklet_container.model.tasklets import Tasklet
from tasklet_container.store import intake, listing, schema
from tasklet_container.store.catalog import Lane
from tasklet_container.store.database import open_database
from tasklet_container.store.writer import Writer

PLUGIN, POOL = ("default", "p"), ("default", "on_demand")
A, B, LIMITED = ("default", "p.a"), ("default", "p.b"), ("default", "p.limited")
FLOW = "default", "p.flow"
TASKLETS = LoadedTasklets(
    LoadedTasklet(
        "default", Tasklet(key[1], "p", concurrency=1 if key == LIMITED else None, is_flow=key == FLOW)
    )
    for key in (A, B, LIMITED, FLOW)
)


class Node:
    def __init__(self, address, name="n"):
        self.name = name
        schema.prepare(db := open_database(address))
        self.db, self.writer, self.owner = db, Writer(db, lambda: 1000.0, 10_000), 0

    def round(self, *writes, free=0, slots=None, accepts="all", endings=(), estimates=None, **more):
        slots = slots or Slots({POOL: free} if free else {})
        capacity = Capacity(self.name, TASKLETS, slots, {PLUGIN: Offer(accepts)}, estimates or {})
        snapshot = Snapshot(
            NodeProcess(self.name, 1, 60), self.owner, Reports([*endings]), 1000, capacity, **more
        )
        effects = commit_round(self.writer, snapshot, list(writes))
        self.owner = effects.owner
        return effects

    def counts(self):
        return listing.total(counts for _, _, counts in listing.tallies(self.db))


def submit(key=A, n=1, origin="demand", **options):
    jobs = [intake.NewJob(Lane(*key, origin), b"{}", **options)] * n
    return Write(lambda tx: intake.add(tx, jobs, "test").ids)


def runs_of(effects):
    return [[run.job for run in assignment.runs] for assignment in effects.claims.assignments]
