from contextlib import closing

from tasklet_container.store import claims, endings, expiry, queues
from tasklet_container.store.catalog import Lane
from tests.store.conftest import Store


def test_no_node_claims_an_expired_job_even_if_it_was_given_back_unstarted(store):
    store.write(queues.create, ["mail"])
    mail = Lane("", "", "queue", "mail")
    given_back, waiting, lasting = (store.submit(mail, expires_after=seconds) for seconds in (5, 10, 100))

    def claim(tx):
        run = queues.claim(tx, "mail", None, claims.ANY_PRIORITY, 1, "test")
        return run and run.job

    assert store.write(claim) == given_back
    with closing(Store(store.address)) as other:
        other.now = store.now + 20
        other.write(expiry.cancel_overdue)
        assert [other.job(job).state for job in (given_back, waiting)] == ["running", "cancelled"]
        other.write(endings.give_back, 1, spare=())
        assert other.write(claim) == lasting
    assert (store.job(given_back).error.type, store.job(given_back).attempts) == ("Expired", 0)
