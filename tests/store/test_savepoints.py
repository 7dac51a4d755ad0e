"""A refused write can be undone without its transaction."""

from contextlib import closing

import pytest

from tasklet_container.model.errors import InvalidInput
from tasklet_container.store import schema
from tasklet_container.store.database import open_database

ADD = "INSERT INTO queues SELECT name, 0 FROM r"


def add(db, name):
    db.gather("name TEXT", [(name,)], ADD)


def raises_in_python(db):
    raise InvalidInput("no")


def breaks_a_constraint(db):
    db.each("name TEXT", [("undone too",), ("before",)], ADD)


def cannot_be_encoded(db):
    db.run("INSERT INTO queues VALUES (?, 0)", "\ud800")


def is_out_of_range(db):
    db.run("INSERT INTO queues VALUES ('large', ?)", 2**64)


def test_a_refusal_reaches_its_own_write_and_the_others_are_kept(store_url, tmp_path):
    writes = raises_in_python, breaks_a_constraint, cannot_be_encoded, is_out_of_range
    with closing(open_database(store_url or str(tmp_path / "store.db"))) as db:
        schema.prepare(db)
        db.begin()
        add(db, "before")
        for write in writes:
            db.run("SAVEPOINT write")
            add(db, "undone")
            with pytest.raises(Exception, match=r"(?i)^no$|unique|surrogate|out of range|too (big|large)"):
                write(db)
            db.run("ROLLBACK TO write")
            db.run("RELEASE write")

            db.run("SAVEPOINT write")
            add(db, write.__name__)
            db.run("RELEASE write")
        db.commit()
        assert set(db.column("SELECT name FROM queues")) == {"before", *(write.__name__ for write in writes)}
