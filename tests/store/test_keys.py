import pytest

from tasklet_container import InvalidInput, NotFound
from tasklet_container.store import claims, job_control, listing, views
from tasklet_container.store.catalog import Lane
from tasklet_container.store.listing import Selection
from tests.store.conftest import new_job

DAY = 86400


def test_a_key_belongs_to_its_tasklet_actor_or_queue(store):
    owners = [
        {"lane": "email"},
        {"lane": "charge"},
        {"lane": Lane("other", "demo.charge", "demand")},
        {"lane": Lane("default", "demo.charge", "actor"), "actor": "a"},
        {"lane": Lane("default", "demo.charge", "actor"), "actor": "b"},
        {"lane": Lane("", "", "queue", "mail", "welcome")},
        {"lane": Lane("", "", "queue", "post")},
    ]
    jobs = [store.submit(unique="order-7", **owner) for owner in owners]
    assert len(set(jobs)) == len(owners)

    def a_tasklet_takes_it(tx):
        reader = tx.lane(Lane("default", "demo.reader", "queue", "mail", "welcome"))
        claims.take(tx, [claims.in_full(tx, jobs[5])[0]], 1, "test", into=reader)

    store.write(a_tasklet_takes_it)
    assert [store.submit(unique="order-7", **owner) for owner in owners] == jobs
    assert store.submit(Lane("", "", "queue", "mail", "receipt"), unique="order-7") == jobs[5]

    def look_up(**among):
        return listing.newest_with_key(store.db, "order-7", Selection(**among))

    assert [look_up(tasklet="email"), look_up(actor="b"), look_up(queue="mail")] == [jobs[0], *jobs[4:6]]
    with pytest.raises(InvalidInput, match=r"is used by default/demo\.charge and "):
        look_up()

    store.run(jobs[0], outcome="failed")
    assert store.write(job_control.retry, [jobs[0]]) == [jobs[0]], "another tasklet's key is no bar"


def test_a_key_lasts_for_its_unique_for_though_its_job_is_pruned(store):
    month = {"unique_for": 30 * DAY}
    paid = store.run(store.submit(unique="paid", **month))
    declined = store.run(store.submit(unique="declined", **month), outcome="failed")
    extended = store.run(store.submit(unique="extended"))
    assert store.submit(unique="extended", **month) == extended
    store.run(store.submit(unique="brief"))
    deleted = store.run(store.submit(unique="deleted", **month))
    store.write(job_control.delete, [deleted])
    last = store.run(store.submit())
    assert store.prune(later=29 * DAY, jobs=0) == [last] and store.rows("unique_keys") == 3

    again = [store.submit(unique=key, **month) for key in ("paid", "declined", "extended", "deleted")]
    assert again[:3] == [paid, declined, extended] and again[3] > last
    assert store.job(store.submit(after=[paid])).state == "queued"
    batch, _ = store.batch([new_job(unique=key, **month) for key in ("paid", "declined")])
    assert views.batch(store.db, batch).items() >= {"total": 2, "succeeded": 1, "failed": 1}.items()
    assert store.job(store.submit(after=[batch])).state == "cancelled"

    store.prune(later=2 * DAY)
    assert store.db.column("SELECT name FROM unique_keys") == ["deleted"]
    assert store.submit(unique="paid", **month) > last
    with pytest.raises(NotFound, match=f"no job or batch {declined} to wait for"):
        store.submit(after=[declined])


def test_of_two_jobs_whose_key_is_free_only_the_newer_is_retried(store):
    older, newer, newest = (store.run(store.submit(unique="k"), outcome="failed") for _ in range(3))
    store.write(job_control.delete, [newest])
    assert store.write(job_control.retry, [older, newer]) == [newer] == [store.submit(unique="k")]
    assert store.write(job_control.why_not_retried, older) == f"job {newer} has since taken its unique key"
