"""The tables, and their version."""

import re
from collections.abc import Callable, Iterable

from msgspec import json

from .database import Database, StoreError

# A job's stored state. Clients see READY and BLOCKED both as "queued".
READY, BLOCKED, RUNNING, SUCCEEDED, FAILED, CANCELLED = range(6)

# The outcome of a wait. Its cause is unfinished, has succeeded, or has not; DOOMED is when that cancelled
# the waiting job.
PENDING, MET, UNMET, DOOMED = range(4)
# Who waits: a job that follows its cause, a batch that shares it, or the flow whose child it is.
BY_JOB, BY_BATCH, BY_FLOW = range(3)
# A stored description of a tasklet. Its node has it LOADED, or has LEFT it behind, or has left it behind when
# a version at least as new was there. The first two are in force. See descriptions.py.
LOADED, LEFT, SUPERSEDED = range(3)
IN_FORCE = f"state < {SUPERSEDED}"
#: The `finished_at` of a batch of which a part has been pruned. It is earlier than any age.
BEING_PRUNED = -1e18

LARGEST_IN_ROW = 32 * 1024
#: For a query in which the job is `j`.
WHOLE_ARGUMENTS = "coalesce(j.arguments, (SELECT data FROM large_arguments WHERE job = j.id))"
#: For a query on `tallies`: the lane's next ready job.
LANE_HEAD = f"(SELECT id FROM jobs WHERE state = {READY} AND lane = scope ORDER BY rank, id LIMIT 1)"
#: For a query on `jobs`: the job is cancelled if it is still waiting for its first run at `expires_at`.
MAY_EXPIRE = f"state + 0 <= {BLOCKED} AND attempts = 0 AND expires_at IS NOT NULL"

