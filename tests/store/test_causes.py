import pytest

from tasklet_container import InvalidInput
from tasklet_container.store import job_control, views
from tests.store.conftest import new_job

DAY = 86400


def test_a_follower_is_retried_only_if_its_pruned_causes_had_succeeded(store):
    failed, good, mended = (store.submit() for _ in range(3))
    batch, [member] = store.batch([new_job()])
    lost = [store.submit(after=[failed]), store.submit(after=[batch])]
    fine = [store.submit(after=[good]), store.submit(after=[mended]), store.submit(after_finished=[failed])]
    store.write(job_control.cancel, [fine[0], fine[2]], "by hand")
    store.run(failed, mended, member, outcome="failed")
    lost.append(store.submit(after=[failed]))
    store.write(job_control.retry, [mended])
    store.run(good, mended)
    store.write(job_control.delete, [failed, good, mended, member])
    store.prune()

    assert store.write(job_control.retry, lost + fine) == fine
    assert f"{failed}, which it must follow, is gone" in store.write(job_control.why_not_retried, lost[0])
    store.run(*fine)


def test_a_retry_with_followers_brings_back_just_what_the_failure_cancelled(store):
    first, other = store.submit(unique="first"), store.submit()
    second = store.submit(after=[first])
    batch, members = store.batch([new_job(after=[second]), new_job(after=[second])])
    sharing, _ = store.batch([new_job(unique="first")])
    last = [store.submit(after=[batch]), store.submit(after=[sharing])]
    needs_both, unwanted = store.submit(after=[first, other]), store.submit(after=[first])
    store.write(job_control.cancel, [unwanted], "by hand")
    store.run(first, outcome="failed")
    store.run(other, outcome="failed")

    assert store.write(job_control.retry, [first]) == [first]
    store.run(first, outcome="failed")
    assert store.write(job_control.retry, [first], followers=True) == [first, second, *members, *last]
    assert store.job(needs_both).error.message == f"job {other} failed"
    assert store.write(job_control.retry, [other], followers=True) == [other, needs_both]
    for ready in ([first, other], [second, needs_both, last[1]], members, last[:1]):
        store.run(*ready)
    assert store.job(unwanted).state == "cancelled"


def test_following_a_resubmitted_batch_takes_one_wait_for_each_job(store):
    items = [new_job(unique=f"k{n}") for n in range(100)]
    _, originals = store.batch(items)
    resubmitted, _ = store.batch(items)
    assert views.batch_items(store.db, resubmitted) == [(job, True) for job in originals]
    _, followers = store.batch([new_job(after=[resubmitted])] * 100)
    assert store.rows("waits") == 200
    store.run(*originals[1:])
    assert store.job(followers[0]).waiting_for == f"batch {resubmitted}"
    store.run(originals[0])
    store.run(*followers)

    with pytest.raises(InvalidInput, match="1,100,000 pairs, and the limit is 1,000,000"):
        store.batch([new_job(after=range(1, 1101))] * 1000)
