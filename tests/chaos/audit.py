"""What must hold in the store at every moment. A later fault may hide a breach, so it is read throughout."""

import threading
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress

from tasklet_container.store.blocking import read_ties
from tasklet_container.store.database import StoreError, open_database
from tasklet_container.store.schema import BLOCKED, BY_JOB, PENDING, READY, RUNNING, SUCCEEDED
from tasklet_container.store.transaction import TALLY

#: Each of these gives the rows that break a rule.
QUERIES = {
    "a wait has outlasted its cause": f"""SELECT cause, job FROM waits WHERE outcome = {PENDING} AND coalesce(
        (SELECT state >= {SUCCEEDED} FROM jobs WHERE id = cause),
        (SELECT finished_at IS NOT NULL FROM batches WHERE id = cause))""",
    "a batch's end is not its jobs' end": f"""SELECT id, finished_at FROM batches b
        WHERE (finished_at IS NULL) <> (id IN (SELECT batch FROM jobs WHERE state < {SUCCEEDED} AND batch > 0)
        OR EXISTS (SELECT 1 FROM waits WHERE job = b.id AND outcome = {PENDING}))""",
    "a flow has not been woken": f"""SELECT j.id, s.name
        FROM jobs j JOIN steps s ON s.job = j.id
        WHERE j.state = {BLOCKED} AND j.started_at IS NOT NULL AND s.state = 'waiting'
        AND s.claim = j.claim AND (
        EXISTS (SELECT 1 FROM signals g WHERE g.job = j.id AND g.name = s.name) OR s.child IS NOT NULL
        AND NOT EXISTS (
        SELECT 1 FROM waits w WHERE cause = child AND w.job = j.id AND outcome = {PENDING}))""",
    "a running job has no owner": f"""SELECT id, owner FROM jobs j WHERE state = {RUNNING}
        AND NOT EXISTS (SELECT 1 FROM owners WHERE id = j.owner)""",
    "unfinished jobs share a key": f"""SELECT unique_key FROM jobs
        WHERE state < {SUCCEEDED} AND unique_key IS NOT NULL GROUP BY unique_key HAVING count(*) > 1""",
}


def breaches(db):
    """Each broken rule with one of its cases. It needs a transaction, so as to see one moment."""
    found = {rule: db.run(query) for rule, query in QUERIES.items()}
    found["counts differ from the rows"] = _wrong_counts(db)
    found["blockers differ from the waits"] = _wrong_blockers(db)
    return {rule: cases[0] for rule, cases in found.items() if cases}


def _wrong_counts(db):
    """The scope, the column and the difference. The run deletes no job, so the counts of batches hold too."""
    excess = Counter()
    for scope, *counts in db.run("SELECT scope, queued, running, succeeded, failed, cancelled FROM tallies"):
        excess.update({(scope, column): n for column, n in enumerate(counts)})
    for lane, batch, state, n in db.run("SELECT lane, batch, state, count(*) FROM jobs GROUP BY 1, 2, 3"):
        for scope in (lane, -batch) if batch else (lane,):
            excess[scope, TALLY[state]] -= n
    return [(*where, n) for where, n in excess.items() if n]


def _wrong_blockers(db):
    lines = defaultdict(list)
    for name, turn in db.run("SELECT name, turn FROM locks ORDER BY turn"):
        lines[name].append(abs(turn))
    causes = Counter(db.column(f"SELECT job FROM waits WHERE outcome = {PENDING} AND waiter = {BY_JOB}"))
    unfinished = db.run(
        f"SELECT id, state, blockers, held, wake_at, started_at, ties FROM jobs WHERE state < {SUCCEEDED}"
    )
    wrong, turns = [], set()
    for job, state, blockers, held, wake_at, started_at, ties in unfinished:
        locks = read_ties(ties).locks if ties else ()
        turns.update((name, job) for name in locks)
        is_waiting_flow = state == BLOCKED and started_at is not None
        expected = held + causes[job] + (wake_at is not None or is_waiting_flow)
        expected += sum(lines[name][:1] != [job] for name in locks)
        if blockers != expected or (state in (READY, RUNNING)) != (expected == 0):
            wrong.append(f"job {job} in state {state} has {blockers} blockers, not {expected}")
    stored = {(name, job) for name, jobs in lines.items() for job in jobs}
    return wrong + [
        f"the turn of job {job} in {name} is missing or left over" for name, job in turns ^ stored
    ]


class Auditor:
    """Reads the store from a thread, for a tenth of the time at most."""

    def __init__(self, address, evidence):
        self._address, self._evidence = address, evidence
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_reading, daemon=True)
        self._thread.start()

    def _keep_reading(self):
        while not self._closed.wait(0.05):
            with suppress(StoreError), closing(open_database(self._address)) as db:
                while self._pause_after(db):
                    pass

    def _pause_after(self, db):
        began = time.monotonic()
        self._read(db)
        return not self._closed.wait(min(max(0.03, 9 * (time.monotonic() - began)), 2))

    def _read(self, db):
        db.begin_reading()
        self._evidence.inconsistencies = breaches(db) | self._evidence.inconsistencies
        db.rollback()
        self._evidence.audits += 1

    def read_now(self):
        """Unlike the thread's readings, this one raises where it cannot be made."""
        with closing(open_database(self._address)) as db:
            self._read(db)

    def close(self):
        self._closed.set()
        self._thread.join()