TABLES = {
    # last_id: job ids up to it are taken even if no row has them. epoch: moves when the catalog changes.
    # lanes_freed: the epoch at which lanes were last deleted or renamed.
    # Every table has a primary key, as PostgreSQL refuses to update a published table without one.
    "meta": """(version INT NOT NULL, epoch INT NOT NULL, last_id INT NOT NULL, serial INT NOT NULL,
        lanes_freed INT NOT NULL, only_row KEY)""",
    # The jobs of one tasklet from one origin. A queue's waiting jobs have no profile and no tasklet.
    "lanes": """(id KEY, profile TEXT NOT NULL, tasklet TEXT NOT NULL, origin TEXT NOT NULL,
        queue TEXT NOT NULL, topic TEXT NOT NULL)""",
    # rank is the priority while queued and 0 after, so that one index serves claims and listings.
    # blockers counts what it waits for: its locks, its causes, wake_at and held.
    # The large columns come last, so that reading the others touches no overflow page.
    # expires_at is the exception, and is read only while a job is queued, and so has no result.
    "jobs": """(id KEY, lane INT NOT NULL, state INT NOT NULL, rank INT NOT NULL, priority INT NOT NULL,
        batch INT, blockers INT NOT NULL, wake_at REAL, held INT NOT NULL DEFAULT 0,
        awaited INT NOT NULL DEFAULT 0, owner INT, claim INT NOT NULL DEFAULT 0,
        attempts INT NOT NULL DEFAULT 0, failures INT NOT NULL DEFAULT 0, crashes INT NOT NULL DEFAULT 0,
        suspect INT NOT NULL DEFAULT 0, cancel INT NOT NULL DEFAULT 0, abandoned INT NOT NULL DEFAULT 0,
        quiet INT NOT NULL, scheduled_for REAL, submitted_at REAL NOT NULL, started_at REAL,
        finished_at REAL, zone TEXT, actor TEXT, unique_key TEXT, asked_by TEXT, run_by TEXT, policy BLOB,
        ties BLOB, label BLOB, progress BLOB, report BLOB, result BLOB, arguments BLOB,
        expires_at REAL) ROOMY""",
    # Large arguments are kept apart, and NULL in the job's row, which is rewritten at each change of state.
    "large_arguments": "(job KEY, data BLOB NOT NULL)",
    # A job's earlier runs. Its latest is in its own row.
    "runs": """(job INT NOT NULL, attempt INT NOT NULL, started_at REAL, finished_at REAL, run_by TEXT,
        progress BLOB, report BLOB, PRIMARY KEY (job, attempt))""",
    "logs": """(job INT NOT NULL, attempt INT NOT NULL, pos INT NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (job, attempt, pos))""",
    # scope is a lane, or a batch negated.
    "tallies": """(scope KEY, queued INT NOT NULL, running INT NOT NULL, succeeded INT NOT NULL,
        failed INT NOT NULL, cancelled INT NOT NULL)""",
    # A batch takes an id from the jobs' sequence, and its jobs take those up to last_job.
    # borrowed maps the positions of items whose unique key matched another job to that job.
    # finished_at is NULL while the batch is under way.
    "batches": """(id KEY, last_job INT NOT NULL, profile TEXT NOT NULL, tasklet TEXT NOT NULL,
        submitted_at REAL NOT NULL, borrowed BLOB NOT NULL, finished_at REAL,
        deleted_succeeded INT NOT NULL DEFAULT 0, deleted_failed INT NOT NULL DEFAULT 0,
        deleted_cancelled INT NOT NULL DEFAULT 0, queue TEXT NOT NULL DEFAULT '', asked_by TEXT)""",
    # The newest job with each key. state and finished_at are set once that job has been pruned.
    "unique_keys": """(job KEY, name TEXT NOT NULL, profile TEXT NOT NULL, tasklet TEXT NOT NULL,
        queue TEXT NOT NULL, actor TEXT NOT NULL, kept_for REAL NOT NULL, state INT, finished_at REAL)""",
    # The lowest turn holds the lock. A turn is the job's id, negated to keep a running job in front.
    "locks": "(name TEXT NOT NULL, turn INT NOT NULL, PRIMARY KEY (name, turn)) CLUSTERED",
    # job waits for cause. Either may be a batch, and waiter tells what job is.
    "waits": """(cause INT NOT NULL, job INT NOT NULL, needs_success INT NOT NULL,
        outcome INT NOT NULL DEFAULT 0, waiter INT NOT NULL DEFAULT 0,
        PRIMARY KEY (cause, job)) CLUSTERED""",
    # The columns after claim are the fields of `Step`. claim is that of the run which last wrote the row.
    "steps": """(job INT NOT NULL, claim INT NOT NULL, position INT NOT NULL, kind TEXT NOT NULL,
        name TEXT NOT NULL, number INT NOT NULL, fingerprint BLOB NOT NULL, state TEXT NOT NULL,
        started_at REAL NOT NULL, finished_at REAL, due_at REAL, child INT, report BLOB, result BLOB,
        PRIMARY KEY (job, position))""",
    # Those that a flow has yet to receive.
    "signals": """(job INT NOT NULL, name TEXT NOT NULL, serial INT NOT NULL, at REAL NOT NULL,
        data BLOB NOT NULL, PRIMARY KEY (job, name, serial))""",
    "starts": """(tasklet TEXT NOT NULL, total INT NOT NULL, n INT NOT NULL, at REAL NOT NULL,
        PRIMARY KEY (tasklet, total)) CLUSTERED""",
    "owners": "(id KEY, kind TEXT NOT NULL, name TEXT NOT NULL, started_at REAL, seen_at REAL, lease REAL)",
    "receipts": "(sender TEXT NOT NULL PRIMARY KEY, number INT NOT NULL, at REAL, reply BLOB) CLUSTERED",
    # Each node's description of each tasklet. listens marks those that handle an event or read a queue.
    # version rises with each new code of the plugin. schedules has the keys of the declared ones, as words.
    "tasklets": """(profile TEXT NOT NULL, name TEXT NOT NULL, plugin TEXT NOT NULL, listens INT NOT NULL,
        description BLOB NOT NULL, schedules TEXT NOT NULL, owner INT NOT NULL, home TEXT NOT NULL,
        code TEXT NOT NULL, version INT NOT NULL, state INT NOT NULL,
        PRIMARY KEY (profile, plugin, name, owner))""",
    # A digest of each plugin's code, by which a moved plugin is known.
    "plugin_code": """(profile TEXT NOT NULL, plugin TEXT NOT NULL, digest TEXT NOT NULL,
        PRIMARY KEY (profile, plugin))""",
    # What operators have set by command. NULL schedules leaves the declared ones in force.
    "controls": """(profile TEXT NOT NULL, tasklet TEXT NOT NULL, suspended INT NOT NULL, schedules BLOB,
        restarts INT NOT NULL DEFAULT 0, PRIMARY KEY (profile, tasklet))""",
    # absence says why no node has had the schedule in force since absent_since.
    "cursors": """(id KEY, profile TEXT NOT NULL, tasklet TEXT NOT NULL, schedule TEXT NOT NULL,
        anchor REAL NOT NULL, latest REAL NOT NULL, fired INT NOT NULL, last_job INT,
        skipped INT NOT NULL DEFAULT 0, missed INT NOT NULL DEFAULT 0, absence TEXT, absent_since REAL)""",
    # Slots that made no job: one row for each unbroken stretch with one reason.
    "passes": """(cursor_id INT NOT NULL, fired INT NOT NULL, reason TEXT NOT NULL, kind TEXT NOT NULL,
        first_slot REAL NOT NULL, last_slot REAL NOT NULL, n INT NOT NULL,
        PRIMARY KEY (cursor_id, fired, reason))""",
    # What became of a tasklet's slots in each period. See slots.py.
    "slots": """(profile TEXT NOT NULL, tasklet TEXT NOT NULL, period INT NOT NULL, fate TEXT NOT NULL,
        reason TEXT NOT NULL, first_slot REAL NOT NULL, last_slot REAL NOT NULL, n INT NOT NULL, job INT,
        detail TEXT NOT NULL, PRIMARY KEY (profile, tasklet, period, fate, reason)) CLUSTERED""",
    # Open problems, and closed ones. The columns are the fields of `Problem` in problems.py.
    "problems": """(kind TEXT NOT NULL, profile TEXT NOT NULL, subject TEXT NOT NULL, message TEXT NOT NULL,
        job INT, mark REAL NOT NULL, held_until REAL NOT NULL, is_open INT NOT NULL, since REAL NOT NULL,
        openings INT NOT NULL, owner INT NOT NULL, PRIMARY KEY (kind, profile, subject))""",
    "queues": "(name TEXT NOT NULL PRIMARY KEY, suspended INT NOT NULL)",
    "actors": """(id TEXT NOT NULL PRIMARY KEY, profile TEXT NOT NULL, plugin TEXT NOT NULL,
        life INT NOT NULL, idle REAL, used_at REAL NOT NULL, owner INT, stopping INT NOT NULL)""",
    "kept_values": """(scope TEXT NOT NULL, name TEXT NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (scope, name))""",
    "seen_files": """(watcher TEXT NOT NULL, path BLOB NOT NULL, size INT NOT NULL, mtime INT NOT NULL,
        PRIMARY KEY (watcher, path))""",
    "tokens": "(name TEXT NOT NULL PRIMARY KEY, hash TEXT NOT NULL, description BLOB NOT NULL)",
    # The remote port's own certificate and its key, as PEM.
    "certificate": "(only_row KEY, pem TEXT NOT NULL)",
    "audit": """(id KEY, at REAL NOT NULL, who TEXT NOT NULL, note TEXT NOT NULL, action TEXT NOT NULL,
        profile TEXT NOT NULL, parameters BLOB NOT NULL)""",
    "measures": "(lane INT NOT NULL, name TEXT NOT NULL, value REAL NOT NULL, PRIMARY KEY (lane, name))",
    "history": """(minute INT NOT NULL, profile TEXT NOT NULL, outcome TEXT NOT NULL, n INT NOT NULL,
        PRIMARY KEY (minute, profile, outcome)) CLUSTERED""",
    # Applications insert into it. See `store/inbox.py` for what job holds before an entry has become one.
    "inbox": "(id TEXT NOT NULL PRIMARY KEY, job INT NOT NULL, profile TEXT, tasklet TEXT, data BLOB)",
    "segments": "(name TEXT NOT NULL PRIMARY KEY, pos INT NOT NULL) CLUSTERED",
}
_RETENTION_INDEXES = (
    # A batch is pruned whole, so its jobs, which finish the fastest, need no entry here.
    "INDEX jobs_by_end ON jobs (state, finished_at, id) WHERE batch IS NULL AND finished_at IS NOT NULL",
    "INDEX batches_by_end ON batches (finished_at, id)",
    "INDEX waits_by_job ON waits (job, outcome)",
    "INDEX lanes_by_queue ON lanes (queue)",
    "UNIQUE INDEX keys_by_name ON unique_keys (name, profile, tasklet, queue, actor)",
    "INDEX keys_by_lapse ON unique_keys ((finished_at + kept_for)) WHERE finished_at IS NOT NULL",
)
#: Written so that a planner can serve it only from `jobs_by_failure`.
HAS_FAILED = f"state + 0 = {FAILED}"
_TASKLET_INDEXES = (
    "INDEX tasklets_listening ON tasklets (listens)",
    "INDEX tasklets_by_owner ON tasklets (owner)",
)
_INBOX_INDEX = "INDEX inbox_by_job ON inbox (job, id)"
_FAILURES_INDEX = f"INDEX jobs_by_failure ON jobs (finished_at) WHERE {HAS_FAILED}"
_EXPIRY_INDEX = f"INDEX jobs_by_expiry ON jobs (expires_at) WHERE {MAY_EXPIRE}"
INDEXES = (
    _EXPIRY_INDEX,
    *_RETENTION_INDEXES,
    _FAILURES_INDEX,
    "INDEX jobs_by_state ON jobs (state, lane, rank, id)",
    "INDEX jobs_by_wake ON jobs (wake_at) WHERE wake_at IS NOT NULL",
    "INDEX jobs_by_actor ON jobs (actor, id) WHERE actor IS NOT NULL",
    _INBOX_INDEX,
    *_TASKLET_INDEXES,
    "UNIQUE INDEX cursors_by_tasklet ON cursors (profile, tasklet, schedule)",
)


