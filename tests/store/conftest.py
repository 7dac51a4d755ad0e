"""A store driven directly, on each database, with a clock that the test moves."""

from contextlib import closing

import pytest
from msgspec import structs

from tasklet_container.config.container import KeepSettings
from tasklet_container.model.jobs import Ending, Error, Outcome
from tasklet_container.model.messages import LogChunk
from tasklet_container.store import claims, endings, intake, logs, retention, schema, tidying, views
from tasklet_container.store.blocking import Ties
from tasklet_container.store.catalog import Lane
from tasklet_container.store.database import open_database
from tasklet_container.store.writer import Writer

_OWNER = 1


def new_job(lane="work", after=(), after_finished=(), **options):
    lane = lane if isinstance(lane, Lane) else Lane("default", f"demo.{lane}", "demand")
    ties = Ties((), tuple(after), tuple(after_finished)) if after or after_finished else None
    return intake.NewJob(lane, b"{}", ties=ties, **options)


class Store:
    def __init__(self, address):
        self.address, self.now = address, 1_000_000.0
        self.db = open_database(address)
        self.db.clock = "NULL"  # So that PostgreSQL goes by the test's time too.
        schema.prepare(self.db)
        self.writer = Writer(self.db, lambda: self.now, 1_000_000)

    def close(self):
        self.db.close()

    def write(self, work, *arguments, **options):
        return self.writer.transact(lambda tx: work(tx, *arguments, **options))

    def submit(self, *arguments, **options):
        def add(tx):
            added = intake.add(tx, [new_job(*arguments, **options)], "test")
            endings.cancel_queued(tx, added.doomed)
            return added.ids[0]

        return self.write(add)

    def batch(self, jobs):
        """The batch's id, and its items' jobs."""

        def add(tx):
            batch, added = intake.add_batch(tx, jobs[0].lane, jobs, "test", False)
            endings.cancel_queued(tx, added.doomed)
            return batch, added.ids

        return self.write(add)

    def run(self, *jobs, outcome="succeeded", log=b"", log_limit=1 << 20, result=None):
        """Claim and end the jobs, a second after whatever came before. Returns the first."""
        self.now += 1
        outcome = Outcome(outcome)
        error = Error(outcome, None, "no") if outcome is Outcome.FAILED else None

        def work(tx):
            runs = [claims.in_full(tx, job)[0] for job in jobs]
            assert set(tx.db.column("SELECT state FROM jobs WHERE id IN [?]", tx.db.ids(jobs))) == {
                schema.READY
            }
            claims.take(tx, runs, _OWNER, "test")
            if log:
                logs.append(tx, _OWNER, [LogChunk(run.job, run.claim, 0, log) for run in runs], log_limit)
            ends = [Ending(run.job, run.claim, outcome, error=error, result=result) for run in runs]
            endings.finish_if_claimed(tx, _OWNER, ends)

        self.write(work)
        return jobs[0]

    def prune(self, later=60, **keep):
        """As the housekeeping does, some seconds later. Returns the jobs that are left."""
        self.now += later
        keep = structs.replace(KeepSettings(), **keep)
        self.write(retention.prune, retention.expired(self.db, self.now, keep, 100_000))
        self.write(tidying.tidy, keep.succeeded)
        self.write(logs.drop, retention.logs_over_the_limit(self.db, keep.bytes))
        return self.db.column("SELECT id FROM jobs ORDER BY id")

    def job(self, job):
        return views.job(self.db, job, self.now)

    def rows(self, table):
        return self.db.value(f"SELECT count(*) FROM {table}")


@pytest.fixture
def store(store_url, tmp_path):
    with closing(Store(store_url or str(tmp_path / "store.db"))) as opened:
        yield opened
