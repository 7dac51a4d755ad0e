"""PostgreSQL's plans for a nearly empty store do not outlast a burst."""

import pytest

from tests.cluster.nodes import prepare, sql
from tests.support.rig import until

BURST = 3000
_READ = """
    SELECT (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes) + sum(seq_tup_read) FROM pg_stat_user_tables
"""
_NODES = (
    "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name ^@ 'tasklets'"
)


def work(client, count):
    """Every kind of tie between jobs, with logs and a cancel."""
    note = client.tasklet("note")
    tied = note.submit_many(note.options(lock=f"l{n % 1000}", unique=f"u{n}").item() for n in range(count))
    note.options(after=tied).submit_many([{}] * count).wait(100)
    cause = note.options(delay="1d").submit()
    followers = note.options(after=cause).submit_many([{}] * count)
    assert cause.cancel() and followers.wait(100).progress["cancelled"] == count


@pytest.mark.parametrize("small", [1, 20])
def test_the_rows_read_for_a_burst_are_in_proportion_to_it(make_rig, database, small):
    node = prepare(make_rig(database), "@tasklet\ndef note(): print('noted')")
    client = node.start()
    work(client, small)
    sql(database, "VACUUM ANALYZE")
    for count in (1, 3, BURST):
        work(client, count)
    node.stop()
    until(lambda: not sql(database, _NODES))  # A session reports as it ends.
    [(read,)] = sql(database, _READ)
    assert read < 20 * 3 * BURST  # About 10 for each job; with stale plans, over 25.