def _make_batches_wait_for_shared_jobs(db: Database) -> None:
    """Format 1 names those jobs only in `borrowed`, and the two databases share no SQL for reading JSON."""
    for batch in db.column("SELECT id FROM batches WHERE octet_length(borrowed) > 2"):
        borrowed = json.decode(db.value("SELECT borrowed FROM batches WHERE id = ?", batch))
        shared = db.ids({job for job in borrowed.values() if job < batch})
        db.run(
            f"INSERT INTO waits SELECT id, ?, 0, CASE WHEN state < {SUCCEEDED} THEN {PENDING}"
            f" ELSE {UNMET} END, 1 FROM jobs WHERE id IN [?] AND state <> {SUCCEEDED}",
            batch, shared,
        )  # fmt: skip
        db.run(f"UPDATE jobs SET awaited = 1 WHERE id IN [?] AND state <> {SUCCEEDED}", shared)


Statement = str | Callable[[Database], None]
#: MIGRATIONS[n] takes a store from version n + 1 to n + 2. Before a definition above is changed,
#: write it out in any released step that uses it.
MIGRATIONS: list[tuple[Statement, ...]] = [
    (
        # SQLite cannot add a primary key to a table.
        "ALTER TABLE meta RENAME TO old_meta",
        f"CREATE TABLE meta {TABLES['meta']}",
        "INSERT INTO meta SELECT *, 0, 1 FROM old_meta",
        "DROP TABLE old_meta",
        # Lanes now take their ids from the serial.
        "UPDATE meta SET serial = serial + (SELECT count(*) FROM lanes)",
        "ALTER TABLE waits ADD COLUMN outcome INT NOT NULL DEFAULT 0",
        "ALTER TABLE waits ADD COLUMN waiter INT NOT NULL DEFAULT 0",
        "ALTER TABLE batches ADD COLUMN finished_at REAL",
        f"CREATE TABLE unique_keys {TABLES['unique_keys']}",
        *(f"CREATE {index}" for index in _RETENTION_INDEXES),
        _make_batches_wait_for_shared_jobs,
        f"""UPDATE batches AS b SET finished_at = coalesce(
            (SELECT max(j.finished_at) FROM jobs j WHERE j.id > b.id AND j.id <= b.last_job), submitted_at)
            WHERE NOT EXISTS (SELECT 1 FROM tallies WHERE scope = -b.id AND queued + running > 0)
            AND NOT EXISTS (SELECT 1 FROM waits WHERE job = b.id AND outcome = {PENDING})""",
        # Format 1 does not record unique_for, so its keys are remembered for 366 days.
        """INSERT INTO unique_keys (job, name, profile, tasklet, queue, actor, kept_for)
            SELECT max(j.id), unique_key, CASE WHEN queue = '' THEN profile ELSE '' END,
            CASE WHEN queue = '' THEN tasklet ELSE '' END, queue, coalesce(actor, ''), 366 * 86400
            FROM jobs j JOIN lanes l ON l.id = j.lane WHERE unique_key IS NOT NULL GROUP BY 2, 3, 4, 5, 6""",
        "DROP INDEX jobs_by_key",
        "ALTER TABLE jobs ADD COLUMN expires_at REAL",
        f"CREATE {_EXPIRY_INDEX}",
        f"CREATE {_FAILURES_INDEX}",
        f"CREATE TABLE problems {TABLES['problems']}",
        f"CREATE TABLE plugin_code {TABLES['plugin_code']}",
        f"CREATE TABLE slots {TABLES['slots']}",
        "ALTER TABLE cursors ADD COLUMN absence TEXT",
        "ALTER TABLE cursors ADD COLUMN absent_since REAL",
        "ALTER TABLE controls ADD COLUMN restarts INT NOT NULL DEFAULT 0",
        "ALTER TABLE batches ADD COLUMN deleted_succeeded INT NOT NULL DEFAULT 0",
        "ALTER TABLE batches ADD COLUMN deleted_failed INT NOT NULL DEFAULT 0",
        "ALTER TABLE batches ADD COLUMN deleted_cancelled INT NOT NULL DEFAULT 0",
        "ALTER TABLE batches ADD COLUMN queue TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE batches ADD COLUMN asked_by TEXT",
        """UPDATE batches AS b SET queue = coalesce((SELECT min(l.queue) FROM jobs j JOIN lanes l
            ON l.id = j.lane WHERE j.id > b.id AND j.id <= b.last_job), '') WHERE profile = ''""",
        "CREATE TABLE old_tasklets AS SELECT * FROM tasklets",
        "DROP TABLE tasklets",
        f"CREATE TABLE tasklets {TABLES['tasklets']}",
        *(f"CREATE {index}" for index in _TASKLET_INDEXES),
        # Format 1 does not mark the readers of queues. Each plugin's next load clears the mark of the others.
        "INSERT INTO tasklets"
        f" SELECT profile, name, plugin, 1, description, '', 0, '', '', 0, {LEFT} FROM old_tasklets",
        "DROP TABLE old_tasklets",
        *(
            f"CREATE TABLE {name} {TABLES[name]}"
            for name in ("tokens", "certificate", "audit", "steps", "signals")
        ),
        f"CREATE TABLE inbox {TABLES['inbox']}",
        f"CREATE {_INBOX_INDEX}",
        f"CREATE TABLE segments {TABLES['segments']}",
        lambda db: db.make_id_sequence(),
    ),
]


