"""Servers that are full, that are set up for other programs, or that stand behind a pooler."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest

from tasklet_container.store import postgres_pipeline
from tasklet_container.store.database import StoreAway, StoreError, open_database
from tests.cluster.nodes import marks, open_gate, prepare, sql
from tests.conftest import need
from tests.support.pgbouncer import find_pgbouncer, pgbouncer
from tests.support.rig import until

_STATE_OF_THE_SESSION = """
    SELECT name, setting FROM pg_settings UNION SELECT name, statement FROM pg_prepared_statements
    UNION SELECT 'channel', pg_listening_channels() ORDER BY 1, 2
"""


@pytest.fixture
def connect(monkeypatch):
    """Opens stores, in which a statement is overdue after 0.5 s."""
    monkeypatch.setattr(postgres_pipeline, "SILENCE", 0.5)
    with ExitStack() as stack:

        def connected(url):
            db = stack.enter_context(closing(open_database(url)))
            db.run("SELECT 1")
            return db

        yield connected


@pytest.fixture
def pooler():
    need(find_pgbouncer(), "PgBouncer")
    with ExitStack() as stack:
        yield lambda url, **settings: stack.enter_context(pgbouncer(url, **settings))


def altered(url, *changes):
    for change in changes:
        sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} {change}")
    return url


def as_plain_role(url):
    """Connection limits do not bind a superuser."""
    role = url.rpartition("/")[2]
    sql(url, f"CREATE ROLE {role} LOGIN; ALTER DATABASE {role} OWNER TO {role}")
    return url.replace("//tasklets:", f"//{role}:")


def test_a_slow_statement_is_never_cut_off_by_a_live_server(postgres, connect, pooler):
    new = postgres.new_database
    limits = (
        f"SET {name}_timeout = 500" for name in ("statement", "idle_session", "idle_in_transaction_session")
    )
    strict = altered(new(), *limits)
    idle, idle_in_transaction = connect(strict), connect(strict)
    idle_in_transaction.begin_reading()
    full_pool = pooler(new(), pool_mode="session", default_pool_size=2)
    beside, in_the_last_place = connect(full_pool), connect(full_pool)
    slow = {
        "at its connection limit": connect(as_plain_role(altered(new(), "CONNECTION LIMIT 1"))),
        "track_activities off": connect(altered(new(), "SET track_activities = off")),
        "a statement timeout": connect(strict),
        "a full pool": in_the_last_place,
    }
    with ThreadPoolExecutor(len(slow)) as threads:
        running = {case: threads.submit(db.value, "SELECT 1 FROM pg_sleep(3.5)") for case, db in slow.items()}
        # This stands for the renewals of a node's lease.
        until(lambda: beside.run("SELECT 1") and all(each.done() for each in running.values()))
    assert {case: each.exception() or each.result() for case, each in running.items()} == dict.fromkeys(
        slow, 1
    )
    assert idle.value("SELECT 1") == idle_in_transaction.value("SELECT 1") == 1


def test_a_lost_statement_is_given_up_once_a_full_server_can_be_asked(database, connect, proxy):
    altered(database, "CONNECTION LIMIT 1")
    db = connect(as_plain_role(proxy.url))
    proxy.swallow()
    proxy.mend()
    with ThreadPoolExecutor() as threads:
        lost = threads.submit(db.run, "SELECT 1")
        until(lambda: proxy.accepted > 2 or lost.done())  # The first look-up has been refused.
        assert not lost.done()
        altered(database, "CONNECTION LIMIT 2")
        with pytest.raises(StoreAway, match="the server does not answer"):
            lost.result(30)


def test_a_node_keeps_its_runs_when_there_is_no_free_connection_for_its_lease(make_rig, database):
    code = "@tasklet\ndef long(monitor): mark('long', HERE); await_gate(monitor)"
    node = prepare(make_rig(as_plain_role(database)), code, "3s")
    job = node.start().tasklet("long").submit()
    renewer = (
        "FROM pg_stat_activity WHERE usename = current_database() AND query ^@ 'UPDATE owners SET seen_at'"
    )
    until(lambda: marks(node, "long") and sql(database, f"SELECT 1 {renewer}"))
    altered(database, "CONNECTION LIMIT 0")
    [(cut_at, _)] = sql(database, f"SELECT now(), pg_terminate_backend(pid) {renewer}")
    renewed = "SELECT 1 FROM owners WHERE to_timestamp(seen_at) > %s + INTERVAL '3.5s'"
    until(lambda: sql(database, renewed, cut_at))
    altered(database, "CONNECTION LIMIT -1")
    open_gate(node)
    assert job.wait(30).attempts == 1


def test_a_busy_node_keeps_the_writers_lock_where_activity_is_not_tracked(database, connect):
    altered(database, "SET track_activities = off")
    holder, waiter = connect(database), connect(database)
    holder.begin()
    attempts = set()

    def has_tried_twice():
        attempts.update(sql(database, "SELECT virtualtransaction FROM pg_locks WHERE NOT granted"))
        return len(attempts) > 1 or waiting.done()

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(waiter.begin)
        until(has_tried_twice)
        holder.commit()
        waiting.result(30)


@pytest.mark.parametrize(
    "settings",
    [
        {"pool_mode": "transaction"},
        {"pool_mode": "transaction", "server_round_robin": 1},
        {"pool_mode": "statement"},
    ],
    ids=["transaction", "round robin", "statement"],
)
def test_a_pooler_that_shares_sessions_is_refused_with_nothing_changed(database, pooler, connect, settings):
    url = pooler(database, default_pool_size=2, **settings)

    def state_of_each_backend():
        """Two clients at once hold both of the pool's backends."""

        def look(_):
            with psycopg.connect(url, autocommit=True, application_name="other") as other:
                query = f"SELECT pg_backend_pid(), s.* FROM pg_sleep(0.2), ({_STATE_OF_THE_SESSION}) s"
                return other.execute(query).fetchall()

        with ThreadPoolExecutor() as threads:
            return {row for rows in threads.map(look, range(2)) for row in rows}

    before = state_of_each_backend()
    with pytest.raises(StoreError, match="pool_mode=session") as refusal:
        connect(url)
    assert not isinstance(refusal.value, StoreAway), "a node would wait for it to pass"
    assert state_of_each_backend() == before


def test_a_node_starts_behind_a_pooler_only_in_session_mode(make_rig, database, pooler):
    refused = make_rig(pooler(database, pool_mode="transaction")).run("tasklets", "start")
    assert refused.returncode == 12 and "behind a pooler" in refused.stderr
    assert not sql(database, "SELECT 1 FROM pg_namespace WHERE nspname = 'tasklets'")

    node = prepare(make_rig(pooler(database, pool_mode="session")), "@tasklet\ndef echo(n: int): return n")
    assert node.start().tasklet("echo").submit_many([(n,) for n in range(50)]).results(30) == list(range(50))
    assert " ERROR " not in node.log
