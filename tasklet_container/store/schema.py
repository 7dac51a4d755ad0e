"""The tables, and their version."""

import re

from .database import Database, StoreError

# A job's stored state. Clients see READY and BLOCKED both as "queued".
READY, BLOCKED, RUNNING, SUCCEEDED, FAILED, CANCELLED = range(6)

LARGEST_IN_ROW = 32 * 1024
#: For a query in which the job is `j`.
WHOLE_ARGUMENTS = "coalesce(j.arguments, (SELECT data FROM large_arguments WHERE job = j.id))"
#: For a query on `tallies`: the lane's next ready job.
LANE_HEAD = f"(SELECT id FROM jobs WHERE state = {READY} AND lane = scope ORDER BY rank, id LIMIT 1)"

TABLES = {
    # last_id: job ids up to it are taken even if no row has them. epoch: moves when the catalog changes.
    # Every table has a primary key, as PostgreSQL refuses to update a published table without one.
    "meta": """(version INT NOT NULL, epoch INT NOT NULL, last_id INT NOT NULL, serial INT NOT NULL,
        only_row KEY)""",
    # The jobs of one tasklet from one origin. A queue's waiting jobs have no profile and no tasklet.
    "lanes": """(id KEY, profile TEXT NOT NULL, tasklet TEXT NOT NULL, origin TEXT NOT NULL,
        queue TEXT NOT NULL, topic TEXT NOT NULL)""",
    # rank is the priority while queued and 0 after, so that one index serves claims and listings.
    # blockers counts what it waits for: its locks, its causes, wake_at and held.
    # The large columns come last, so that reading the others touches no overflow page.
    "jobs": """(id KEY, lane INT NOT NULL, state INT NOT NULL, rank INT NOT NULL, priority INT NOT NULL,
        batch INT, blockers INT NOT NULL, wake_at REAL, held INT NOT NULL DEFAULT 0,
        awaited INT NOT NULL DEFAULT 0, owner INT, claim INT NOT NULL DEFAULT 0,
        attempts INT NOT NULL DEFAULT 0, failures INT NOT NULL DEFAULT 0, crashes INT NOT NULL DEFAULT 0,
        suspect INT NOT NULL DEFAULT 0, cancel INT NOT NULL DEFAULT 0, abandoned INT NOT NULL DEFAULT 0,
        quiet INT NOT NULL, scheduled_for REAL, submitted_at REAL NOT NULL, started_at REAL,
        finished_at REAL, zone TEXT, actor TEXT, unique_key TEXT, asked_by TEXT, run_by TEXT, policy BLOB,
        ties BLOB, label BLOB, progress BLOB, report BLOB, result BLOB, arguments BLOB) ROOMY""",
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
    "batches": """(id KEY, last_job INT NOT NULL, profile TEXT NOT NULL, tasklet TEXT NOT NULL,
        submitted_at REAL NOT NULL, borrowed BLOB NOT NULL)""",
    # The lowest turn holds the lock. A turn is the job's id, negated to keep a running job in front.
    "locks": "(name TEXT NOT NULL, turn INT NOT NULL, PRIMARY KEY (name, turn)) CLUSTERED",
    "waits": """(cause INT NOT NULL, job INT NOT NULL, needs_success INT NOT NULL,
        PRIMARY KEY (cause, job)) CLUSTERED""",
    "starts": """(tasklet TEXT NOT NULL, total INT NOT NULL, n INT NOT NULL, at REAL NOT NULL,
        PRIMARY KEY (tasklet, total)) CLUSTERED""",
    "owners": "(id KEY, kind TEXT NOT NULL, name TEXT NOT NULL, started_at REAL, seen_at REAL, lease REAL)",
    "receipts": "(sender TEXT NOT NULL PRIMARY KEY, number INT NOT NULL, at REAL, reply BLOB) CLUSTERED",
    "tasklets": """(profile TEXT NOT NULL, name TEXT NOT NULL, plugin TEXT NOT NULL, listens INT NOT NULL,
        description BLOB NOT NULL, PRIMARY KEY (profile, name))""",
    # What operators have set by command. NULL schedules leaves the declared ones in force.
    "controls": """(profile TEXT NOT NULL, tasklet TEXT NOT NULL, suspended INT NOT NULL, schedules BLOB,
        PRIMARY KEY (profile, tasklet))""",
    "cursors": """(id KEY, profile TEXT NOT NULL, tasklet TEXT NOT NULL, schedule TEXT NOT NULL,
        anchor REAL NOT NULL, latest REAL NOT NULL, fired INT NOT NULL, last_job INT,
        skipped INT NOT NULL DEFAULT 0, missed INT NOT NULL DEFAULT 0)""",
    # Slots that made no job: one row for each unbroken stretch with one reason.
    "passes": """(cursor_id INT NOT NULL, fired INT NOT NULL, reason TEXT NOT NULL, kind TEXT NOT NULL,
        first_slot REAL NOT NULL, last_slot REAL NOT NULL, n INT NOT NULL,
        PRIMARY KEY (cursor_id, fired, reason))""",
    "queues": "(name TEXT NOT NULL PRIMARY KEY, suspended INT NOT NULL)",
    "actors": """(id TEXT NOT NULL PRIMARY KEY, profile TEXT NOT NULL, plugin TEXT NOT NULL,
        life INT NOT NULL, idle REAL, used_at REAL NOT NULL, owner INT, stopping INT NOT NULL)""",
    "kept_values": """(scope TEXT NOT NULL, name TEXT NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (scope, name))""",
    "seen_files": """(watcher TEXT NOT NULL, path BLOB NOT NULL, size INT NOT NULL, mtime INT NOT NULL,
        PRIMARY KEY (watcher, path))""",
    "measures": "(lane INT NOT NULL, name TEXT NOT NULL, value REAL NOT NULL, PRIMARY KEY (lane, name))",
    "history": """(minute INT NOT NULL, profile TEXT NOT NULL, outcome TEXT NOT NULL, n INT NOT NULL,
        PRIMARY KEY (minute, profile, outcome)) CLUSTERED""",
}
INDEXES = (
    "INDEX jobs_by_state ON jobs (state, lane, rank, id)",
    "INDEX jobs_by_wake ON jobs (wake_at) WHERE wake_at IS NOT NULL",
    "INDEX jobs_by_key ON jobs (unique_key, id) WHERE unique_key IS NOT NULL",
    "INDEX jobs_by_actor ON jobs (actor, id) WHERE actor IS NOT NULL",
    "INDEX tasklets_listening ON tasklets (listens)",
    "UNIQUE INDEX cursors_by_tasklet ON cursors (profile, tasklet, schedule)",
)
#: MIGRATIONS[n] takes a store from version n + 1 to n + 2. Before a definition above is changed,
#: write it out in any released step that uses it.
MIGRATIONS: list[tuple[str, ...]] = [
    (
        # SQLite cannot add a primary key to a table.
        "ALTER TABLE meta RENAME TO old_meta",
        f"CREATE TABLE meta {TABLES['meta']}",
        "INSERT INTO meta SELECT *, 1 FROM old_meta",
        "DROP TABLE old_meta",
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
            db.run("INSERT INTO meta VALUES (?, 0, 0, 0, 1)", version())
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


def _define(db: Database, statements: list[str]) -> None:
    for statement in statements:
        db.run(re.sub(r"(?<!PRIMARY )\b[A-Z]+\b", lambda word: db.types.get(word[0], word[0]), statement))
