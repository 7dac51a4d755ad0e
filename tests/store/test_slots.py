from tasklet_container.store import job_control, listing, slots, views
from tasklet_container.store.catalog import Lane
from tests.store.conftest import new_job

NIGHTLY = Lane("default", "demo.nightly", "schedule")


def test_each_slots_fate_outlives_its_job_and_follows_a_retry(store):
    def slot(late=0, **options):
        store.now += 3600
        return store.submit(NIGHTLY, scheduled_for=store.now - late, **options)

    def fates(grain=900):
        return [
            (it.fate, it.count, it.reason or it.detail) for it in slots.read(store.db, NIGHTLY[:2], 0, grain)
        ]

    store.run(slot())
    store.run(slot())
    store.run(slot(late=60, label=slots.late_label("a pause")))
    store.write(job_control.cancel, [slot()], "cancelled by ann")
    failed = store.run(slot(), outcome="failed")
    store.run(store.submit(NIGHTLY))  # A run at start-up has no slot.
    earlier = [("late", 1, "caught up after a pause"), ("cancelled", 1, "cancelled by ann")]
    assert fates() == [("ran", 1, ""), ("ran", 1, ""), *earlier, ("failed", 1, "failed")]

    store.now += 60
    store.write(job_control.retry, [failed])
    store.run(failed)
    assert min(store.prune(later=86400, succeeded=1, failed=1), default=failed) >= failed
    assert fates(grain=7200) == [("ran", 2, ""), *earlier, ("late", 1, "it took more than one attempt")]
    store.prune(later=slots.KEPT)
    assert fates() == []


def test_the_latest_failure_is_the_last_to_end_and_a_batch_counts_its_deleted_jobs(store):
    slow = store.submit()
    batch, quick = store.batch([new_job("quick")] * 5)
    store.run(*quick, outcome="failed")
    store.run(slow, outcome="failed")
    assert listing.latest_failures(store.db, listing.Selection(), 5)[0] == slow
    assert listing.latest_failures(store.db, listing.Selection("other"), 5) == []
    store.write(job_control.delete, quick[:2])
    counts = views.batch(store.db, batch)
    assert (counts["failed"], counts["deleted"]["failed"]) == (5, 2)
