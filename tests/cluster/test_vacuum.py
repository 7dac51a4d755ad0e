import pytest

from tasklet_container.store.postgres_vacuum import AT_ANY_TIME, IN_A_LULL, is_due
from tests.cluster.nodes import prepare, sql
from tests.support.rig import until


def test_a_burst_of_jobs_is_followed_by_a_vacuum(make_rig, database):
    node = prepare(make_rig(database), "@tasklet\ndef noop(): pass")
    noop = node.start().tasklet("noop")
    sql(database, "ALTER TABLE jobs SET (autovacuum_enabled = off)")
    noop.submit_many([{}] * IN_A_LULL).wait(60)
    done = "SELECT 1 FROM pg_stat_user_tables WHERE relname = 'jobs' AND vacuum_count > 0"
    until(lambda: sql(database, done))


@pytest.mark.parametrize(
    ("dead", "at_last_look", "left_last_time", "due"),
    [
        (IN_A_LULL - 1, IN_A_LULL - 1, 0, False),
        (IN_A_LULL, IN_A_LULL - 10, 0, True),
        (AT_ANY_TIME - 1, IN_A_LULL, 0, False),
        (AT_ANY_TIME, IN_A_LULL, 0, True),
        (AT_ANY_TIME, AT_ANY_TIME, AT_ANY_TIME - 10, False),
    ],
)
def test_a_vacuum_waits_for_a_lull_but_not_for_ever(dead, at_last_look, left_last_time, due):
    assert is_due(dead, at_last_look, left_last_time) is due