def version() -> int:
    return len(MIGRATIONS) + 1


def prepare(db: Database) -> None:
    """Create the tables or bring them up to date, under the writers' lock."""
    db.begin()
    try:
        if not (tables := db.tables()):
            _define(db, [f"CREATE TABLE {name} {columns}" for name, columns in TABLES.items()])
            _define(db, [f"CREATE {index}" for index in INDEXES])
            db.make_id_sequence()
            db.run("INSERT INTO meta VALUES (?, 0, 0, 0, 0, 1)", version())
        elif (found := stored_version(db, tables)) < version():
            _define(db, [statement for step in MIGRATIONS[found - 1 :] for statement in step])
            db.run("UPDATE meta SET version = ?", version())
        db.commit()
    finally:
        db.rollback()


def stored_version(db: Database, tables: list[str]) -> int:
    if not {"meta", "lanes", "jobs"} <= set(tables):
        raise StoreError(f"{db.label} holds another program's data, not a store")
    return check_version(db, db.value("SELECT version FROM meta"))


def check_version(db: Database, found: object) -> int:
    if not isinstance(found, int) or found < 1:
        raise StoreError(f"The store {db.label} is damaged: it does not say which format it has")
    if found > version():
        raise StoreError(
            f"The store {db.label} has format {found}, and this program reads up to {version()}. "
            "Upgrade tasklet-container."
        )
    return found


def _define(db: Database, statements: Iterable[Statement]) -> None:
    for statement in statements:
        if callable(statement):
            statement(db)
        else:
            db.run(re.sub(r"(?<!PRIMARY )\b[A-Z]+\b", lambda word: db.types.get(word[0], word[0]), statement))
