"""Another program holds the store's write lock."""

from contextlib import closing, contextmanager

import apsw


@contextmanager
def locked(rig):
    if rig.store:
        import psycopg

        with psycopg.connect(rig.store) as connection:
            connection.execute("LOCK TABLE tasklets.jobs IN ACCESS EXCLUSIVE MODE")
            yield "locked by another program"
    else:
        with closing(apsw.Connection(str(rig.home / ".tasklets/store.db"))) as connection:
            connection.set_busy_timeout(30_000)
            connection.execute("BEGIN IMMEDIATE")
            yield "locked by another program"
