from tasklet_container.store import cursors


def test_a_schedule_without_a_stored_cursor_has_an_empty_history(store):
    empty = {"fired": 0, "skipped": 0, "missed": 0, "last_job": None, "last_run": None, "passed": []}
    assert cursors.histories(store.db, [0], passes=1) == {0: empty}
