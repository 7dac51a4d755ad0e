"""The audit trail's bound, and what a restore does to tokens."""

from collections import Counter
from contextlib import closing

from tasklet_container.model.tokens import Token
from tasklet_container.store import audit, backup, tidying, tokens
from tasklet_container.store.database import open_database
from tasklet_container.store.listing import NEWEST


def record(tx, *callers):
    for who in callers:
        audit.record(tx, audit.Entry(who, "suspend", "default", b"{}"))


def trail(db, who=None):
    return [entry["who"] for entry in audit.newest(db, 0, who, None, 1000, NEWEST)]


def test_the_trail_is_bounded_and_a_flood_erases_no_one_elses_entries(store, monkeypatch):
    monkeypatch.setattr(audit, "MOST_ENTRIES", 50)
    monkeypatch.setattr(audit, "_TRIM_EVERY", 10)
    store.write(
        record, "user root: sudo by ann", "token ann", "token liar: sudo by ann", *["token flood"] * 197
    )
    store.now += 1000 * 86400
    store.write(tidying.tidy, 0)
    assert Counter(trail(store.db)) == {"user root": 1, "token ann": 1, "token liar": 1, "token flood": 47}
    assert trail(store.db, "ann") == ["token ann", "user root"]
    store.write(record, *(f"job {n}" for n in range(200)))
    assert trail(store.db) == [f"job {n}" for n in range(199, 149, -1)]


def test_a_restore_revives_no_token_and_erases_no_entry(store, tmp_path):
    store.write(tokens.keep_first_certificate, "a certificate")
    for name in ("kept", "revoked"):
        store.write(tokens.add, name, Token(name, "viewer", None, 0, None))
    store.write(record, "user before")
    backup.write(store.db, file := str(tmp_path / "jobs.backup"))
    store.write(tokens.revoke, "revoked")
    store.write(record, "user after")
    store.close()

    for address, names, callers in [
        (store.address, ["kept"], ["user after", "user before"]),
        (str(tmp_path / "new.db"), ["kept", "revoked"], ["user before"]),
    ]:
        backup.restore(file, address, str(tmp_path), force=True)
        with closing(open_database(address)) as db:
            assert (sorted(db.column("SELECT name FROM tokens")), trail(db)) == (names, callers)
