"""Listings and retention read about as many rows as they give, however long the history."""

from contextlib import closing

import pytest

from tasklet_container.config.container import KeepSettings
from tasklet_container.store import listing, queues, retention, schema
from tasklet_container.store.database import open_database
from tasklet_container.store.listing import Selection

JOBS = 20_000


@pytest.fixture
def db(store_url, tmp_path):
    """One lane of successes, with two failures of a rare actor at its start. That misleads a planner most."""
    with closing(open_database(store_url or str(tmp_path / "store.db"))) as db:
        schema.prepare(db)
        db.run("INSERT INTO lanes VALUES (1, 'default', 'work.one', 'actor', '', '')")
        db.run(f"INSERT INTO tallies VALUES (1, 0, 0, {JOBS - 2}, 2, 0)")
        db.run(
            f"WITH RECURSIVE g(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM g WHERE n < {JOBS})"
            " INSERT INTO jobs (id, lane, state, rank, priority, blockers, quiet, submitted_at, finished_at,"
            f" actor, arguments) SELECT n, 1, CASE WHEN n < 3 THEN {schema.FAILED} ELSE {schema.SUCCEEDED}"
            " END, 0, 0, 0, 0, 1, 2, CASE WHEN n < 3 THEN 'rare' ELSE 'busy' END, ? FROM g",
            b"{}",
        )
        if store_url:
            db.run("ANALYZE")
        yield db


def effort(db, work):
    """The answer, and index entries read (PostgreSQL) or tens of instructions run (SQLite)."""
    if not db.shared:
        steps = []
        db._connection.set_progress_handler(lambda: bool(steps.append(0)), 10)
        return work(), len(steps)
    work(), work()  # From now on its statements are prepared, as in a container that has run a while.
    read = (
        "SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index"
        " WHERE indrelid = 'jobs'::regclass"
    )
    db.begin_reading()
    before, answer, after = db.value(read), work(), db.value(read)
    db.rollback()
    return answer, after - before


def test_no_listing_or_prune_reads_through_the_history(db):
    cases = [
        (lambda: listing.find(db, Selection(), 2), [JOBS, JOBS - 1]),
        (lambda: listing.find(db, Selection(), 3, before=5), [4, 3, 2]),
        (lambda: listing.find(db, Selection(states=("failed",)), 50), [2, 1]),
        (lambda: listing.find(db, Selection(actor="rare"), 50), [2, 1]),
        (lambda: listing.find(db, Selection(actor="busy"), 2, before=9), [8, 7]),
        (lambda: listing.find(db, Selection(actor="busy", states=("failed",)), 50), []),
        (lambda: sorted(run.job for run in listing.recent_runs(db, [(1, [0, 0, 1, 1, 0])], 1)[1]), [2, JOBS]),
        (lambda: retention.expired(db, 100, KeepSettings(1, 1000, JOBS), 2), [3, 4]),
        (lambda: retention.expired(db, 100, KeepSettings(1000, 1000, JOBS - 3), 50), [1, 2, 3]),
        (lambda: retention.expired(db, 100, KeepSettings(1000, 1000, JOBS), 50), []),
    ]
    for number, (work, expected) in enumerate(cases):
        answer, spent = effort(db, work)
        assert answer == expected and 0 < spent < JOBS / 20, number


def test_looking_up_one_queue_reads_nothing_of_the_others(tmp_path):
    with closing(open_database(str(tmp_path / "store.db"))) as db:
        schema.prepare(db)
        for insert in (
            "queues SELECT 'q' || n, 0",
            "lanes SELECT n, '', '', 'queue', 'q' || n, ''",
            "tallies SELECT n, n, 0, 0, 0, 0",
        ):
            db.each("n INT", [(n,) for n in range(1, 1251)], f"INSERT INTO {insert} FROM r")
        answer, spent = effort(db, lambda: queues.describe_one(db, "q7"))
    assert answer["queued"] == 7 and spent < 20
