"""Vacuums the jobs after a burst of work.

Each job leaves two dead entries in the index, right where claims and listings begin to read. Autovacuum
waits until a fifth of the table is dead, and with a long history that slows every claim for days.
"""

from contextlib import suppress
from threading import Event
from time import monotonic

from .database import StoreError
from .postgres_session import Session

_LOOK_EVERY = 2.0
#: Dead rows that are worth a vacuum in a lull, and at any time.
IN_A_LULL, AT_ANY_TIME = 20_000, 400_000
#: In a lull, fewer rows than this die between two looks.
_FEW = 2_000
_DEAD = "SELECT pg_stat_get_dead_tuples(CAST('jobs' AS regclass))"
_VACUUM = "VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF, SKIP_LOCKED) jobs"


def is_due(dead: int, at_last_look: int, left_last_time: int) -> bool:
    """Dead rows that the last vacuum had to leave, say for a backup under way, do not call for another."""
    return dead - left_last_time >= (IN_A_LULL if dead - at_last_look < _FEW else AT_ANY_TIME)


def keep_vacuumed(url: str, closed: Event) -> None:
    session, before, left = Session(url), 0, 0
    while not closed.wait(_LOOK_EVERY):
        with suppress(StoreError):
            [(dead,)] = session.execute(_DEAD)
            if is_due(dead, before, left := min(left, dead)):
                began = monotonic()
                session.execute(_VACUUM)
                [(dead,)] = session.execute(_DEAD)
                left = dead
                # A vacuum reads every index whole, so it gets at most a third of the time.
                closed.wait(2 * (monotonic() - began))
            before = dead
    session.close()
